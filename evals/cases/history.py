"""Converts a session's history between the loop's form and a case's."""

from collections.abc import Iterator
from typing import Any

from ...runtime.context.session_history import SessionHistory, history_from
from ...runtime.journal.conversation import Turn, messages_of
from ...runtime.schema.messages import Reply, ToolCall, ToolResult
from .case import Case, PastCall, PastMessage


def messages_in(history: SessionHistory) -> Iterator[PastMessage]:
    for _, entry in history.entries:
        first, *results = messages_of(entry)
        calls = [
            PastCall(id=r.call.id, tool=r.call.name, args=r.call.arguments, result=r.text, failed=r.failed)
            for r in results
            if isinstance(r, ToolResult)
        ]
        role = "assistant" if isinstance(first, Reply) else "user"
        yield PastMessage(role=role, text=first.text, calls=calls)


def history_in(case: Case) -> SessionHistory:
    """Lays the history out as a caller's own would be, then gives each reply its calls and results."""
    messages: Any = case.history  # they have the role and text that `history_from` reads
    replies = (message for message in case.history if message.role == "assistant")
    entries = [
        (position, _turn(next(replies), n) if isinstance(entry, Turn) else entry)
        for n, (position, entry) in enumerate(history_from(messages).entries)
    ]
    return SessionHistory(summary=case.summary, entries=entries, agents=_agents_of_session(case))


def _agents_of_session(case: Case) -> list[str]:
    """An entry that hands off without a turn does so because its session had stayed with the other agent."""
    entry = case.tasks.get(case.entry)
    heirs = [task.agent for id, task in case.tasks.items() if id == f"{case.entry}.{task.agent}"]
    return [case.entry, *heirs] if entry and not entry.turns else []


def _turn(message: PastMessage, position: int) -> Turn:
    results = {}
    for number, recorded in enumerate(message.calls):
        call_id = recorded.id or f"p{position:05}{number:03}"
        call = ToolCall(id=call_id, name=recorded.tool, arguments=recorded.args)
        results[call.id] = ToolResult(call, recorded.result, recorded.failed)
    reply = Reply(model="", text=message.text, calls=[result.call for result in results.values()])
    return Turn(reply, results=results)
