"""Writes requests for the OpenAI Responses API. Nothing is stored there, so each holds the whole history."""

import re
from typing import Any

from ...schema.messages import Message, Reply, Request, ToolCall, ToolResult, ToolSpec, UserMessage
from ..endpoint import Endpoint
from ..history import result_text, sendable
from ..schemas import inline_references, portable_name, tool_parameters
from ..wire_json import encode
from .dialect import NO_TEMPERATURE, bearer, without_refused
from .responses_reader import ResponsesReader, text_of

Item = dict[str, Any]

_OPTIONAL_FIELDS = {
    "include": re.compile(
        r"encrypted content is not supported|reasoning\.encrypted_content|\binclude['\"`:]", re.I
    ),
    # The instructions state the schema too, so a reply can fit it without this.
    "text": re.compile(r"text\.format|response.format|json.schema|grammar", re.IGNORECASE),
    "temperature": NO_TEMPERATURE,
}


class Responses:
    path = "/responses"

    def __init__(self, endpoint: Endpoint) -> None:
        self._endpoint = endpoint

    def headers(self, key: str) -> dict[str, str]:
        return bearer(key)

    def body(self, request: Request) -> dict[str, Any]:
        endpoint = self._endpoint
        body: dict[str, Any] = {
            "model": endpoint.remote_name,
            "input": [
                item for message in sendable(request.messages, endpoint.name) for item in _items(message)
            ],
            "stream": True,
            "store": False,
            "include": ["reasoning.encrypted_content"],
        }
        if request.instructions.strip():
            body["instructions"] = request.instructions
        if request.tools:
            body["tools"] = [_tool(tool) for tool in request.tools]
        if request.output_schema is not None:
            schema = inline_references(request.output_schema)
            body["text"] = {
                "format": {"type": "json_schema", "name": "output", "schema": schema, "strict": False}
            }
        if cap := request.max_tokens or endpoint.max_tokens:
            body["max_output_tokens"] = cap
        if endpoint.temperature is not None:
            body["temperature"] = endpoint.temperature
        return body

    def plainer(self, body: dict[str, Any], complaint: str) -> dict[str, Any] | None:
        return without_refused(body, complaint, _OPTIONAL_FIELDS)

    def reader(self, request: Request, body: dict[str, Any]) -> ResponsesReader:
        return ResponsesReader(self._endpoint, request)


def _items(message: Message) -> list[Item]:
    if isinstance(message, UserMessage):
        return [{"role": "user", "content": message.text}]
    if isinstance(message, ToolResult):
        return [{"type": "function_call_output", "call_id": message.call.id, "output": result_text(message)}]
    said = [{"role": "assistant", "content": message.text}] if message.text.strip() else []
    return _as_written(message) or said + [_call(call) for call in message.calls]


def _as_written(reply: Reply) -> list[Item] | None:
    """The model's own items, unless the turn was edited: reasoning is refused without the item after it."""
    written: list[Item] = reply.provider_data.get("output", [])
    slots = sum(item["type"] == "function_call" for item in written)
    if slots != len(reply.calls) or text_of(written) != reply.text:
        return None
    calls = iter(reply.calls)
    items: list[Item] = []
    for item in written:
        if item["type"] == "function_call":
            items.append(item | _call(next(calls)))
        elif item["type"] == "reasoning" or text_of([item]).strip():
            items.append(item)
        else:
            _drop_last_reasoning(items)
    _drop_last_reasoning(items)
    return items


def _drop_last_reasoning(items: list[Item]) -> None:
    while items and items[-1]["type"] == "reasoning":
        items.pop()


def _call(call: ToolCall) -> Item:
    arguments = encode(call.arguments).decode()
    return {"type": "function_call", "call_id": call.id, "name": call.name, "arguments": arguments}


def _tool(tool: ToolSpec) -> dict[str, Any]:
    return {
        "type": "function",
        "name": portable_name(tool.name),
        "description": tool.description,
        "parameters": tool_parameters(tool.parameters),
        "strict": False,  # left out, it is on, and every optional parameter becomes required
    }
