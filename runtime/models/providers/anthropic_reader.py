"""Reads a reply of the Anthropic Messages API, streamed or whole."""

from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any

from ...schema.messages import Reply, Request, Tokens, ToolCall
from ..endpoint import Endpoint
from ..history import true_names
from ..wire_json import as_text, decode, mend
from .anthropic_thinking import Block, Prefix
from .call_fragments import read_calls, whole_calls
from .dialect import DeclinedReply, IncompleteReply, ReportedError, Stage, check_stop_reason, token_count

_OUT_OF_ROOM = {"max_tokens", "model_context_window_exceeded", "pause_turn", "length"}
_GAVE_UP = {"schema_enforcement_failed", "error"}
_THINKING = ("thinking", "redacted_thinking")
# A delta's type: the kind of block that it belongs to, and the field that it extends.
_DELTAS = {
    "text_delta": ("text", "text"),
    "input_json_delta": ("tool_use", "partial_json"),
    "thinking_delta": ("thinking", "thinking"),
    "signature_delta": ("thinking", "signature"),
}
_INPUT_COUNTS = ("input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens")


@dataclass(slots=True)
class _Streamed:
    start: Block
    pieces: defaultdict[str, list[str]] = field(default_factory=lambda: defaultdict(list))
    closed: bool = False

    @property
    def kind(self) -> str:
        return self.start.get("type", "")

    def joined(self, name: str) -> str:
        return (self.start.get(name) or "") + "".join(self.pieces[name])


class AnthropicReader:
    def __init__(self, endpoint: Endpoint, request: Request, body: dict[str, Any]) -> None:
        self.stage = Stage.WRITING
        self._endpoint = endpoint
        self._request = request
        self._body = body
        self._blocks: list[_Streamed] = []
        self._by_index: dict[Any, _Streamed] = {}
        self._usage: dict[str, int] = {}
        self._stop_reason = ""
        self._explanation = ""

    def read_event(self, event: str, data: str) -> str | None:
        data = data.strip()
        if event == "error":
            raise ReportedError(data)
        if self.stage is Stage.CLOSED or not data.startswith(("{", "[")) or data == "[DONE]":
            return None
        payload = _unless_error(decode(data))
        match payload.get("type") or event:
            case "message_start":
                if self._blocks:
                    raise IncompleteReply("the stream started again")
                self._read_message(payload["message"])
            case "content_block_start":
                return self._open(payload.get("index"), payload["content_block"]).joined("text")
            case "content_block_delta":
                return self._extend(payload.get("index"), payload["delta"])
            case "content_block_stop" if payload.get("index") in self._by_index:
                self._by_index[payload.get("index")].closed = True
            case "message_delta":
                self._read_message((payload.get("delta") or {}) | {"usage": payload.get("usage")})
                if self._stop_reason:
                    self.stage = Stage.FINISHED
                    return ""
            case "message_stop":
                self.stage = Stage.CLOSED
                return ""
        return None

    def read_document(self, data: str) -> str:
        if not data.strip():
            raise IncompleteReply("the body was empty")
        document = _unless_error(decode(data))
        if not isinstance(document.get("content"), list):
            raise ValueError("it has no content")
        self._read_message(document)
        self.stage = Stage.CLOSED
        return ""

    def reply(self) -> Reply:
        if self.stage is Stage.WRITING:
            raise IncompleteReply("the stream ended without a stop reason")
        if self._stop_reason == "refusal":
            raise DeclinedReply(self._explanation or "its safety classifier stopped the reply")
        check_stop_reason(self._stop_reason)
        if not (self._stop_reason or self._blocks):
            raise IncompleteReply("the reply held nothing")
        calls, cut_short = whole_calls(self._calls, out_of_room=self._ran_out_of_room())
        return Reply(
            model=self._endpoint.name,
            text=mend("".join(block.joined("text") for block in self._of("text"))),
            calls=calls,
            tokens=Tokens(
                input=sum(self._usage.get(name, 0) for name in _INPUT_COUNTS),  # it counts cached ones apart
                output=self._usage.get("output_tokens", 0),
                cache_read=self._usage.get("cache_read_input_tokens", 0),
                cache_written=self._usage.get("cache_creation_input_tokens", 0),
            ),
            cut_short=cut_short,
            provider_data={} if cut_short else self._echo(),
        )

    def _read_message(self, message: dict[str, Any]) -> None:
        for index, block in enumerate(message.get("content") or []):
            self._open(index, block).closed = True
        usage = message.get("usage") or {}
        # Counts are running totals. Gateways send zero for those that they do not repeat.
        self._usage |= {name: count for name in usage if (count := token_count(usage, name))}
        reason = message.get("stop_reason")
        if reason in _GAVE_UP:
            raise IncompleteReply(f"the server gave up with the stop reason {reason}")
        if reason and self._stop_reason not in _OUT_OF_ROOM:
            self._stop_reason = reason
            self._explanation = (message.get("stop_details") or {}).get("explanation") or ""

    def _open(self, index: Any, start: Block) -> _Streamed:
        """Always a new block, since gateways reuse an index or leave it out."""
        block = self._by_index[index] = _Streamed(start)
        self._blocks.append(block)
        return block

    def _extend(self, index: Any, delta: dict[str, Any]) -> str | None:
        kind, name = _DELTAS.get(delta.get("type", ""), ("", ""))
        if not (piece := delta.get(name)):
            return None
        block = self._by_index.get(index)
        if block and kind == "tool_use" and block.kind.endswith("_tool_use"):
            return ""  # a tool that the server runs itself
        if block is None or block.kind != kind:
            if kind != "tool_use":
                block = self._open(index, {"type": kind})
            elif calls := self._of(kind):
                block = calls[-1]
            else:
                raise ValueError("it has arguments that belong to no call")
        block.pieces[name].append(piece if isinstance(piece, str) else as_text(piece))
        return piece if kind == "text" else ""

    def _of(self, *kinds: str) -> list[_Streamed]:
        return [block for block in self._blocks if block.kind in kinds]

    def _ran_out_of_room(self) -> bool:
        if self._stop_reason in _OUT_OF_ROOM:
            return True
        if not self._stop_reason and not all(block.closed for block in self._of("tool_use")):
            return True
        # A gateway may label a cut-off call `tool_use`, and give it arguments that look whole.
        at_cap = self._usage.get("output_tokens") == self._body["max_tokens"]
        return at_cap and bool(self._of("tool_use") or not self._stop_reason)

    def _calls(self) -> list[ToolCall]:
        wanted = self._of("tool_use")
        names = true_names(self._request) if wanted else {}
        signed = bool(self._of(*_THINKING))
        calls = []
        for block in wanted:
            name, given = block.start.get("name") or "", block.start.get("input")
            pieces = block.pieces["partial_json"] or [given if isinstance(given, str) else as_text(given)]
            echo = {"id": block.start["id"]} if signed and block.start.get("id") else {}
            calls += read_calls(names.get(name, name), pieces, echo)
        return calls

    def _echo(self) -> dict[str, Any]:
        """The thinking, its place among the other blocks, and what it is bound to."""
        if not self._of(*_THINKING):
            return {}
        content: list[Block] = []
        for block in self._of(*_THINKING, "text", "tool_use"):
            names = {"thinking": ("thinking", "signature"), "text": ("text",)}.get(block.kind, ())
            whole = {"type": block.kind} | {name: block.joined(name) for name in names}
            content.append(block.start | whole if block.kind in _THINKING else whole)
        return {"content": mend(content), "prefix": Prefix(self._body).digest()}


def _unless_error(payload: Any) -> dict[str, Any]:
    if (
        isinstance(payload, list)
        or payload.get("error")
        or "error" in (payload.get("type"), payload.get("object"))
    ):
        raise ReportedError(payload)
    return payload
