"""A Python function in a model's place: what it is shown, and how what it returns becomes a reply."""

import json
from dataclasses import dataclass
from typing import Any

from ...tools.results import to_json_value, to_text
from ..schema.messages import Reply, Request, TextSink, ToolCall, ToolResult

NOT_REPEATED = (
    "\n[This run had made that very call already, so it was not made again, and this is its result. "
    "Only if it must happen once more, call again: a person will be asked.]"
)
"""Follows the result of a write that an earlier attempt made."""


def call(tool: str, /, **arguments: Any) -> ToolCall:
    """A reply that calls a tool. A list of them is one turn with several calls."""
    return ToolCall(name=tool, arguments=to_json_value(arguments))


@dataclass(frozen=True)
class Prompt:
    """What a model would have been sent."""

    role: str
    agent: str
    task: str
    instructions: str
    text: str
    """The goal or the task, with whatever else the task was given."""
    turn: int
    """1 for a task's first reply."""
    results: list[Any]
    """What each of the task's tool calls returned, or the text of its error, as far as they are shown."""
    last: str
    """The newest message or result."""
    messages: list[str]
    """The text of every message and result that is shown, with those from earlier in the session."""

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
            results=[_value(message.text) for message in own if isinstance(message, ToolResult)],
            last=own[-1].text,
            messages=[message.text for message in request.messages],
        )


def as_reply(said: Any, speaker: str, sink: TextSink) -> Reply:
    calls: list[Any] = said if isinstance(said, list) else [said]
    if calls and all(isinstance(item, ToolCall) for item in calls):
        return Reply(model=speaker, calls=calls)
    text = to_text(to_json_value(said))
    sink.write(text)
    return Reply(model=speaker, text=text)


def _value(text: str) -> Any:
    text = text.removesuffix(NOT_REPEATED)
    try:
        return json.loads(text)
    except ValueError:
        return text
