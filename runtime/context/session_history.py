"""Loads a session's earlier messages, which are stored only in the journals of its runs."""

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
from .unfinished_runs import describe_unfinished_run

_READ_AT_ONCE = 32


@dataclass(frozen=True)
class SessionHistory:
    """The messages that a model is shown before its own task's."""

    joined: SessionPosition = field(default_factory=SessionPosition)
    summary: str | None = None
    """The summary of the entries that a compaction dropped, or None if there has been none."""
    entries: list[tuple[EntryPosition, Entry]] = field(default_factory=list)
    untrusted: str | None = None
    """The session's taint. It is permanent, since summaries and replies pass on what was read."""


def history_from(history: Sequence[Said]) -> SessionHistory:
    """Converts a history that the caller sent. Each user message begins an exchange, as a run does."""
    entries: list[tuple[EntryPosition, Entry]] = []
    for message in history:
        if message.role == "user" or not entries:  # providers refuse a conversation that the model begins
            text = message.text if message.role == "user" else "[The conversation begins.]"
            entries.append((EntryPosition(f"history.{len(entries)}", 0), UserMessage(text)))
        if message.role == "assistant":
            exchange, position = entries[-1][0]
            entries.append((EntryPosition(exchange, position + 1), Turn(Reply(model="", text=message.text))))
    return SessionHistory(entries=entries)


def exchange_in(run_id: str, journal: Sequence[AnyEvent]) -> Conversation:
    """Returns what a run adds to its session: a lone agent's conversation, or a team's goal and answer."""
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


async def load_session_history(
    reader: RunReader, session: str, joined: SessionPosition | None, own_run: str
) -> SessionHistory:
    """Loads a session's history back to its last compaction. A resumed task passes where it `joined`."""
    # Live runs are read first, so that a run which ends meanwhile is in at least one of the two lists.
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
    summary, entries, visible = await _ended_history(reader, run_ids, joined.after)
    taints = [run.untrusted for run in runs[:visible]]
    for run_id, journal in unfinished.items():
        # A note has a position of its own, or a compaction that kept it would count as keeping its run.
        entries.append((EntryPosition(f"{run_id}.note", 0), UserMessage(describe_unfinished_run(journal))))
        taints += [event.data["source"] for event in journal if isinstance(event, ev.TaskTainted)]
    return SessionHistory(joined, summary, entries, next(filter(None, taints), None))


async def _ended_history(
    reader: RunReader, run_ids: list[str], last: str | None
) -> tuple[str | None, list[tuple[EntryPosition, Entry]], int]:
    """Returns the summary and the entries of the ended runs up to `last`, and the number of those runs."""
    counts: dict[str | None, int] = {run_id: n for n, run_id in enumerate(run_ids, 1)}
    run_ids = run_ids[: counts.get(last, 0)]

    # A compaction covers the runs that had ended when its own run began. A parked run may have been
    # overtaken since, so the compaction that covers most need not be that of the last run to end.
    exchanges: dict[str, Conversation] = {}
    compaction, covered, unread = None, 0, len(run_ids)
    while unread > covered:
        batch = run_ids[max(covered, unread - _READ_AT_ONCE) : unread]
        unread -= len(batch)
        found = await _read_exchanges(reader, batch)
        exchanges |= found
        for exchange in reversed(found.values()):
            seen = counts.get(exchange.joined and exchange.joined.after, 0)
            if exchange.compaction and seen >= covered:
                compaction, covered = exchange.compaction, seen

    shown = Compaction("", dict.fromkeys(run_ids[covered:], 1) | (compaction.kept if compaction else {}))
    exchanges |= await _read_exchanges(
        reader, [id for id in run_ids if id in shown.kept and id not in exchanges]
    )
    entries = [
        (EntryPosition(run_id, position), entry)
        for run_id in run_ids
        if run_id in exchanges
        for position, entry in enumerate(exchanges[run_id].entries)
        if shown.keeps(EntryPosition(run_id, position))
    ]
    return compaction.summary if compaction else None, entries, len(run_ids)


async def _read_exchanges(reader: RunReader, run_ids: Sequence[str]) -> dict[str, Conversation]:
    exchanges = {}
    for run_id, journal in (await reader.journals(run_ids)).items():
        exchanges[run_id] = exchange_in(run_id, journal)
        result = _result_of(journal)
        if result and "error" in result:  # without this, a model may resume what its user cancelled
            note = f"[That request ended unanswered: {result['error']['code']}.]"
            exchanges[run_id].entries.append(UserMessage(note))
    return exchanges


def _result_of(journal: Sequence[AnyEvent]) -> ev.Result | None:
    return next((event.data for event in reversed(journal) if isinstance(event, ev.RunFinished)), None)
