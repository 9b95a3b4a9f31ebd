"""Ends damaged runs, with whatever is left of their records and journals.

A marked run no longer changes, so any process may do this, and several may at once.
"""

import contextlib
import json
import logging
from collections.abc import Awaitable, Callable, Iterator
from typing import Any, TypeVar

from pydantic import BaseModel
from redis.exceptions import ResponseError

from ....tools.identity import LOCAL, own_key
from ....utils import system
from ...journal.repair import UNREADABLE, JournalRepair
from ...schema.commands import Submission
from ...schema.records import RUN
from ...schema.runs import RunSummary
from ..ids import created_at
from ..payloads import Payloads
from ..redis.connection import as_dict, without_none
from ..redis.keys import key
from ..redis.partitions import Partition, Partitions
from ..redis.run_control import title_of

log = logging.getLogger(__name__)

T = TypeVar("T")

DAMAGED = "store_damaged"
_ERROR = {
    "code": DAMAGED,
    "message": "The run's stored data is damaged, or a change to it failed halfway, so it cannot safely go "
    "on. Its writes so far stand. Check them in its events before you submit the goal again.",
}
_BATCH = 200
_MAX_GAP = 1000  # events, since a damaged count may be any number


class _Held(BaseModel):
    tokens: float
    cost: float
    count: int


class _Record(RunSummary):
    """The fields of a run's record that ending it relies on."""

    seq: int
    held: _Held | None = None
    webhook: str | None = None

    def share(self) -> dict[str, Any]:
        """Returns the run's part of its tenant's totals."""
        return without_none({"is_queued": self.status == "queued", "held": self.held and dict(self.held)})


class Salvage:
    def __init__(self, partitions: Partitions, payloads: Payloads) -> None:
        self._partitions = partitions
        self._payloads = payloads

    async def end_marked(self) -> None:
        """Ends the runs that scripts and workers have marked. One that cannot be ended holds up no other."""
        await self._partitions.ask_reachable(self._end_marked_in)

    async def _end_marked_in(self, partition: Partition) -> None:
        marks = as_dict(await partition.redis.send("HGETALL", key("all", "damaged")))
        failure = None
        for run_id in sorted(marks):
            try:
                await self._end(run_id, marks[run_id])
            except Exception as error:
                failure = error
        if failure:
            raise failure

    async def end(self, run_id: str, fault: str) -> bool:
        """Marks a run and ends it. Returns False if it is not in Redis."""
        if mark := await self._partitions.of(run_id).run("mark_damaged", run=run_id, fault=fault):
            await self._end(run_id, mark)
        return bool(mark)

    async def reading(self, run_id: str, read: Callable[[], Awaitable[T]]) -> T:
        """Reads something of a run. If that finds it damaged, the run is ended, and then read again."""
        try:
            return await read()
        except Exception as error:
            # A file that only this process cannot see is no reason to end a run.
            if not _is_damage(error) or isinstance(error, OSError):
                raise
            if not await self.end(run_id, f"{type(error).__name__} in a reader"):
                raise
            log.error("%s cannot be read", run_id, exc_info=error)
        return await read()

    async def _end(self, run_id: str, mark: str) -> None:
        old, files = await self._read_record(run_id)
        journal = await self._read_journal(run_id, old.seq if old else 0)
        submission = journal.submission or _submission_like(old)
        if not journal.submission:
            journal.begin_with(submission)
        kept = 0 if journal.has_loss else len(journal.texts)
        if not journal.end:
            journal.close({"code": DAMAGED, "message": _ERROR["message"]})
        outcome = "had ended" if journal.end else "has failed"
        message = f"A run is damaged, and {outcome}. The fault: {mark.partition(' ')[2][:500]}"
        redis = self._partitions.of(run_id)
        await redis.run(
            "end_damaged",
            mark=mark,
            run=_new_record(run_id, old, submission, journal),
            files=files,
            message=None if old and old.error and old.error.code == DAMAGED else message,  # one alert a run
            events=journal.texts[kept:],
            rewrite=journal.has_loss,
            share=old and old.share(),
        )

    async def _read_record(self, run_id: str) -> tuple[_Record | None, str]:
        """Returns the run's record if it is sound, and the JSON of its files' IDs."""
        record, files = None, "[]"
        with _unless_damaged():
            text = await self._partitions.of(run_id).send("HGET", key("run", run_id), "run")
            # A record that the scripts cannot read is left out when they recount the shared totals.
            if RUN.required.keys() <= (fields := json.loads(text)).keys() and fields["id"] == run_id:
                record = _Record(**fields)
        with _unless_damaged():
            text = await self._partitions.of(run_id).send("HGET", key("run", run_id), "files")
            files = json.dumps(list(map(str, json.loads(text))))
        return record, files

    async def _read_journal(self, run_id: str, expected: int) -> JournalRepair:
        journal, after = JournalRepair(system.now()), "-"
        with _unless_damaged():  # the key holds something other than a stream
            name = key("journal", run_id)
            while batch := await self._partitions.of(run_id).send(
                "XRANGE", name, after, "+", "COUNT", _BATCH
            ):
                for id, (_, text, *_) in batch:
                    _skip_to(journal, int(id.partition("-")[0]) - 1)
                    event = None
                    with _unless_damaged():
                        text.encode()  # which fails for bytes that are no text
                        event = await self._payloads.event(text)
                    journal.add(text, event)
                after = f"({batch[-1][0]}"
        _skip_to(journal, expected)
        return journal


def _is_damage(error: Exception) -> bool:
    is_wrong_type = isinstance(error, ResponseError) and str(error).startswith("WRONGTYPE")
    return is_wrong_type or isinstance(error, UNREADABLE)


@contextlib.contextmanager
def _unless_damaged() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if not _is_damage(error):
            raise


def _skip_to(journal: JournalRepair, count: int) -> None:
    for _ in range(min(count - len(journal.texts), _MAX_GAP)):
        journal.add("", None)


def _submission_like(run: RunSummary | None) -> Submission:
    """Stands in for a lost first event. If the record is lost too, the run is left to the operator."""
    if not run:
        return Submission(user=LOCAL.user, tenant=LOCAL.tenant, entry="unknown", goal="[lost]")
    return Submission(
        goal=run.title, **run.model_dump(include={"user", "tenant", "entry", "session", "label"})
    )


def _new_record(
    run_id: str, old: _Record | None, submission: Submission, journal: JournalRepair
) -> dict[str, Any]:
    """Returns the record of a run that has nothing left to do. The store then ends it as it ends any."""
    run: dict[str, Any] = submission.model_dump(include={"user", "tenant", "entry", "session", "label"})
    run |= {"id": run_id, "title": title_of(submission.goal), "created_at": round(created_at(run_id) * 1000)}
    run |= {
        "owner": own_key(submission),
        "session_key": run["session"] and own_key(submission, run["session"]),
    }
    run |= {"version": "unknown", "trace_id": system.random_hex(32), "usage": {}}
    run |= {"untrusted": journal.untrusted, "undoes": submission.undoing and submission.undoing.run_id}
    if old:
        run |= old.model_dump(include={"version", "trace_id", "usage", "untrusted", "webhook"})
    run |= {"seq": len(journal.texts), "tasks": 0, "active": 0, "unsettled": 0, "decided": 0, "decisions": []}
    run |= {"damaged": True, "status": "running", "stopping": "failed", "error": _ERROR}
    if end := journal.end:
        run |= {"status": end.data["status"], "stopping": None, "error": end.data.get("error")}
        run |= {"finished_at": round(end.at.timestamp() * 1000), "finished_seq": end.seq}
    return without_none(run)
