"""A run's notes. They lie in its record, and so leave Redis with it."""

import json
from typing import Literal

from .connection import RedisConnection
from .keys import key


class RunNotes:
    def __init__(self, link: RedisConnection) -> None:
        self._link = link

    async def write(
        self, item: str, name: str, text: str, untrusted: str | None, *, most: int
    ) -> Literal["done", "full", "gone"]:
        """`item` is the call that writes."""
        return await self._link.run(
            "write_note", item=item, note=name, text=text, untrusted=untrusted, most=most
        )

    async def inherit(self, run_id: str, notes: dict[str, tuple[str, str | None]]) -> None:
        """Gives a fork its first notes, each as its text and its mark."""
        given = [
            {"name": name, "text": text, "untrusted": mark or ""} for name, (text, mark) in notes.items()
        ]
        await self._link.run("inherit_notes", run=run_id, notes=given)

    async def read(self, run_id: str, name: str) -> tuple[str | None, str | None]:
        """Its text and its mark."""
        text, marks = await self._link.send("HMGET", key("run", run_id), f"note:{name}", "notes")
        return text, json.loads(marks or "{}").get(name) or None

    async def marks(self, run_id: str) -> dict[str, str]:
        """Of every note, by its name; empty for one that has none."""
        return json.loads(await self._link.send("HGET", key("run", run_id), "notes") or "{}")
