"""Normalises a history into the form that all three APIs accept, whichever models wrote it."""

import re
import zlib
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, TypeVar

from ..schema.messages import Attachment, Message, Reply, Request, ToolCall, ToolResult, UserMessage
from .schemas import portable_name

M = TypeVar("M", Reply, ToolCall)
Told = TypeVar("Told", bound=UserMessage | ToolResult)
Part = dict[str, Any]

_PORTABLE_ID = re.compile(r"[A-Za-z0-9_-]{1,64}")
# Flags a reply whose request was sent without the earlier reasoning, which is then never sent again.
FRESH_START = "fresh_start"
# Where a model has several keys, a reply records the index of the one that it used.
KEY_NUMBER = "key_number"


def normalised(messages: Sequence[Message], model: str) -> list[Message]:
    """Returns the history with no blank message or foreign provider data, and with portable names and IDs."""
    result: list[Message] = []
    used: set[str] = set()
    unanswered: list[ToolCall] = []
    start = max((n for n, message in enumerate(messages) if _is_fresh_start(message, model)), default=0)
    for position, message in enumerate(messages):
        if isinstance(message, UserMessage):
            result.append(inlined(message if message.text.strip() else replace(message, text="(no text)")))
        elif isinstance(message, ToolResult):
            text = message.text if message.text.strip() else "(no output)"
            result.append(
                inlined(ToolResult(unanswered.pop(0), text, message.failed, (), message.attachments))
            )
        elif message.calls or message.text.strip():
            own = message.model == model and position >= start
            unanswered = [_normalised_call(call, own, used) for call in message.calls]
            changes = {"calls": list(unanswered), "provider_data": message.provider_data if own else {}}
            result.append(_updated(message, changes))
    return result


def inlined(message: Told) -> Told:
    """Moves attachments that are all text into the message's own, since some servers take only a string."""
    if not message.attachments or any(each.base64 for each in message.attachments):
        return message
    text = "\n\n".join(each.text for each in (message, *message.attachments))
    return replace(message, text=text, attachments=())


def parts_of(
    attachments: Sequence[Attachment], text_type: str, content: Callable[[Attachment], Part]
) -> list[Part]:
    """Returns each attachment's text, then any content, in the form of one API."""
    parts: list[Part] = []
    for each in attachments:
        parts += [{"type": text_type, "text": each.text}, *([content(each)] if each.base64 else [])]
    return parts


def _normalised_call(call: ToolCall, own: bool, used: set[str]) -> ToolCall:
    data = call.provider_data if own else {}
    call_id = data.get("id")  # the provider's ID, which is kept only if signed reasoning refers to it
    if not isinstance(call_id, str) or call_id in used:
        call_id = call.id if _PORTABLE_ID.fullmatch(call.id) else ""
    # Each task of a session numbers its calls from one. Mistral requires IDs of nine characters.
    while not call_id or call_id in used:
        call_id = f"c{zlib.crc32(f'{call_id}/{len(used)}'.encode(errors='replace')):08x}"
    used.add(call_id)
    # Anthropic accepts only an object, and vLLM refuses a whole conversation that holds anything else.
    arguments = call.arguments if isinstance(call.arguments, dict) else {"invalid_json": call.arguments}
    changes = {"id": call_id, "name": portable_name(call.name), "arguments": arguments, "provider_data": data}
    return _updated(call, changes)


def _updated(part: M, changes: dict[str, Any]) -> M:
    """Copies `part` only if `changes` alter it, since every request normalises the whole history."""
    return part if changes.items() <= vars(part).items() else part.model_copy(update=changes)


def result_text(result: ToolResult) -> str:
    """Returns a result's text for the APIs that have no flag for a failed call."""
    return f"Error: {result.text}" if result.failed else result.text


def original_names(request: Request) -> dict[str, str]:
    """Maps portable tool names to the originals. A model may also call a tool that only its history shows."""
    called = (call.name for m in request.messages if isinstance(m, Reply) for call in m.calls)
    return {portable_name(name): name for name in {*called, *(tool.name for tool in request.tools)}}


def without_reasoning(request: Request, model: str) -> Request | None:
    """Returns the request without `model`'s earlier reasoning, or None if it holds none."""
    messages = list(request.messages)
    for position, message in enumerate(messages):
        if isinstance(message, Reply) and message.model == model and _holds_reasoning(message):
            messages[position] = message.model_copy(update={"model": ""})
    return None if messages == list(request.messages) else replace(request, messages=messages)


def last_key_number(request: Request, model: str) -> int | None:
    """Returns the key that `model` last used, since caches and encrypted reasoning belong to an account."""
    own = (m for m in reversed(request.messages) if isinstance(m, Reply) and m.model == model)
    return next((reply.provider_data.get(KEY_NUMBER) for reply in own), None)


def _holds_reasoning(reply: Reply) -> bool:
    return bool(reply.provider_data.keys() - {KEY_NUMBER}) or any(call.provider_data for call in reply.calls)


def _is_fresh_start(message: Message, model: str) -> bool:
    return isinstance(message, Reply) and message.model == model and FRESH_START in message.provider_data
