"""Claude binds each thinking block to all that came before it, and refuses it after any edit.

So a reply keeps a digest of its request, and its thinking goes back only while the digest still holds.
What the model thinks after a summary or a new tool is bound to the new history, and is kept.
"""

import hashlib
import json
from typing import Any

Block = dict[str, Any]


class Prefix:
    """The digest of a request's instructions and tools, and of the turns added so far."""

    def __init__(self, body: dict[str, Any]) -> None:
        self._hash = hashlib.sha256()
        self._unhashed: list[tuple[str, list[Block]]] = []  # most histories hold no thinking
        self.add("system", body.get("system", []))
        self.add("tools", body.get("tools", []))
        for turn in body.get("messages", []):
            self.add(turn["role"], turn["content"])

    def add(self, role: str, blocks: list[Block]) -> None:
        self._unhashed.append((role, list(blocks)))

    def digest(self) -> str:
        for role, blocks in self._unhashed:
            for block in uncached(blocks):
                self._hash.update(json.dumps([role, block], sort_keys=True, default=str).encode())
        self._unhashed.clear()
        return self._hash.hexdigest()[:16]


def uncached(blocks: list[Block]) -> list[Block]:
    """The cache marks move with each request, and are no edit."""
    return [{name: value for name, value in block.items() if name != "cache_control"} for block in blocks]
