"""The input and output of a Python function that replaces a model: a fallback rule or a test script."""

import json
from dataclasses import dataclass, field
from typing import Any

from ...tools.results import to_json_value, to_text
from ..schema.messages import Attachment, Reply, Request, TextSink, ToolCall, ToolResult

NOT_REPEATED = (
    "\n[This run had made that very call already, so it was not made again, and this is its result. "
    "Only if it must happen once more, call again: a person will be asked.]"
)
"""The note appended to the result of a write that an earlier attempt had already made."""


def call(tool: str, /, **arguments: Any) -> ToolCall:
    """Returns a reply that calls a tool. A list of them is one turn with several calls."""
    return ToolCall(name=tool, arguments=to_json_value(arguments))


@dataclass(frozen=True)
class Prompt:
    """The request that a model would have been sent, as a rule or a scripted model receives it."""

    role: str
    agent: str
    task: str
    instructions: str
    text: str
    """The goal or the task, with whatever else the task was given."""
    turn: int
    """The number of this reply within the task, from 1."""
    results: list[Any]
    """The result or error text of each of the task's tool calls that is still in the context."""
    last: str
    """The newest message or result."""
    messages: list[str]
    """The text of every message and result in the context, including those from earlier in the session."""
    attachments: list[Attachment] = field(default_factory=list)
    """What a scripted model is sent of the images and PDFs in those messages. A rule gets none."""

    @classmethod
    def of(cls, request: Request) -> "Prompt":
        own = request.messages[request.opening :]
        return cls(
            role=request.role,
            agent=request.agent,
            task=request.task,
            instructions=request.instructions,
            text=own[0].text,
            turn=request.turn,
            results=[_parsed_result(message.text) for message in own if isinstance(message, ToolResult)],
            last=own[-1].text,
            messages=[message.text for message in request.messages],
            attachments=[each for message in request.messages for each in message.attachments if each.id],
        )


def as_reply(returned: Any, model: str, sink: TextSink) -> Reply:
    """Converts a function's return value into a reply: tool calls if it is those, and otherwise text."""
    calls: list[Any] = returned if isinstance(returned, list) else [returned]
    if calls and all(isinstance(item, ToolCall) for item in calls):
        return Reply(model=model, calls=calls)
    text = to_text(to_json_value(returned))
    sink.write(text)
    return Reply(model=model, text=text)


def _parsed_result(text: str) -> Any:
    text = text.removesuffix(NOT_REPEATED)
    try:
        return json.loads(text)
    except ValueError:
        return text
