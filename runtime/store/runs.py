"""Reads runs wherever they are, and moves settled ones from Redis to the archive.

A run enters the archive before it leaves Redis, so a reader that looks in Redis first misses none.
"""

import asyncio
import contextlib
import threading
from collections.abc import Awaitable, Callable, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

from ...errors import NotFound
from ..schema.events import AnyEvent
from ..schema.run_filter import RunFilter
from ..schema.runs import Decision, Page, RunSummary, RunView
from .ids import RUN_ID
from .installation import Installation
from .payloads import Payloads
from .redis.connection import RedisConnection
from .redis.keys import key
from .run_links import links_of

if TYPE_CHECKING:
    from .sql.archive import Archive

T = TypeVar("T")

AskArchive = Callable[[Callable[[Any], Any]], Awaitable[Any]]
"""Runs a function of the `Archive` on a thread."""
Observer = Callable[[RunSummary, list[AnyEvent]], None]

BATCH = 200
_ALL = 2**31 - 1


def no_such_run(run_id: str) -> NotFound:
    return NotFound(f"There is no run {run_id!r:.80}. `triga runs` lists those that are kept.")


def no_such_session(session_id: str) -> NotFound:
    return NotFound(f"There is no session {session_id!r}. A session begins with its first run.")


class History:
    def __init__(
        self, link: RedisConnection, payloads: Payloads, database_url: str, installation: Installation
    ) -> None:
        self._installation = installation
        self._link = link
        self._payloads = payloads
        self._database_url = database_url
        self._archive: Archive | None = None
        self._opening = threading.Lock()

    async def run(self, run_id: str) -> RunView:
        if found := RUN_ID.fullmatch(run_id) and await self._link.run("read_run", run=run_id):
            finished = found.get("finished")
            view = await self._view(found)
        elif found := RUN_ID.fullmatch(run_id) and await self.ask_archive(
            lambda archive: archive.run(run_id)
        ):
            summary, finished = found
            view = RunView(**dict(summary))
        else:
            raise no_such_run(run_id)
        if finished:
            view.output = (await self._payloads.event(finished)).data.get("output")
        return view

    async def events(self, run_id: str, after: int = 0) -> list[AnyEvent]:
        """The next batch after the given number."""
        texts = await self._live_events(run_id, after)
        if not texts and not await self._link.send("EXISTS", key("journal", run_id)):
            texts = await self.ask_archive(lambda archive: archive.events(run_id, after, BATCH))
        return await self._payloads.events(texts)

    async def journal(self, run_id: str) -> list[AnyEvent]:
        events: list[AnyEvent] = []
        while batch := await self.events(run_id, len(events)):
            events += batch
        return events

    async def journals(self, run_ids: Sequence[str]) -> dict[str, list[AnyEvent]]:
        """In the given order, and without those that have been removed."""
        live = await asyncio.gather(
            *(self._link.send("XRANGE", key("journal", id), "-", "+") for id in run_ids)
        )
        texts = {id: [fields[1] for _, fields in entries] for id, entries in zip(run_ids, live, strict=True)}
        if archived := [id for id in run_ids if not texts[id]]:
            texts |= await self.ask_archive(
                lambda archive: {id: archive.events(id, 0, _ALL) for id in archived}
            )
        return {id: await self._payloads.events(journal) for id, journal in texts.items() if journal}

    async def runs(self, before: str | None, limit: int, wanted: RunFilter) -> Page[RunSummary]:
        """Newest first."""
        found: dict[str, RunSummary] = {}
        cursor = before
        while len(found) <= limit and (
            batch := await self._link.run("list_runs", before=cursor, owner=wanted.owner, limit=BATCH)
        ):
            found |= {run.id: run for each in batch if wanted.keeps(run := RunSummary(**each))}
            cursor = batch[-1]["id"]
        found |= {
            run.id: run
            for run in await self.ask_archive(lambda archive: archive.runs(before, limit + 1, wanted))
        }
        ids = sorted(found, reverse=True)
        return Page(
            items=[found[id] for id in ids[:limit]], next=ids[limit - 1] if len(ids) > limit else None
        )

    async def live_runs(self) -> list[RunSummary]:
        runs: list[RunSummary] = []
        while batch := await self._link.run("list_runs", before=runs[-1].id if runs else None, limit=BATCH):
            runs += (RunSummary(**run) for run in batch)
        return runs

    async def unarchived_runs_of(self, session: str) -> list[RunView]:
        """Without their outputs. One that is archived meanwhile is left out."""
        run_ids = await self._link.send("SMEMBERS", key("session", session))
        found = await asyncio.gather(*(self._link.run("read_run", run=run_id) for run_id in run_ids))
        return [await self._view(run) for run in found if run]

    async def ended_runs_of(self, session: str) -> list[RunSummary]:
        """In the order in which they ended, which a run that ends later cannot disturb."""
        runs = [
            *await self.unarchived_runs_of(session),
            *await self.ask_archive(lambda archive: archive.runs_of(session)),
        ]
        ended = {(run.finished_at, run.id): run for run in runs if run.finished_at}
        return [ended[when] for when in sorted(ended)]

    async def decisions(
        self,
        after: str | None,
        limit: int,
        tenant: str | None = None,
        keep: Callable[[Decision], bool] = bool,
    ) -> Page[Decision]:
        items: list[Decision] = []
        while len(items) <= limit and (
            batch := await self._link.run("list_decisions", after=after, tenant=tenant, limit=BATCH)
        ):
            items += [await self._decision(found) for found in batch if keep(Decision(**found))]
            after = batch[-1]["id"]
        return Page(items=items[:limit], next=items[limit - 1].id if len(items) > limit else None)

    async def archive_settled(self, age: float, observe: Observer | None = None) -> None:
        """Moves the runs that settled at least `age` seconds ago, and shows each to `observe`."""
        while batch := await self._link.run("list_settled", age=age * 1000, limit=BATCH):
            await self.archive(batch, observe)
            if len(batch) < BATCH:
                return

    async def archive(self, records: Sequence[dict[str, Any]], observe: Observer | None) -> None:
        """Moves settled runs, which another process may be moving, or even deleting."""
        await self.open_archive()
        await self._installation.confirm()
        journals = await asyncio.gather(*(self.live_texts(run["id"], run["seq"]) for run in records))
        whole = [
            (RunSummary(**run), run["finished_seq"], journal)
            for run, journal in zip(records, journals, strict=True)
            if len(journal) == run["seq"]
        ]
        await self.ask_archive(
            lambda archive: archive.add(
                [(run, seq, journal, links_of(self._payloads, run, journal)) for run, seq, journal in whole]
            )
        )
        if observe:
            for run, _, journal in whole:
                with contextlib.suppress(FileNotFoundError):
                    observe(run, await self._payloads.events(journal))
        await self._link.run("forget_runs", runs=[run["id"] for run in records])

    async def live_texts(self, run_id: str, count: int) -> list[str]:
        """The run's first events as Redis has them. They are fewer if it has left meanwhile."""
        texts: list[str] = []
        while len(texts) < count and (
            batch := await self._live_events(run_id, len(texts), min(BATCH, count - len(texts)))
        ):
            texts += batch
        return texts

    async def open_archive(self) -> None:
        await self.ask_archive(lambda archive: None)

    def close(self) -> None:
        if self._archive:
            self._archive.close()

    async def ask_archive(self, question: "Callable[[Archive], T]") -> T:
        def ask() -> T:
            with self._opening:
                from .sql.archive import (
                    Archive,  # SQLAlchemy is slow to import, and most workers never need it
                )

                self._archive = self._archive or Archive(self._database_url)
            return question(self._archive)

        return await asyncio.to_thread(ask)

    async def _view(self, found: dict[str, Any]) -> RunView:
        return RunView(**found["run"], waiting_on=[await self._decision(d) for d in found["decisions"]])

    async def _live_events(self, run_id: str, after: int, count: int = BATCH) -> list[str]:
        entries = await self._link.send("XRANGE", key("journal", run_id), after + 1, "+", "COUNT", count)
        return [fields[1] for _, fields in entries]

    async def _decision(self, found: dict[str, Any]) -> Decision:
        request = (await self._payloads.event(found["request"])).data if "request" in found else {}
        return Decision.model_validate(
            found | {name: request.get(name) for name in ("agent", "args", "idempotency_key")}
        )
