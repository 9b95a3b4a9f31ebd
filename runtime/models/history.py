"""Brings a history into the form that all three APIs accept, whichever models wrote it."""

import re
import zlib
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, TypeVar

from ..schema.messages import Message, Reply, Request, ToolCall, ToolResult, UserMessage
from .schemas import portable_name

M = TypeVar("M", Reply, ToolCall)

_PORTABLE_ID = re.compile(r"[A-Za-z0-9_-]{1,64}")
# On a reply whose request went without the reasoning before it. That reasoning is never sent again.
_FRESH_START = "fresh_start"
# On a reply of a model with several keys: the place of its key in their list.
KEY_NUMBER = "key_number"


def sendable(messages: Sequence[Message], model: str) -> list[Message]:
    """No message is blank, calls have portable names and unique IDs, and `provider_data` is `model`'s own."""
    tidy: list[Message] = []
    used: set[str] = set()
    unanswered: list[ToolCall] = []
    start = max((n for n, message in enumerate(messages) if _starts_afresh(message, model)), default=0)
    for position, message in enumerate(messages):
        if isinstance(message, UserMessage):
            tidy.append(message if message.text.strip() else UserMessage("(no text)"))
        elif isinstance(message, ToolResult):
            text = message.text if message.text.strip() else "(no output)"
            tidy.append(ToolResult(unanswered.pop(0), text, message.failed))
        elif message.calls or message.text.strip():
            own = message.model == model and position >= start
            unanswered = [_sendable_call(call, own, used) for call in message.calls]
            changes = {"calls": list(unanswered), "provider_data": message.provider_data if own else {}}
            tidy.append(_with(message, changes))
    return tidy


def _sendable_call(call: ToolCall, own: bool, used: set[str]) -> ToolCall:
    data = call.provider_data if own else {}
    call_id = data.get("id")  # kept by the reader where reasoning is signed together with it
    if not isinstance(call_id, str) or call_id in used:
        call_id = call.id if _PORTABLE_ID.fullmatch(call.id) else ""
    # Each task of a session numbers its calls from one. The new ID has the nine characters of Mistral's.
    while not call_id or call_id in used:
        call_id = f"c{zlib.crc32(f'{call_id}/{len(used)}'.encode(errors='replace')):08x}"
    used.add(call_id)
    # Messages takes only an object, and vLLM refuses a whole conversation that holds anything else.
    arguments = call.arguments if isinstance(call.arguments, dict) else {"invalid_json": call.arguments}
    changes = {"id": call_id, "name": portable_name(call.name), "arguments": arguments, "provider_data": data}
    return _with(call, changes)


def _with(part: M, changes: dict[str, Any]) -> M:
    """Each request brings the whole history here, and little of it ever needs a copy."""
    return part if changes.items() <= vars(part).items() else part.model_copy(update=changes)


def result_text(result: ToolResult) -> str:
    """For the APIs that have no flag for a failure."""
    return f"Error: {result.text}" if result.failed else result.text


def true_names(request: Request) -> dict[str, str]:
    """By portable name. A model may also call a tool that only its history shows."""
    past = (call.name for message in request.messages if isinstance(message, Reply) for call in message.calls)
    return {portable_name(name): name for name in {*past, *(tool.name for tool in request.tools)}}


def without_reasoning(request: Request, model: str) -> Request | None:
    """The request as if another model had written its history, or None if that changes nothing."""
    messages = list(request.messages)
    for position, message in enumerate(messages):
        if isinstance(message, Reply) and message.model == model and _holds_reasoning(message):
            messages[position] = message.model_copy(update={"model": ""})
    return None if messages == list(request.messages) else replace(request, messages=messages)


def last_key(request: Request, model: str) -> int | None:
    """A conversation stays on its key, since prompt caches and sealed reasoning belong to an account."""
    own = (m for m in reversed(request.messages) if isinstance(m, Reply) and m.model == model)
    return next((reply.provider_data.get(KEY_NUMBER) for reply in own), None)


def fresh_start(provider_data: dict[str, Any]) -> dict[str, Any]:
    return provider_data | {_FRESH_START: True}


def _holds_reasoning(reply: Reply) -> bool:
    return bool(reply.provider_data.keys() - {KEY_NUMBER}) or any(call.provider_data for call in reply.calls)


def _starts_afresh(message: Message, model: str) -> bool:
    return isinstance(message, Reply) and message.model == model and _FRESH_START in message.provider_data
