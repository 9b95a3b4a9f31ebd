"""Emulates tool calls for a model that has no native ones, on any API.

The instructions describe the tools, and each reply is constrained to one of two JSON forms: call or answer.
"""

from contextlib import suppress
from dataclasses import replace
from typing import Any

from pydantic_core import from_json

from ..schema.messages import Message, Reply, Request, TextSink, ToolCall, ToolResult, UserMessage
from .loose_json import is_cut_off, loose_object
from .native import with_schema_instructions, without_fence
from .schemas import inline_references
from .wire_json import as_text, decode_object, is_unterminated
from .wrappers import ClientWrapper, update_sink

_RULES = """\
You have these tools:

{tools}

Always reply with one JSON object.
To use a tool, reply: {{"tool": "<name>", "arguments": {{<its arguments>}}}}
Its result comes in the next message. Never guess what a tool can tell you, and never repeat a call.
When you need no tool, or have what you need, reply: {{"answer": {answer}}}"""

# Reminded only of the form of an answer, a small model never makes a second call, and guesses the rest.
_AFTER_RESULT = (
    "Do not repeat that call. "
    'If the request needs a fact or a sum that no result gives yet, reply with {{"tool": ...}} for it. '
    'Only if the results give all of it, reply with {{"answer": {}}}.'
)
_AFTER_FAILURE = 'Correct the call, use another tool, or reply: {{"answer": {}}}'
WORDING = _RULES + _AFTER_RESULT + _AFTER_FAILURE


class PromptedClient(ClientWrapper):
    async def complete(self, request: Request, sink: TextSink) -> Reply:
        if not request.tools:
            return from_prompted(await self._inner.complete(to_prompted(request), sink), request)
        answer = _AnswerSink(sink)
        reply = from_prompted(await self._inner.complete(to_prompted(request), answer), request)
        if not reply.cut_short:
            answer.set_text(reply.text)
        return reply


def to_prompted(request: Request) -> Request:
    """Returns the request with its tools moved into the instructions, and its history as plain text."""
    messages = [_as_plain_text(message, request) for message in request.messages]
    if not request.tools:
        return with_schema_instructions(replace(request, messages=messages))
    return replace(
        request,
        instructions=f"{request.instructions}\n\n{_rules(request)}".lstrip(),
        messages=messages,
        tools=(),
        output_schema=_reply_schema(request),
    )


def from_prompted(reply: Reply, request: Request) -> Reply:
    """Parses a reply's text into a call or an answer. `request` is the one given to `to_prompted`."""
    if not request.tools:
        return reply if request.output_schema is None else without_fence(reply)
    if reply.cut_short or is_unterminated(reply.text) or ('"tool"' in reply.text and is_cut_off(reply.text)):
        return reply.model_copy(update={"cut_short": True, "calls": []})
    match loose_object(reply.text):
        case {"tool": str(name), **rest}:
            arguments = rest.get("arguments") or {}
            parsed = loose_object(arguments) if isinstance(arguments, str) else arguments
            call = ToolCall(name=name, arguments=parsed if isinstance(parsed, dict) else as_text(arguments))
            return reply.model_copy(update={"text": "", "calls": [call]})
        case {"answer": answer}:
            return reply.model_copy(update={"text": answer if isinstance(answer, str) else as_text(answer)})
        case _:  # the server ignored the schema, and the model simply answered
            return without_fence(reply)


def _rules(request: Request) -> str:
    tools = "\n".join(
        f"- {tool.name}: {tool.description}\n  Arguments: {as_text(inline_references(tool.parameters))}"
        for tool in request.tools
    )
    rules = _RULES.format(tools=tools, answer=_answer_placeholder(request))
    if request.output_schema is None:
        return rules
    return f"{rules}\nThat object must fit this schema: {as_text(inline_references(request.output_schema))}"


def _answer_placeholder(request: Request) -> str:
    # Asked only for "your answer", a small model pastes the tool's result.
    return '"<your answer, in full sentences>"' if request.output_schema is None else "<an object>"


def _reply_schema(request: Request) -> dict[str, Any]:
    definitions: dict[str, Any] = {}

    def embedded(schema: dict[str, Any], prefix: str) -> dict[str, Any]:
        schema = dict(inline_references(schema, prefix=prefix))
        definitions.update(schema.pop("$defs", {}))
        return schema

    forms = [
        _object(
            tool={"type": "string", "enum": [tool.name]}, arguments=embedded(tool.parameters, f"tool{n}_")
        )
        for n, tool in enumerate(request.tools)
    ]
    answer = {"type": "string", "minLength": 1} if request.output_schema is None else request.output_schema
    forms.append(_object(answer=embedded(answer, "answer_")))
    return {"anyOf": forms, "$defs": definitions} if definitions else {"anyOf": forms}


def _object(**fields: dict[str, Any]) -> dict[str, Any]:
    return {"type": "object", "properties": fields, "required": list(fields), "additionalProperties": False}


def _as_plain_text(message: Message, request: Request) -> Message:
    """Rewrites a message in the JSON form of a reply, since a small model copies what it sees."""
    if isinstance(message, ToolResult):
        name = message.call.name
        text = f"{name} failed: {message.text}" if message.failed else f"Result of {name}: {message.text}"
        if request.tools:
            reminder = _AFTER_FAILURE if message.failed else _AFTER_RESULT
            text += f"\n\n{reminder.format(_answer_placeholder(request))}"
        return UserMessage(text, attachments=message.attachments)
    if isinstance(message, UserMessage):
        return message
    if message.calls:
        text = "\n".join(as_text({"tool": call.name, "arguments": call.arguments}) for call in message.calls)
    elif request.tools and not message.cut_short:
        structured = None if request.output_schema is None else decode_object(message.text)
        text = as_text({"answer": message.text if structured is None else structured})
    else:
        return message
    return message.model_copy(update={"text": text, "calls": []})


class _AnswerSink:
    """Streams the text of an answer to the sink as it arrives, without the JSON around it."""

    def __init__(self, sink: TextSink) -> None:
        self._sink = sink
        self._json = ""
        self._written = ""

    def write(self, text: str) -> None:
        self._json += text
        with suppress(ValueError):
            match from_json(self._json, allow_partial="trailing-strings"):
                case {"answer": str(answer)} if answer.startswith(self._written):
                    self.set_text(answer)

    def reset(self) -> None:
        self._json = ""
        self.set_text("")

    def set_text(self, text: str) -> None:
        update_sink(self._sink, self._written, text)
        self._written = text
