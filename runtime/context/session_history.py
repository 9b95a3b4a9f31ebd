"""Loads a session's earlier messages, which are stored only in the journals of its runs."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from ...tools.files import visual_files_in
from ...utils.threads import in_thread
from ..journal.conversation import Compaction, Entry, EntryPosition, SessionPosition, Turn
from ..schema import events as ev
from ..schema.events import AnyEvent
from ..schema.messages import Reply, UserMessage
from ..schema.runs import Said
from .exchanges import Exchange, Exchanges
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
    rendered: Mapping[str, dict[Any, Any]] = field(default_factory=dict)
    """The `Exchange.rendered` of each ended run."""
    agents: Sequence[str] = ()
    """The `Exchange.agents` of the last run that began."""


def file_marker(name: str) -> str:
    """Returns the text that ties one of a run's files to a message of the history that its caller sent."""
    return f"[Attached: {name}]"


def files_named_in(message: Said, files: Sequence[dict[str, Any]]) -> tuple[str, ...]:
    if message.role != "user" or "[Attached: " not in message.text:
        return ()
    return tuple(visual_files_in([file for file in files if file_marker(file["name"]) in message.text]))


def history_from(history: Sequence[Said], files: Sequence[dict[str, Any]] = ()) -> SessionHistory:
    """Converts a history that the caller sent. Each user message begins an exchange, as a run does."""
    entries: list[tuple[EntryPosition, Entry]] = []
    for message in history:
        if message.role == "user" or not entries:  # providers refuse a conversation that the model begins
            text = message.text if message.role == "user" else "[The conversation begins.]"
            opening = UserMessage(text, files_named_in(message, files))
            entries.append((EntryPosition(f"history.{len(entries)}", 0), opening))
        if message.role == "assistant":
            exchange, position = entries[-1][0]
            entries.append((EntryPosition(exchange, position + 1), Turn(Reply(model="", text=message.text))))
    return SessionHistory(entries=entries)


async def load_session_history(
    exchanges: Exchanges, session: str, joined: SessionPosition | None, own_run: str
) -> SessionHistory:
    """Loads a session's history back to its last compaction. A resumed task passes where it `joined`."""
    reader = exchanges.reader
    # Live runs are read first, so that a run which ends meanwhile is in at least one of the two lists.
    live = [] if joined else await reader.unended_runs_of(session)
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
    visible = counts.get(joined.after, 0)
    history = await _ended_history(exchanges, run_ids[:visible], counts)
    taints = [run.untrusted for run in runs[:visible]]
    for run_id, journal in unfinished.items():
        note = await in_thread(describe_unfinished_run, journal)
        # A note has a position of its own, or a compaction that kept it would count as keeping its run.
        history.entries.append((EntryPosition(f"{run_id}.note", 0), UserMessage(note)))
        taints.append(await in_thread(_first_taint, journal))
    return replace(history, joined=joined, untrusted=next(filter(None, taints), None))


async def _ended_history(
    exchanges: Exchanges, run_ids: list[str], counts: dict[str | None, int]
) -> SessionHistory:
    """Returns the summary and the entries of the runs. `counts` numbers all of the session's ended runs."""
    # A compaction covers the runs that had ended when its own run began. A parked run may have been
    # overtaken since, so the compaction that covers most need not be that of the last run to end.
    read: dict[str, Exchange] = {}
    compaction, covered, unread = None, 0, len(run_ids)
    while unread > covered:
        batch = run_ids[max(covered, unread - _READ_AT_ONCE) : unread]
        unread -= len(batch)
        found = await exchanges.of(batch)
        read |= found
        for exchange in reversed(found.values()):
            if exchange.compaction and (seen := counts.get(exchange.after, 0)) >= covered:
                compaction, covered = exchange.compaction, seen

    shown = Compaction("", dict.fromkeys(run_ids[covered:], 1) | (compaction.kept if compaction else {}))
    run_ids = [id for id in run_ids if id in shown.kept]
    read |= await exchanges.of([id for id in run_ids if id not in read])
    entries = [each for id in run_ids if id in read for each in read[id].entries if shown.keeps(each[0])]
    summary = compaction.summary if compaction else None
    rendered = {id: read[id].rendered for id in read}
    agents = next((read[id].agents for id in reversed(run_ids) if id in read and read[id].agents), ())
    return SessionHistory(summary=summary, entries=entries, rendered=rendered, agents=agents)


def _first_taint(journal: Sequence[AnyEvent]) -> str | None:
    return next((event.data["source"] for event in journal if isinstance(event, ev.TaskTainted)), None)
