"""Writes requests for the Anthropic Messages API."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from ...schema.messages import (
    PDF,
    Attachment,
    Message,
    Reply,
    Request,
    ToolCall,
    ToolResult,
    ToolSpec,
    UserMessage,
)
from ..endpoint import Effort
from ..history import normalised, parts_of
from ..schemas import portable_name, tool_parameters
from .anthropic_parameters import aliased_parameters, renamed
from .anthropic_reader import AnthropicReader
from .anthropic_schema import closed_schema
from .anthropic_thinking import Block, PrefixDigest, without_cache_control
from .dialect import NO_TEMPERATURE, Dialect, is_jwt

Aliases = dict[str, Mapping[str, str]]
"""The aliases of each tool's parameters."""

# Every gateway knows this version. The later one only removes parameters.
_VERSION = "2023-06-01"
_DEFAULT_CAP = 16_384  # the API has no default
_DEEP_THINKING_CAP = 64_000  # thinking counts towards the cap
_CACHED = {"cache_control": {"type": "ephemeral"}}
_OPTIONAL_FIELDS = {
    # The instructions state the schema too, so a reply can fit it without this.
    "output_config": re.compile(
        r"output.(config|format)|structured output|grammar|schema is too|schemas contain", re.I
    ),
    "temperature": NO_TEMPERATURE,
}
_CAP_EXCEEDED = re.compile(r"max_tokens: \d+ > (\d+)")


class AnthropicMessages(Dialect):
    path = "/messages"
    reader = AnthropicReader
    optional_fields = _OPTIONAL_FIELDS

    def paths(self, root: str) -> tuple[str, str]:
        # Gateways publish the URL for Anthropic's SDK, which adds the version.
        return super().paths(root if root.endswith(("/v1", self.path)) else f"{root}/v1")

    def headers(self, key: str) -> dict[str, str]:
        headers = {"anthropic-version": _VERSION}
        if not key or (self._endpoint.provider.cloud == "azure" and is_jwt(key)):
            return headers | super().headers(key)
        headers["x-api-key"] = key
        # A gateway may read either key header, so it gets both.
        return headers if self._first_party else headers | super().headers(key)

    @property
    def _first_party(self) -> bool:
        return self._endpoint.provider.api == "messages"

    def body(self, request: Request) -> dict[str, Any]:
        endpoint = self._endpoint
        history = normalised(request.messages, endpoint.name)
        usual = _DEEP_THINKING_CAP if endpoint.effort in ("xhigh", "max") else _DEFAULT_CAP
        cap = request.max_tokens or endpoint.max_tokens or min(usual, endpoint.window // 4)
        body: dict[str, Any] = {"model": endpoint.remote_name, "max_tokens": cap, "stream": True}
        if request.instructions.strip():
            body["system"] = [_text(request.instructions) | _CACHED]
        aliases: Aliases = {}
        if request.tools:
            body["tools"] = []
            for tool in request.tools:
                parameters, aliases[portable_name(tool.name)] = aliased_parameters(tool)
                body["tools"].append(_tool(tool, parameters))
        elif retired := _tools_called(history):  # the API refuses earlier calls unless tools are defined
            body |= {"tools": retired, "tool_choice": {"type": "none"}}
        body["messages"] = self._turns(history, PrefixDigest(body), aliases)
        schema = None if request.output_schema is None else closed_schema(request.output_schema)
        if schema:
            body["output_config"] = {"format": {"type": "json_schema", "schema": schema}}
        if endpoint.temperature is not None:
            body["temperature"] = endpoint.temperature
        return body

    def effort_fields(self, effort: Effort) -> dict[str, Any]:
        if effort == "none":
            return {"thinking": {"type": "disabled"}}
        return {"thinking": {"type": "adaptive"}, "output_config": {"effort": effort}}

    def amend(self, body: dict[str, Any], error_text: str) -> dict[str, Any] | None:
        cap = _CAP_EXCEEDED.search(error_text)
        if cap and self._endpoint.max_tokens is None and int(cap[1]) < body["max_tokens"]:
            return body | {"max_tokens": int(cap[1])}
        if "cache_control" in error_text and _without_caching(body) != body:
            return _without_caching(body)
        return super().amend(body, error_text)

    def _turns(
        self, history: Sequence[Message], prefix: PrefixDigest, aliases: Aliases
    ) -> list[dict[str, Any]]:
        # Other vendors' models on this API bind no thinking to its history, and some require all of it back.
        binds = self._first_party or "claude" in self._endpoint.remote_name.lower()
        turns: list[dict[str, Any]] = []
        for message in history:
            if isinstance(message, Reply):
                bound_to = message.provider_data.get("prefix")
                stale = binds and bound_to is not None and bound_to != prefix.digest()
                role, blocks = "assistant", _assistant_blocks(message, stale, aliases)
            else:
                role, blocks = "user", _user_blocks(message)
            prefix.add(role, blocks)
            if turns and turns[-1]["role"] == role:
                turns[-1]["content"] += blocks
            else:
                turns.append({"role": role, "content": blocks})
        # The last breakpoint writes the cache. The one before hits the previous request's, however far back.
        for turn in [turn for turn in turns if turn["role"] == "user"][-2:]:
            turn["content"][-1] = turn["content"][-1] | _CACHED
        return turns


def _user_blocks(message: UserMessage | ToolResult) -> list[Block]:
    files = parts_of(message.attachments, "text", _file_block)
    if isinstance(message, UserMessage):
        return [*files, _text(message.text)]  # Claude does best with a question that follows its images
    content = [_text(message.text), *files] if files else message.text
    block: Block = {"type": "tool_result", "tool_use_id": message.call.id, "content": content}
    return [block | {"is_error": True} if message.failed else block]


def _file_block(file: Attachment) -> Block:
    source = {"type": "base64", "media_type": file.media_type, "data": file.base64}
    return {"type": "document" if file.media_type == PDF else "image", "source": source}


def _assistant_blocks(reply: Reply, stale: bool, aliases: Aliases) -> list[Block]:
    """Returns the blocks as the model wrote them, or rebuilds them if the turn or its history was edited."""
    written: list[Block] = reply.provider_data.get("content", [])
    text = "".join(block["text"] for block in written if block["type"] == "text")
    call_count = sum(block["type"] == "tool_use" for block in written)
    if stale or text != reply.text or call_count != len(reply.calls):
        written = [_text(reply.text), *({"type": "tool_use"} for _ in reply.calls)]
    calls = iter(reply.calls)
    blocks = [
        _call(next(calls), aliases) if block["type"] == "tool_use" else block
        for block in written
        if block["type"] != "text" or block["text"].strip()
    ]
    while blocks[-1]["type"] not in ("text", "tool_use"):  # a turn may not end in thinking
        blocks.pop()
    return blocks


def _text(text: str) -> Block:
    return {"type": "text", "text": text}


def _call(call: ToolCall, aliases: Aliases) -> Block:
    arguments = renamed(call.arguments, aliases.get(call.name, {}))
    return {"type": "tool_use", "id": call.id, "name": call.name, "input": arguments}


def _tool(tool: ToolSpec, parameters: dict[str, Any]) -> dict[str, Any]:
    described = {"description": tool.description} if tool.description else {}
    return {"name": portable_name(tool.name), **described, "input_schema": parameters}


def _tools_called(history: Sequence[Message]) -> list[dict[str, Any]]:
    names = {message.call.name for message in history if isinstance(message, ToolResult)}
    return [
        {"name": name, "description": "No longer available.", "input_schema": tool_parameters({})}
        for name in sorted(names)
    ]


def _without_caching(body: dict[str, Any]) -> dict[str, Any]:
    turns = [turn | {"content": without_cache_control(turn["content"])} for turn in body["messages"]]
    body = body | {"messages": turns}
    return body | {"system": without_cache_control(body["system"])} if "system" in body else body
