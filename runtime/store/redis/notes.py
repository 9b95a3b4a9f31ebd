"""A run's notes. They lie in its record, and so leave Redis with it."""

import json
from typing import Literal

from .connection import RedisConnection
from .keys import key


class RunNotes:
    def __init__(self, connection: RedisConnection) -> None:
        self._connection = connection

    async def write(
        self, item: str, name: str, text: str, untrusted: str | None, *, most: int
    ) -> Literal["done", "full", "gone"]:
        """`item` is the call that writes."""
        return await self._connection.run(
            "write_note", item=item, note=name, text=text, untrusted=untrusted, most=most
        )

    async def inherit(self, run_id: str, notes: dict[str, tuple[str, str | None]]) -> None:
        """Gives a fork its first notes, each as its text and its mark."""
        given = [
            {"name": name, "text": text, "untrusted": taint or ""} for name, (text, taint) in notes.items()
        ]
        await self._connection.run("inherit_notes", run=run_id, notes=given)

    async def read(self, run_id: str, name: str) -> tuple[str | None, str | None]:
        """Its text and its mark."""
        text, taints = await self._connection.send("HMGET", key("run", run_id), f"note:{name}", "notes")
        return text, json.loads(taints or "{}").get(name) or None

    async def taints(self, run_id: str) -> dict[str, str]:
        """Of every note, by its name; empty for one that has none."""
        return json.loads(await self._connection.send("HGET", key("run", run_id), "notes") or "{}")
