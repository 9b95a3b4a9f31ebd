"""A session's earlier messages. They are stored once, in the journals of its runs, and read from there."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from ...tools.results import to_text
from ..journal.conversation import Compaction, Conversation, Entry, EntryPosition, SessionPosition, Turn
from ..schema import events as ev
from ..schema.commands import Submission
from ..schema.events import AnyEvent
from ..schema.messages import Reply, UserMessage
from ..schema.runs import Said
from ..store.runs.reader import RunReader
from .unfinished_runs import note_on

_READ_AT_ONCE = 32


@dataclass(frozen=True)
class SessionHistory:
    joined: SessionPosition = field(default_factory=SessionPosition)
    summary: str | None = None
    """What stands for the entries that a context strategy has left out, if it has."""
    entries: list[tuple[EntryPosition, Entry]] = field(default_factory=list)
    untrusted: str | None = None
    """A mark stays for good, since summaries and replies pass on what the model has read."""


def history_from(history: Sequence[Said]) -> SessionHistory:
    """A caller's own record. Each of the user's messages begins an exchange, as a run would in a session."""
    entries: list[tuple[EntryPosition, Entry]] = []
    for said in history:
        if said.role == "user" or not entries:  # providers refuse a conversation that the model begins
            text = said.text if said.role == "user" else "[The conversation begins.]"
            entries.append((EntryPosition(f"history.{len(entries)}", 0), UserMessage(text)))
        if said.role == "assistant":
            exchange, position = entries[-1][0]
            entries.append((EntryPosition(exchange, position + 1), Turn(Reply(model="", text=said.text))))
    return SessionHistory(entries=entries)


def exchange_in(run_id: str, journal: Sequence[AnyEvent]) -> Conversation:
    """What a run adds to its session: all of a lone agent's conversation, or a team's goal and answer."""
    submission, result = Submission.of(journal), _result_of(journal)
    task = next((event.task for event in journal if isinstance(event, ev.SessionJoined)), None)
    exchange = Conversation(event for event in journal if task and event.task == task)
    if task == submission.entry:
        return exchange
    # It is a team's run, or one that has recorded nothing yet.
    exchange.entries = [UserMessage(submission.goal)]
    if result and "output" in result:
        exchange.entries.append(Turn(Reply(model="", text=to_text(result["output"]))))
    if compaction := exchange.compaction:  # the Planner's own turns are no part of the session
        exchange.compaction = Compaction(compaction.summary, compaction.kept | {run_id: 1})
    return exchange


async def recall(
    reader: RunReader, session: str, joined: SessionPosition | None, own_run: str
) -> SessionHistory:
    """Reads back only as far as the last compaction. A resumed task passes where it joined."""
    # These are read first, so that a run which ends meanwhile is among the ones or the others.
    live = [] if joined else await reader.unarchived_runs_of(session)
    runs = await reader.ended_runs_of(session)
    run_ids = [run.id for run in runs]
    if joined is None:
        begun = {run.id for run in live if run.status in ("running", "waiting")} - {own_run, *run_ids}
        unfinished = await reader.journals(sorted(begun))
        lengths = {run_id: len(journal) for run_id, journal in unfinished.items()}
        joined = SessionPosition(run_ids[-1] if run_ids else None, lengths)
    else:
        journals = await reader.journals(sorted(joined.unfinished))
        unfinished = {run_id: journal[: joined.unfinished[run_id]] for run_id, journal in journals.items()}
    counts: dict[str | None, int] = {run_id: n for n, run_id in enumerate(run_ids, 1)}
    run_ids = run_ids[: counts.get(joined.after, 0)]

    # A compaction stands for the runs that had ended when its own began. A parked run may have been
    # overtaken since, so the one that stands for most need not be the last to end.
    exchanges: dict[str, Conversation] = {}
    compaction, covered, unread = None, 0, len(run_ids)
    while unread > covered:
        batch = run_ids[max(covered, unread - _READ_AT_ONCE) : unread]
        unread -= len(batch)
        exchanges |= (found := await _read(reader, batch))
        for exchange in reversed(found.values()):
            seen = counts.get(exchange.joined and exchange.joined.after, 0)
            if exchange.compaction and seen >= covered:
                compaction, covered = exchange.compaction, seen

    shown = Compaction("", dict.fromkeys(run_ids[covered:], 1) | (compaction.kept if compaction else {}))
    exchanges |= await _read(reader, [id for id in run_ids if id in shown.kept and id not in exchanges])
    entries = [
        (EntryPosition(run_id, position), entry)
        for run_id in run_ids
        if run_id in exchanges
        for position, entry in enumerate(exchanges[run_id].entries)
        if shown.keeps(EntryPosition(run_id, position))
    ]
    # Their places are not their runs', or a compaction that kept a note would count as keeping that run.
    entries += [
        (EntryPosition(f"{id}.note", 0), UserMessage(note_on(journal))) for id, journal in unfinished.items()
    ]
    taints = [run.untrusted for run in runs[: len(run_ids)]]
    taints += [
        e.data["source"] for journal in unfinished.values() for e in journal if isinstance(e, ev.TaskTainted)
    ]
    untrusted = next(filter(None, taints), None)
    return SessionHistory(joined, compaction.summary if compaction else None, entries, untrusted)


async def _read(reader: RunReader, run_ids: Sequence[str]) -> dict[str, Conversation]:
    exchanges = {}
    for run_id, journal in (await reader.journals(run_ids)).items():
        exchanges[run_id] = exchange_in(run_id, journal)
        result = _result_of(journal)
        if result and "error" in result:  # or a model may take up what its user has cancelled
            note = f"[That request ended unanswered: {result['error']['code']}.]"
            exchanges[run_id].entries.append(UserMessage(note))
    return exchanges


def _result_of(journal: Sequence[AnyEvent]) -> ev.Result | None:
    return next((event.data for event in reversed(journal) if isinstance(event, ev.RunFinished)), None)
