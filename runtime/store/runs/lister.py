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
        """Newest first."""
        found: dict[str, RunSummary] = {}
        cursor = before
        while len(found) <= limit and (
            batch := await self._connection.run("list_runs", before=cursor, owner=wanted.owner, limit=BATCH)
        ):
            found |= {run.id: run for each in batch if wanted.keeps(run := RunSummary(**each))}
            cursor = batch[-1]["id"]
        found |= {
            run.id: run
            for run in await self._archive.ask(lambda archive: archive.runs(before, limit + 1, wanted))
        }
        ids = sorted(found, reverse=True)
        return Page(
            items=[found[id] for id in ids[:limit]], next=ids[limit - 1] if len(ids) > limit else None
        )

    async def live_runs(self) -> list[RunSummary]:
        runs: list[RunSummary] = []
        while batch := await self._connection.run(
            "list_runs", before=runs[-1].id if runs else None, limit=BATCH
        ):
            runs += (RunSummary(**run) for run in batch)
        return runs

    async def decisions(
        self,
        after: str | None,
        limit: int,
        tenant: str | None = None,
        keep: Callable[[Decision], bool] = bool,
    ) -> Page[Decision]:
        items: list[Decision] = []
        while len(items) <= limit and (
            batch := await self._connection.run("list_decisions", after=after, tenant=tenant, limit=BATCH)
        ):
            items += [await self._reader.decision_from(found) for found in batch if keep(Decision(**found))]
            after = batch[-1]["id"]
        return Page(items=items[:limit], next=items[limit - 1].id if len(items) > limit else None)
