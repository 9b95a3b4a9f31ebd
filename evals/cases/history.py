"""What came before a run, between the form that the loop takes and that of a case."""

from collections.abc import Iterator

from ...runtime.context.session_history import SessionHistory
from ...runtime.journal import conversation
from ...runtime.journal.conversation import Entry, EntryPosition, messages_of
from ...runtime.schema.messages import Reply, ToolCall, ToolResult, UserMessage
from .case import Case, PastCall, PastMessage


def messages_in(past: SessionHistory) -> Iterator[PastMessage]:
    for _, entry in past.entries:
        first, *results = messages_of(entry)
        calls = [
            PastCall(id=r.call.id, tool=r.call.name, args=r.call.arguments, result=r.text, failed=r.failed)
            for r in results
            if isinstance(r, ToolResult)
        ]
        yield PastMessage(
            role="assistant" if isinstance(first, Reply) else "user", text=first.text, calls=calls
        )


def history_in(case: Case) -> SessionHistory:
    """Each of the user's messages begins an exchange, as a run does in a session."""
    entries: list[tuple[EntryPosition, Entry]] = []
    for said in case.history:
        if said.role == "user" or not entries:
            text = said.text if said.role == "user" else "[The conversation begins.]"
            entries.append((EntryPosition(f"history.{len(entries)}", 0), UserMessage(text)))
        if said.role == "assistant":
            exchange, position = entries[-1][0]
            entries.append((EntryPosition(exchange, position + 1), _turn(said, len(entries))))
    return SessionHistory(summary=case.summary, entries=entries)


def _turn(said: PastMessage, position: int) -> conversation.Turn:
    results = {}
    for number, past in enumerate(said.calls):
        call = ToolCall(id=past.id or f"p{position:05}{number:03}", name=past.tool, arguments=past.args)
        results[call.id] = ToolResult(call, past.result, past.failed)
    reply = Reply(model="", text=said.text, calls=[result.call for result in results.values()])
    return conversation.Turn(reply, results=results)
