"""Writes requests for the Chat Completions API."""

import re
from itertools import pairwise
from typing import Any

from ...schema.messages import PDF, Attachment, Reply, Request, ToolCall, ToolResult, UserMessage
from ..endpoint import Effort
from ..history import Part, normalised, parts_of, result_text
from ..wire_json import encode
from .chat_reader import ChatReader
from .dialect import NO_TEMPERATURE, Dialect, openai_function
from .gemini_schema import gemini_schema

Turn = dict[str, Any]

_OPTIONAL_FIELDS = {
    "stream_options": re.compile("stream_options|include_usage"),
    # The instructions state the schema too, so a reply can fit it without this.
    "response_format": re.compile("response.format|json.schema|json.mode|grammar", re.IGNORECASE),
    "temperature": NO_TEMPERATURE,
}
_GEMINI_SCHEMA_ERROR = re.compile("function.?declaration", re.IGNORECASE)
_ECHOED = ("reasoning_content", "reasoning", "reasoning_details", "extra_content")
_FROM_TOOLS = "[These files are part of the tools' results above. They are not a message from the user.]"
_REMINDER = "[Go on from here with the earlier request:]"
_LONGEST_REMINDER = 1000  # characters
# Gemini documents this placeholder signature for calls that another model made.
_NO_SIGNATURE = {"google": {"thought_signature": "skip_thought_signature_validator"}}


class ChatCompletions(Dialect):
    path = "/chat/completions"
    reader = ChatReader
    optional_fields = _OPTIONAL_FIELDS

    def body(self, request: Request) -> dict[str, Any]:
        endpoint = self._endpoint
        body: dict[str, Any] = {
            "model": endpoint.remote_name,
            "messages": self._messages(request),
            "stream": True,
            "stream_options": {"include_usage": True},
        }
        if request.tools:
            body["tools"] = [{"type": "function", "function": openai_function(t)} for t in request.tools]
        if request.output_schema is not None and endpoint.provider.takes_schemas:
            # `strict` is left off, since under it OpenAI refuses any schema with an optional field.
            schema = {"name": "output", "schema": self._output_schema(request.output_schema)}
            body["response_format"] = {"type": "json_schema", "json_schema": schema}
        elif request.output_schema is not None:
            body["response_format"] = {"type": "json_object"}
        if cap := request.max_tokens or endpoint.max_tokens:
            body[endpoint.provider.output_cap_field] = cap
        if endpoint.temperature is not None:
            body["temperature"] = endpoint.temperature
        return body

    def effort_fields(self, effort: Effort) -> dict[str, Any]:
        return {"reasoning_effort": effort}

    def amend(self, body: dict[str, Any], error_text: str) -> dict[str, Any] | None:
        if "tools" in body and _GEMINI_SCHEMA_ERROR.search(error_text):
            tools = [_for_gemini(tool) for tool in body["tools"]]
            if tools != body["tools"]:
                return body | {"tools": tools}
        if amended := super().amend(body, error_text):
            return amended
        if "max_tokens" in body and "max_completion_tokens" in error_text:
            return {"max_completion_tokens" if key == "max_tokens" else key: body[key] for key in body}
        # Behind a gateway, only the error shows which provider's requirements apply.
        for phrase, fix in _HISTORY_FIXES.items():
            if phrase in error_text and fix(body["messages"]) != body["messages"]:
                return body | {"messages": fix(body["messages"])}
        return None

    def _messages(self, request: Request) -> list[Turn]:
        turns: list[Turn] = []
        if request.instructions.strip():
            turns.append({"role": "system", "content": request.instructions})
        files: list[Part] = []
        asked = ""
        for message, following in pairwise([*normalised(request.messages, self._endpoint.name), None]):
            assert message
            files += parts_of(message.attachments, "text", _file_part)
            if isinstance(message, UserMessage):
                content = [*files, *_as_parts(message.text)] if files else message.text
                _append(turns, {"role": "user", "content": content})
                files, asked = [], message.text
            elif isinstance(message, Reply):
                _append(turns, _assistant_turn(message))
            else:
                text = result_text(message)
                turns.append({"role": "tool", "tool_call_id": message.call.id, "content": text})
                # A tool message takes only text, and nothing may come between the results of one turn.
                if files and not isinstance(following, ToolResult):
                    turns.append(_files_turn(files, asked))
                    files = []
        required = self._endpoint.provider.required_field
        return _HISTORY_FIXES[required](turns) if required else turns


def _for_gemini(tool: dict[str, Any]) -> dict[str, Any]:
    function = tool["function"]
    return tool | {"function": function | {"parameters": gemini_schema(function["parameters"])}}


def _append(turns: list[Turn], turn: Turn) -> None:
    """Merges consecutive turns of one role, since the Mistral and Gemma templates require alternation."""
    if turns and turns[-1]["role"] == turn["role"]:
        contents = turns.pop()["content"], turn["content"]
        if any(isinstance(content, list) for content in contents):
            turn["content"] = [part for content in contents for part in _as_parts(content)]
        else:
            turn["content"] = "\n\n".join(filter(None, contents))
    turns.append(turn)


def _files_turn(files: list[Part], asked: str) -> Turn:
    """Ends with a short request again, since a small model answers only what the last user turn holds."""
    reminder = _as_parts(f"{_REMINDER}\n{asked}") if len(asked) <= _LONGEST_REMINDER else []
    return {"role": "user", "content": [*_as_parts(_FROM_TOOLS), *files, *reminder]}


def _as_parts(content: str | list[Part]) -> list[Part]:
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


def _file_part(file: Attachment) -> Part:
    if file.media_type == PDF:  # the API judges a file by its name's extension
        return {"type": "file", "file": {"filename": f"{file.id}.pdf", "file_data": file.data_url}}
    return {"type": "image_url", "image_url": {"url": file.data_url}}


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


def _with_reasoning(turns: list[Turn]) -> list[Turn]:
    """Adds the reasoning that DeepSeek requires. It is empty, since the model imitates any placeholder."""
    return [{"reasoning_content": ""} | turn if turn["role"] == "assistant" else turn for turn in turns]


def _with_signatures(turns: list[Turn]) -> list[Turn]:
    """Adds the signature that Gemini requires, which goes only on the first call of a turn."""
    signed = list(turns)
    for n, turn in enumerate(turns):
        if calls := turn.get("tool_calls"):
            signed[n] = turn | {"tool_calls": [{"extra_content": _NO_SIGNATURE} | calls[0], *calls[1:]]}
    return signed


def _with_filler_turns(turns: list[Turn]) -> list[Turn]:
    """Inserts an assistant turn between a tool result and a user turn, as Mistral requires."""
    filled: list[Turn] = []
    for turn in turns:
        if turn["role"] == "user" and filled and filled[-1]["role"] == "tool":
            filled.append({"role": "assistant", "content": "Noted."})
        filled.append(turn)
    return filled


# Each fix is keyed by the phrase in the server's error that calls for it.
_HISTORY_FIXES = {
    "reasoning_content": _with_reasoning,
    "thought_signature": _with_signatures,
    "role 'user' after role 'tool'": _with_filler_turns,
}
