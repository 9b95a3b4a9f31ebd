"""Reads what each ended run adds to its session. A worker keeps that, so it folds each journal once."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from ...tools.files import visual_files_in
from ...tools.results import to_text
from ...utils.recent_cache import RecentCache
from ..journal.conversation import Compaction, Conversation, Entry, EntryPosition, Turn, messages_of
from ..schema import events as ev
from ..schema.commands import Submission
from ..schema.events import AnyEvent
from ..schema.messages import Reply, UserMessage
from ..store.runs.reader import RunReader

_CACHE_SIZE = 32 * 2**20  # bytes, roughly
_ENTRY_OVERHEAD = 2000  # what an entry or a call takes apart from its text


@dataclass(frozen=True)
class Exchange:
    entries: list[tuple[EntryPosition, Entry]]
    compaction: Compaction | None
    after: str | None
    """The last run that had ended when this one began."""
    agents: list[str]
    """The run's entry and each agent that it was handed off to, or nothing if the run never began."""
    rendered: dict[Any, Any] = field(default_factory=dict)
    """What context windows have made of the entries, which they keep here for the session's next runs."""


class Exchanges:
    def __init__(self, reader: RunReader) -> None:
        self.reader = reader
        self._cache = RecentCache[Exchange](_CACHE_SIZE)

    async def of(self, run_ids: Sequence[str]) -> dict[str, Exchange]:
        """Returns the exchanges of ended runs in the given order. The caller has just listed those runs."""
        found = {id: self._cache.get(id) for id in run_ids}
        if unread := [id for id in run_ids if not found[id]]:
            for run_id, journal in (await self.reader.journals(unread, with_items=False)).items():
                found[run_id] = exchange = _ended_exchange(run_id, journal)
                # A summary is all of an ended run that can change: deleting another run erases it.
                if not exchange.compaction:
                    self._cache.put(run_id, exchange, sum(_size_of(entry) for _, entry in exchange.entries))
        return {id: exchange for id, exchange in found.items() if exchange}


def exchange_in(run_id: str, journal: Sequence[AnyEvent]) -> Conversation:
    """Returns what a run adds to its session: a lone agent's conversation, or a team's goal and answer."""
    submission, result = Submission.of(journal), _result_of(journal)
    task = next((event.task for event in journal if isinstance(event, ev.SessionJoined)), None)
    tasks = [task] if task else []
    for event in journal:
        if isinstance(event, ev.TaskCreated) and event.data.get("continues") in tasks:
            tasks.append(event.data["id"])
    exchange = Conversation(event for event in journal if event.task in tasks)
    if task == submission.entry:
        return exchange
    # It is a team's or a workflow's run, or one that has recorded nothing yet.
    files = tuple(visual_files_in([file for file in submission.files if not file.get("earlier")]))
    exchange.entries = [UserMessage(submission.goal or submission.input_text or submission.entry, files)]
    if result and "output" in result:
        exchange.entries.append(Turn(Reply(model="", text=to_text(result["output"]))))
    if compaction := exchange.compaction:  # the Planner's own turns are no part of the session
        exchange.compaction = Compaction(compaction.summary, compaction.kept | {run_id: 1})
    return exchange


def _ended_exchange(run_id: str, journal: Sequence[AnyEvent]) -> Exchange:
    conversation, result = exchange_in(run_id, journal), _result_of(journal)
    if result and "error" in result:  # without this, a model may resume what its user cancelled
        note = f"[That request ended unanswered: {result['error']['code']}.]"
        conversation.entries.append(UserMessage(note))
    entries = [(EntryPosition(run_id, n), entry) for n, entry in enumerate(conversation.entries)]
    joined = conversation.joined
    agents = [Submission.of(journal).entry, *conversation.handoffs] if joined else []
    return Exchange(entries, conversation.compaction, joined and joined.after, agents)


def _size_of(entry: Entry) -> int:
    """Estimates an entry's memory. A turn holds each result both as text and as data."""
    size = _ENTRY_OVERHEAD + sum(2 * len(message.text) for message in messages_of(entry))
    calls = entry.reply.calls if isinstance(entry, Turn) else ()
    return size + sum(_ENTRY_OVERHEAD + len(to_text(call.arguments)) for call in calls)


def _result_of(journal: Sequence[AnyEvent]) -> ev.Result | None:
    return next((event.data for event in reversed(journal) if isinstance(event, ev.RunFinished)), None)
