"""Writes requests for the OpenAI Responses API. Each holds the whole history, as none is stored there."""

import re
from typing import Any

from ...schema.messages import PDF, Attachment, Message, Reply, Request, ToolCall, ToolResult, UserMessage
from ..endpoint import Effort
from ..history import normalised, parts_of, result_text
from ..wire_json import encode
from .dialect import NO_TEMPERATURE, Dialect, openai_function
from .responses_reader import Item, ResponsesReader, text_of

_OPTIONAL_FIELDS = {
    "include": re.compile(
        r"encrypted content is not supported|reasoning\.encrypted_content|\binclude['\"`:]", re.I
    ),
    # The instructions state the schema too, so a reply can fit it without this.
    "text": re.compile(r"text\.format|response.format|json.schema|grammar", re.IGNORECASE),
    "temperature": NO_TEMPERATURE,
}
_TAKES_BREAKPOINTS = re.compile(r"gpt-(5\.[6-9]|[6-9])")


class Responses(Dialect):
    path = "/responses"
    reader = ResponsesReader
    optional_fields = _OPTIONAL_FIELDS

    def body(self, request: Request) -> dict[str, Any]:
        endpoint = self._endpoint
        history = normalised(request.messages, endpoint.name)
        body: dict[str, Any] = {
            "model": endpoint.remote_name,
            "input": [item for message in history for item in _items(message)],
            "stream": True,
            "store": False,
            "include": ["reasoning.encrypted_content"],
        }
        if request.instructions.strip():
            self._add_instructions(body, request.instructions)
        if request.tools:
            functions = map(openai_function, request.tools)
            # `strict` is on by default, and would make every optional parameter required.
            body["tools"] = [{"type": "function", **function, "strict": False} for function in functions]
        if request.output_schema is not None:
            schema = self._output_schema(request.output_schema)
            text_format = {"type": "json_schema", "name": "output", "schema": schema, "strict": False}
            body["text"] = {"format": text_format}
        if cap := request.max_tokens or endpoint.max_tokens:
            body["max_output_tokens"] = cap
        if endpoint.temperature is not None:
            body["temperature"] = endpoint.temperature
        return body

    def effort_fields(self, effort: Effort) -> dict[str, Any]:
        return {"reasoning": {"effort": effort}}

    def amend(self, body: dict[str, Any], error_text: str) -> dict[str, Any] | None:
        first, *rest = body["input"]
        is_marked = first.get("role") == "developer" and isinstance(first["content"], list)
        if is_marked and "prompt_cache_breakpoint" in error_text:
            return body | {"input": [first | {"content": first["content"][0]["text"]}, *rest]}
        return super().amend(body, error_text)

    def _add_instructions(self, body: dict[str, Any], text: str) -> None:
        """From GPT-6.2, `instructions` follows the input and is never cached, so a message leads instead."""
        if _TAKES_BREAKPOINTS.search(self._endpoint.remote_name):
            # The automatic breakpoint is at the last message. This one lets other runs share the cache.
            part = {"type": "input_text", "text": text, "prompt_cache_breakpoint": {"mode": "explicit"}}
            body["input"].insert(0, {"role": "developer", "content": [part]})
        elif self._endpoint.provider.api == "responses":
            body["input"].insert(0, {"role": "developer", "content": text})
        else:  # the chat templates of other makers' models may lack the role
            body["instructions"] = text


def _items(message: Message) -> list[Item]:
    files = parts_of(message.attachments, "input_text", _file_part)
    if isinstance(message, UserMessage):
        return [{"role": "user", "content": [*files, _text_part(message.text)] if files else message.text}]
    if isinstance(message, ToolResult):
        output = [_text_part(result_text(message)), *files] if files else result_text(message)
        return [{"type": "function_call_output", "call_id": message.call.id, "output": output}]
    text_items = [{"role": "assistant", "content": message.text}] if message.text.strip() else []
    return _original_items(message) or text_items + [_call(call) for call in message.calls]


def _text_part(text: str) -> Item:
    return {"type": "input_text", "text": text}


def _file_part(file: Attachment) -> Item:
    if file.media_type == PDF:  # the API judges a file by its name's extension
        return {"type": "input_file", "filename": f"{file.id}.pdf", "file_data": file.data_url}
    return {"type": "input_image", "image_url": file.data_url, "detail": "auto"}


def _original_items(reply: Reply) -> list[Item] | None:
    """Returns the model's own items, or None if the turn was edited. Reasoning needs its following item."""
    written: list[Item] = reply.provider_data.get("output", [])
    call_count = sum(item["type"] == "function_call" for item in written)
    if call_count != len(reply.calls) or text_of(written) != reply.text:
        return None
    calls = iter(reply.calls)
    items: list[Item] = []
    for item in written:
        if item["type"] == "function_call":
            items.append(item | _call(next(calls)))
        elif item["type"] == "reasoning" or text_of([item]).strip():
            items.append(item)
        else:
            _drop_trailing_reasoning(items)
    _drop_trailing_reasoning(items)
    return items


def _drop_trailing_reasoning(items: list[Item]) -> None:
    while items and items[-1]["type"] == "reasoning":
        items.pop()


def _call(call: ToolCall) -> Item:
    arguments = encode(call.arguments).decode()
    return {"type": "function_call", "call_id": call.id, "name": call.name, "arguments": arguments}
