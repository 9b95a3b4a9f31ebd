"""Detects edits to a history, since Claude rejects a thinking block if anything before it has changed.

A reply stores a digest of its request, and its thinking is sent back only while the digest still matches.
Thinking produced after a summary or a new tool is bound to the new history, so it is kept.
"""

import hashlib
import json
from typing import Any

Block = dict[str, Any]


class PrefixDigest:
    """The digest of a request's instructions and tools, and of the turns added so far."""

    def __init__(self, body: dict[str, Any]) -> None:
        self._hash = hashlib.sha256()
        self._unhashed: list[tuple[str, list[Block]]] = []  # hashed lazily, as most histories need none
        self.add("system", body.get("system", []))
        self.add("tools", body.get("tools", []))
        for turn in body.get("messages", []):
            self.add(turn["role"], turn["content"])

    def add(self, role: str, blocks: list[Block]) -> None:
        self._unhashed.append((role, list(blocks)))

    def digest(self) -> str:
        for role, blocks in self._unhashed:
            for block in without_cache_control(blocks):
                self._hash.update(json.dumps([role, block], sort_keys=True, default=str).encode())
        self._unhashed.clear()
        return self._hash.hexdigest()[:16]


def without_cache_control(blocks: list[Block]) -> list[Block]:
    """Returns the blocks without `cache_control`, which moves with each request and is not an edit."""
    return [{name: value for name, value in block.items() if name != "cache_control"} for block in blocks]
