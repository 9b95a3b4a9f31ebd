"""Deletes sessions, runs and files, on request or by retention. Every run goes by `erase`.

Only the archive is deleted from, so a run is first moved there. One transaction then puts tombstones in the
place of runs and of their files. A tombstone keeps a late archiver from bringing its run back, and says what
the file store has yet to lose, so that a deletion which was cut off is finished by its repeat, or by the
archiver.
"""

import asyncio
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import TYPE_CHECKING, Any

from ....errors import Conflict
from ....tools.files import FILE_ID, FileStore
from ....tools.identity import Identity, own_key
from ...schema.runs import RunSummary
from ...telemetry import spans
from ..archive_connection import ArchiveConnection
from ..audit import Audit
from ..ids import RUN_ID, created_at
from ..payloads import Payloads
from ..redis.connection import RedisConnection
from ..redis.keys import key
from ..run_links import links_of
from .archiver import RunArchiver
from .reader import BATCH, RunReader, no_such_run, no_such_session
from .scrubber import Scrubber

if TYPE_CHECKING:
    from ..sql.archive import Archive

_STOPPING_PATIENCE = 10  # seconds, for the last calls of a run that has ended


@dataclass(frozen=True)
class _Live:
    """A run that has not settled."""

    run: RunSummary
    links: set[str]
    """With its own ID, and the key of its session."""
    is_stopping: bool


class Deletion:
    def __init__(
        self,
        connection: RedisConnection,
        payloads: Payloads,
        files: FileStore,
        archive: ArchiveConnection,
        reader: RunReader,
        archiver: RunArchiver,
        audit: Audit,
    ) -> None:
        self._connection = connection
        self._payloads = payloads
        self._files = files
        self._archive = archive
        self._reader = reader
        self._archiver = archiver
        self._audit = audit
        self.scrubber = Scrubber(connection, archive)

    async def delete_session(self, caller: Identity, session_id: str) -> None:
        owner, session = own_key(caller), own_key(caller, session_id)
        run_ids = await self._once_settled(
            owner,
            lambda sql, database: sql.forks_of(database, [session]) + sql.in_session(database, session),
            {session},
            lambda why: Conflict(f"The session cannot be deleted yet. {why}", code="session_busy"),
        )
        if not (run_ids or await self._is_unfinished(owner, session)):
            raise no_such_session(session_id)
        await self._audit.note(caller, "session.delete", {"session": session_id, "runs": run_ids})
        await self.erase(run_ids, session)

    async def delete_run(self, caller: Identity, run_id: str) -> None:
        if not RUN_ID.fullmatch(run_id):
            raise no_such_run(run_id)
        owner = own_key(caller)
        live = await self._connection.run("read_run", run=run_id)
        if live and live["run"]["owner"] == owner:
            run = RunSummary(**live["run"])
        elif not (run := await self._ask(lambda sql, database: sql.run_of(database, owner, run_id))):
            if not await self._is_unfinished(owner, run_id):
                raise no_such_run(run_id)
            await self.clear(run_id)
            return
        # The session's other runs have been shown this one, and could still summarise it.
        session = run.session and own_key(caller, run.session)
        run_ids = await self._once_settled(
            owner,
            lambda sql, database: [*sql.forks_of(database, [run_id]), run_id],
            {run_id, session or run_id},
            lambda why: Conflict(f"{run_id} cannot be deleted yet. {why}", code="run_busy"),
        )
        await self._audit.note(caller, "run.delete", {"runs": run_ids}, run_id=run_id)
        if session:
            await self._ask(lambda sql, db: sql.take_out_of_session(db, self._payloads, session, run))
        await self.erase(run_ids, run_id)

    async def delete_file(self, caller: Identity, file_id: str) -> None:
        owner = own_key(caller)
        await asyncio.to_thread(self._files.of(caller).get, file_id)
        for live in await self._live(owner, whole=True):
            if file_id in live.links and not live.is_stopping:
                raise Conflict(f"{file_id} is in use. {_unended(live.run)}", code="file_in_use")
        await self._audit.note(caller, "file.delete", {"file": file_id})
        await asyncio.to_thread(self._files.remove, file_id, owner)

    async def apply_retention(self, kept_for: timedelta) -> None:
        """Removes old runs, and the files that no remaining run can have made or been given."""
        cutoff = datetime.now(UTC) - kept_for
        live = await self._connection.send("ZRANGE", key("all", "runs"), 0, 0)
        await self._link_old_runs(None)
        while old := await self._ask(lambda sql, database: sql.finished_before(database, cutoff)):
            await self.erase(old, None)
        oldest = await self._archive.ask(lambda archive: archive.oldest())
        needed_from = min([cutoff.timestamp(), *(created_at(id) for id in (*live, oldest) if id)]) - 60
        await asyncio.to_thread(self._files.remove_unused_since, needed_from)
        await asyncio.to_thread(self._payloads.remove_before, needed_from)

    async def erase(self, run_ids: Sequence[str], request: str | None) -> None:
        """Removes archived runs in the given order, with the files that only they used.

        Their owners' runs must all have their links. `request` is the session's key or the run's ID that
        was asked for. Without one, as in retention, forks keep their own time.
        """
        await self._audit.drain()  # while the large arguments of their calls are there
        in_use: dict[str, set[str]] = {}
        while run_ids:
            for start in range(0, len(run_ids), BATCH):
                await self._bury(run_ids[start : start + BATCH], request, in_use)
            # These were made and archived meanwhile. One that is archived later meets the tombstones.
            run_ids = await self._forks_of(run_ids) if request else []
        await self.clear(request)

    async def clear(self, request: str | None = None) -> None:
        """Removes what tombstones still have in the file store: those of one request, or all."""
        while left := await self._ask(lambda sql, database: sql.uncleared(database, request)):
            await asyncio.to_thread(self._remove_stored, left)
            await self.scrubber.owe()
            await self._ask(lambda sql, database: sql.note_cleared(database, left))

    async def link_some_old_runs(self, owner: str | None = None) -> bool:
        """Returns False once every archived run has its links."""
        return await self._ask(lambda sql, database: sql.link_old_runs(database, self._payloads, owner))

    async def _link_old_runs(self, owner: str | None) -> None:
        while await self.link_some_old_runs(owner):
            pass

    async def _once_settled(
        self,
        owner: str,
        find: Callable[[Any, Any], list[str]],
        subjects: set[str],
        refusal: Callable[[str], Conflict],
    ) -> list[str]:
        """Returns the archived runs that `find` gives, once no live run is tied to them or the `subjects`."""
        await self._link_old_runs(owner)
        give_up = time.monotonic() + _STOPPING_PATIENCE
        while True:
            live = await self._live(owner, whole=False)  # first, since a run is archived before it leaves
            run_ids = await self._ask(find)
            tied = subjects.union(run_ids)
            if not (busy := [each for each in live if not tied.isdisjoint(each.links)]):
                return run_ids
            if unended := next((each.run for each in busy if not each.is_stopping), None):
                raise refusal(_unended(unended))
            if time.monotonic() > give_up:
                raise refusal(f"{busy[0].run.id} is still stopping. Try again shortly.")
            await asyncio.sleep(0.1)

    async def _live(self, owner: str, *, whole: bool) -> list[_Live]:
        """Archives the owner's settled runs, and returns the rest, with the links of first or all events."""
        found: list[_Live] = []
        before = None
        while batch := await self._connection.run("list_runs", before=before, owner=owner, limit=BATCH):
            before = batch[-1]["id"]
            if settled := [run for run in batch if _has_settled(run)]:
                await self._archiver.archive(settled, spans.run_observer())
            rest = [run for run in batch if not _has_settled(run)]
            reads = (self._reader.live_texts(run["id"], run["seq"] if whole else 1) for run in rest)
            journals = await asyncio.gather(*reads)
            found += await asyncio.to_thread(list, map(self._as_live, rest, journals))
        return found

    def _as_live(self, record: dict[str, Any], journal: list[str]) -> _Live:
        run = RunSummary(**record)
        links = links_of(self._payloads, run, journal) | {run.id, record.get("session_key", run.id)}
        return _Live(run, links, is_stopping=bool(run.finished_at and not record["decisions"]))

    async def _bury(self, run_ids: Sequence[str], request: str | None, in_use: dict[str, set[str]]) -> None:
        """`in_use` keeps the links of each owner's live runs, which are read only if there are files."""
        owners, named = await self._ask(lambda sql, database: sql.owners_and_files(database, run_ids))
        saved = await asyncio.to_thread(
            lambda: [(run, id) for run in owners for id in self._files.saved_by(run)]
        )
        files = {(id, owners[run]) for run, id in (*named, *saved)}
        for owner in {owner for _, owner in files} - in_use.keys():
            in_use[owner] = {link for live in await self._live(owner, whole=True) for link in live.links}
        unused = [(id, owner) for id, owner in files if id not in in_use[owner]]
        await self._ask(lambda sql, database: sql.bury(database, owners, unused, request))

    async def _forks_of(self, run_ids: Sequence[str]) -> list[str]:
        return await self._ask(lambda sql, database: sql.forks_of(database, run_ids))

    def _remove_stored(self, tombstones: Sequence[tuple[str, str]]) -> None:
        for id, owner in tombstones:
            if FILE_ID.fullmatch(id):
                self._files.remove(id, owner)
            else:
                self._payloads.remove(id)

    async def _is_unfinished(self, owner: str, request: str) -> bool:
        return await self._ask(lambda sql, database: sql.is_unfinished(database, owner, request))

    async def _ask(self, question: Callable[[Any, Any], Any]) -> Any:
        def ask(archive: "Archive") -> Any:
            from ..sql import deletion_queries

            with archive.transaction() as database:
                return question(deletion_queries, database)

        return await self._archive.ask(ask)


def _has_settled(record: dict[str, Any]) -> bool:
    return "finished_at" in record and not record["unsettled"]


def _unended(run: RunSummary) -> str:
    if run.finished_at:
        return f"{run.id} has a decision open. Answer it first: `triga decide` lists it."
    return f"{run.id} is {run.status}. Wait for its end, or cancel it with `triga cancel {run.id}`."
