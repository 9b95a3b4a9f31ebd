"""Writes requests for the Anthropic Messages API."""

import re
from collections.abc import Sequence
from typing import Any

from ...schema.messages import Message, Reply, Request, ToolCall, ToolResult, ToolSpec, UserMessage
from ..endpoint import PROVIDERS, Endpoint
from ..history import sendable
from ..schemas import portable_name, tool_parameters
from .anthropic_reader import AnthropicReader
from .anthropic_schema import closed_schema
from .anthropic_thinking import Block, Prefix, uncached
from .dialect import NO_TEMPERATURE, bearer, without_refused

# The version that every gateway knows. The later one only removes parameters.
_VERSION = "2023-06-01"
_DEFAULT_CAP = 16_384  # the API has no default
_CACHED = {"cache_control": {"type": "ephemeral"}}
_OPTIONAL_FIELDS = {
    # The instructions state the schema too, so a reply can fit it without this.
    "output_config": re.compile(
        r"output.(config|format)|structured output|grammar|schema is too|schemas contain", re.I
    ),
    "temperature": NO_TEMPERATURE,
}
_LOWER_CAP = re.compile(r"max_tokens: \d+ > (\d+)")


class AnthropicMessages:
    path = "/messages"

    def __init__(self, endpoint: Endpoint) -> None:
        self._endpoint = endpoint
        self._first_party = endpoint.provider is PROVIDERS["anthropic"]

    def headers(self, key: str) -> dict[str, str]:
        headers = {"anthropic-version": _VERSION} | ({"x-api-key": key} if key else {})
        return headers if self._first_party else headers | bearer(key)  # gateways read one or the other

    def body(self, request: Request) -> dict[str, Any]:
        endpoint = self._endpoint
        history = sendable(request.messages, endpoint.name)
        body: dict[str, Any] = {
            "model": endpoint.remote_name,
            "max_tokens": request.max_tokens
            or endpoint.max_tokens
            or min(_DEFAULT_CAP, endpoint.window // 4),
            "stream": True,
        }
        if request.instructions.strip():
            body["system"] = [_text(request.instructions) | _CACHED]
        if request.tools:
            body["tools"] = [_tool(tool) for tool in request.tools]
        elif retired := _tools_called(history):  # calls are refused in a request that defines no tool
            body |= {"tools": retired, "tool_choice": {"type": "none"}}
        body["messages"] = self._turns(history, Prefix(body))
        if request.output_schema is not None and (schema := closed_schema(request.output_schema)):
            body["output_config"] = {"format": {"type": "json_schema", "schema": schema}}
        if endpoint.temperature is not None:
            body["temperature"] = endpoint.temperature
        return body

    def plainer(self, body: dict[str, Any], complaint: str) -> dict[str, Any] | None:
        cap = _LOWER_CAP.search(complaint)
        if cap and self._endpoint.max_tokens is None and int(cap[1]) < body["max_tokens"]:
            return body | {"max_tokens": int(cap[1])}
        if "cache_control" in complaint and (plain := _without_cache_marks(body)) != body:
            return plain
        return without_refused(body, complaint, _OPTIONAL_FIELDS)

    def reader(self, request: Request, body: dict[str, Any]) -> AnthropicReader:
        return AnthropicReader(self._endpoint, request, body)

    def _turns(self, history: Sequence[Message], prefix: Prefix) -> list[dict[str, Any]]:
        # Other makers' models on this API bind nothing, and some demand all their thinking back.
        binds = self._first_party or "claude" in self._endpoint.remote_name.lower()
        turns: list[dict[str, Any]] = []
        for message in history:
            if isinstance(message, Reply):
                bound_to = message.provider_data.get("prefix")
                stale = binds and bound_to is not None and bound_to != prefix.digest()
                role, blocks = "assistant", _reply(message, stale)
            else:
                role, blocks = "user", [_user_block(message)]
            prefix.add(role, blocks)
            if turns and turns[-1]["role"] == role:
                turns[-1]["content"] += blocks
            else:
                turns.append({"role": role, "content": blocks})
        # The last mark writes the cache. The one before finds the last request's, however much came since.
        for turn in [turn for turn in turns if turn["role"] == "user"][-2:]:
            turn["content"][-1] = turn["content"][-1] | _CACHED
        return turns


def _user_block(message: UserMessage | ToolResult) -> Block:
    if isinstance(message, UserMessage):
        return _text(message.text)
    block: Block = {"type": "tool_result", "tool_use_id": message.call.id, "content": message.text}
    return block | {"is_error": True} if message.failed else block


def _reply(reply: Reply, stale: bool) -> list[Block]:
    """The blocks as the model wrote them, unless this turn or what came before it was edited."""
    written: list[Block] = reply.provider_data.get("content", [])
    text = "".join(block["text"] for block in written if block["type"] == "text")
    slots = sum(block["type"] == "tool_use" for block in written)
    if stale or text != reply.text or slots != len(reply.calls):
        written = [_text(reply.text), *({"type": "tool_use"} for _ in reply.calls)]
    calls = iter(reply.calls)
    blocks = [
        _call(next(calls)) if block["type"] == "tool_use" else block
        for block in written
        if block["type"] != "text" or block["text"].strip()
    ]
    while blocks[-1]["type"] not in ("text", "tool_use"):  # a turn may not end in thinking
        blocks.pop()
    return blocks


def _text(text: str) -> Block:
    return {"type": "text", "text": text}


def _call(call: ToolCall) -> Block:
    return {"type": "tool_use", "id": call.id, "name": call.name, "input": call.arguments}


def _tool(tool: ToolSpec) -> dict[str, Any]:
    described = {"description": tool.description} if tool.description else {}
    return {"name": portable_name(tool.name), **described, "input_schema": tool_parameters(tool.parameters)}


def _tools_called(history: Sequence[Message]) -> list[dict[str, Any]]:
    names = {message.call.name for message in history if isinstance(message, ToolResult)}
    return [
        {"name": name, "description": "No longer available.", "input_schema": tool_parameters({})}
        for name in sorted(names)
    ]


def _without_cache_marks(body: dict[str, Any]) -> dict[str, Any]:
    turns = [turn | {"content": uncached(turn["content"])} for turn in body["messages"]]
    return body | {"messages": turns} | ({"system": uncached(body["system"])} if "system" in body else {})
