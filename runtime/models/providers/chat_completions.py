"""Writes requests for the Chat Completions API."""

import re
from typing import Any

from ...schema.messages import Reply, Request, ToolCall, ToolSpec, UserMessage
from ..endpoint import Endpoint
from ..history import result_text, sendable
from ..schemas import inline_references, portable_name, tool_parameters
from ..wire_json import encode
from .chat_reader import ChatReader
from .dialect import NO_TEMPERATURE, bearer, without_refused

Turn = dict[str, Any]

_OPTIONAL_FIELDS = {
    "stream_options": re.compile("stream_options|include_usage"),
    # The instructions state the schema too, so a reply can fit it without this.
    "response_format": re.compile("response.format|json.schema|json.mode|grammar", re.IGNORECASE),
    "temperature": NO_TEMPERATURE,
}
_ECHOED = ("reasoning_content", "reasoning", "reasoning_details", "extra_content")
# What Gemini documents for a call that it did not make.
_NO_SIGNATURE = {"google": {"thought_signature": "skip_thought_signature_validator"}}


class ChatCompletions:
    path = "/chat/completions"

    def __init__(self, endpoint: Endpoint) -> None:
        self._endpoint = endpoint

    def headers(self, key: str) -> dict[str, str]:
        return bearer(key)

    def body(self, request: Request) -> dict[str, Any]:
        endpoint = self._endpoint
        body: dict[str, Any] = {
            "model": endpoint.remote_name,
            "messages": self._messages(request),
            "stream": True,
            "stream_options": {"include_usage": True},
        }
        if request.tools:
            body["tools"] = [_tool(tool) for tool in request.tools]
        if request.output_schema is not None and endpoint.provider.takes_schemas:
            # Not `strict`, under which OpenAI refuses any schema with an optional field.
            schema = {"name": "output", "schema": inline_references(request.output_schema)}
            body["response_format"] = {"type": "json_schema", "json_schema": schema}
        elif request.output_schema is not None:
            body["response_format"] = {"type": "json_object"}
        if cap := request.max_tokens or endpoint.max_tokens:
            body[endpoint.provider.output_cap_field] = cap
        if endpoint.temperature is not None:
            body["temperature"] = endpoint.temperature
        return body

    def plainer(self, body: dict[str, Any], complaint: str) -> dict[str, Any] | None:
        if plain := without_refused(body, complaint, _OPTIONAL_FIELDS):
            return plain
        if "max_tokens" in body and "max_completion_tokens" in complaint:
            return {"max_completion_tokens" if key == "max_tokens" else key: body[key] for key in body}
        # Behind a gateway, only its complaint tells whose model this is.
        for demand, meet in _DEMANDS.items():
            if demand in complaint and (turns := meet(body["messages"])) != body["messages"]:
                return body | {"messages": turns}
        return None

    def reader(self, request: Request, body: dict[str, Any]) -> ChatReader:
        return ChatReader(self._endpoint, request)

    def _messages(self, request: Request) -> list[Turn]:
        turns: list[Turn] = []
        if request.instructions.strip():
            turns.append({"role": "system", "content": request.instructions})
        for message in sendable(request.messages, self._endpoint.name):
            if isinstance(message, UserMessage):
                _append(turns, {"role": "user", "content": message.text})
            elif isinstance(message, Reply):
                _append(turns, _assistant_turn(message))
            else:
                turns.append(
                    {"role": "tool", "tool_call_id": message.call.id, "content": result_text(message)}
                )
        demand = self._endpoint.provider.demands
        return _DEMANDS[demand](turns) if demand else turns


def _append(turns: list[Turn], turn: Turn) -> None:
    """Merges neighbours of one role, since the Mistral and Gemma templates demand alternation."""
    if turns and turns[-1]["role"] == turn["role"]:
        turn["content"] = "\n\n".join(filter(None, (turns.pop()["content"], turn["content"])))
    turns.append(turn)


def _assistant_turn(reply: Reply) -> Turn:
    turn = _echoed(reply.provider_data) | {"role": "assistant", "content": reply.text}
    if reply.calls:
        turn["tool_calls"] = [_call(call) for call in reply.calls]
    return turn


def _call(call: ToolCall) -> dict[str, Any]:
    function = {"name": call.name, "arguments": encode(call.arguments).decode()}
    return {"id": call.id, "type": "function", "function": function} | _echoed(call.provider_data)


def _echoed(provider_data: dict[str, Any]) -> dict[str, Any]:
    return {field: provider_data[field] for field in _ECHOED if field in provider_data}


def _tool(tool: ToolSpec) -> dict[str, Any]:
    function = {
        "name": portable_name(tool.name),
        "description": tool.description,
        "parameters": tool_parameters(tool.parameters),
    }
    return {"type": "function", "function": function}


def _with_reasoning(turns: list[Turn]) -> list[Turn]:
    """DeepSeek takes an empty one. Given a stand-in text, the model starts to imitate it."""
    return [{"reasoning_content": ""} | turn if turn["role"] == "assistant" else turn for turn in turns]


def _with_signatures(turns: list[Turn]) -> list[Turn]:
    """Gemini signs only the first call of a turn."""
    return [
        turn | {"tool_calls": [{"extra_content": _NO_SIGNATURE} | calls[0], *calls[1:]]}
        if (calls := turn.get("tool_calls"))
        else turn
        for turn in turns
    ]


def _with_bridges(turns: list[Turn]) -> list[Turn]:
    """Mistral lets only the model speak after a tool."""
    bridged: list[Turn] = []
    for turn in turns:
        if turn["role"] == "user" and bridged and bridged[-1]["role"] == "tool":
            bridged.append({"role": "assistant", "content": "Noted."})
        bridged.append(turn)
    return bridged


# By the words with which a server complains.
_DEMANDS = {
    "reasoning_content": _with_reasoning,
    "thought_signature": _with_signatures,
    "role 'user' after role 'tool'": _with_bridges,
}
