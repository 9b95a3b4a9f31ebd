"""The way to the SQL archive, whose queries block and so run on threads."""

import asyncio
import threading
from collections.abc import Callable
from typing import TYPE_CHECKING, TypeVar

if TYPE_CHECKING:
    from .sql.archive import Archive

T = TypeVar("T")


class ArchiveConnection:
    """Opens the archive on first use, since SQLAlchemy is slow to import and most workers never need it."""

    def __init__(self, database_url: str) -> None:
        self._database_url = database_url
        self._archive: Archive | None = None
        self._opening = threading.Lock()

    async def ask(self, query: "Callable[[Archive], T]") -> T:
        """Calls `query` with the archive, on a thread, and returns its result."""
        return await asyncio.to_thread(lambda: query(self._opened()))

    async def open(self) -> None:
        """Opens the archive now, which migrates its tables."""
        await asyncio.to_thread(self._opened)

    def close(self) -> None:
        if self._archive:
            self._archive.close()

    def _opened(self) -> "Archive":
        with self._opening:
            from .sql.archive import Archive

            self._archive = self._archive or Archive(self._database_url)
            return self._archive
