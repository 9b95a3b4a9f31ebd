"""Reads what forks inherit. The last few are kept, or each of a fork's tasks would read a whole journal."""

import asyncio

from ....errors import Unavailable
from ...journal.fork_prefix import ForkPrefix
from ...schema.runs import Fork
from .reader import RunReader

_KEPT = 4


class ForkPrefixes:
    def __init__(self, reader: RunReader) -> None:
        self._reader = reader
        self._kept: dict[str, ForkPrefix] = {}
        self._reading = asyncio.Lock()

    async def of(self, run_id: str, fork: Fork) -> ForkPrefix:
        async with self._reading:
            self._kept[run_id] = fork_prefix = self._kept.pop(run_id, None) or await self.read(fork)
            if len(self._kept) > _KEPT:
                del self._kept[next(iter(self._kept))]
            return fork_prefix

    async def read(self, fork: Fork) -> ForkPrefix:
        if not (journal := await self._reader.journal(fork.run_id)):
            raise Unavailable(f"{fork.run_id}, which this run was forked from, is gone.", code="fork_broken")
        earlier = journal[0].data.get("fork")
        return ForkPrefix(fork, journal, await self.read(Fork(**earlier)) if earlier else None)
