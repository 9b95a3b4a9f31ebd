"""Lists runs and open decisions, a page at a time."""

from collections.abc import Callable

from ...schema.run_filter import RunFilter
from ...schema.runs import Decision, Page, RunSummary
from ..archive_connection import ArchiveConnection
from ..redis.connection import RedisConnection
from .reader import BATCH, RunReader


class RunLister:
    def __init__(self, connection: RedisConnection, archive: ArchiveConnection, reader: RunReader) -> None:
        self._connection = connection
        self._archive = archive
        self._reader = reader

    async def runs(self, before: str | None, limit: int, wanted: RunFilter) -> Page[RunSummary]:
        """Returns a page of the runs in Redis and in the archive, newest first."""
        found: dict[str, RunSummary] = {}
        async for batch in self._reader.live_records(before, wanted.owner):
            summaries = (RunSummary(**record) for record in batch)
            found |= {run.id: run for run in summaries if wanted.keeps(run)}
            if len(found) > limit:
                break
        archived = await self._archive.ask(lambda archive: archive.runs(before, limit + 1, wanted))
        found |= {run.id: run for run in archived}
        runs = [found[id] for id in sorted(found, reverse=True)]
        return Page(items=runs[:limit], next=runs[limit - 1].id if len(runs) > limit else None)

    async def live_runs(self) -> list[RunSummary]:
        return [RunSummary(**record) async for batch in self._reader.live_records() for record in batch]

    async def decisions(
        self,
        after: str | None,
        limit: int,
        tenant: str | None = None,
        keep: Callable[[Decision], bool] = bool,
    ) -> Page[Decision]:
        items: list[Decision] = []
        while len(items) <= limit:
            batch = await self._connection.run("list_decisions", after=after, tenant=tenant, limit=BATCH)
            if not batch:
                break
            items += [await self._reader.decision_from(found) for found in batch if keep(Decision(**found))]
            after = batch[-1]["id"]
        return Page(items=items[:limit], next=items[limit - 1].id if len(items) > limit else None)
