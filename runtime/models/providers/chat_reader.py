"""Reads a reply of the Chat Completions API, streamed or whole."""

from typing import Any

from ...schema.messages import Reply, Request, Tokens, ToolCall
from ..endpoint import Endpoint
from ..history import true_names
from ..wire_json import decode, mend
from .call_fragments import CallFragments, read_calls, whole_calls
from .dialect import (
    DeclinedReply,
    IncompleteReply,
    ReportedError,
    Stage,
    cache_counts,
    check_stop_reason,
    token_count,
)

_OUT_OF_ROOM = {"length", "max_tokens", "model_length"}
_GAVE_UP = {"error", "abort", "network_error", "insufficient_system_resource"}
_REASONING_FIELDS = ("reasoning_content", "reasoning")


class ChatReader:
    def __init__(self, endpoint: Endpoint, request: Request) -> None:
        self.stage = Stage.WRITING
        self._endpoint = endpoint
        self._request = request
        self._text: list[str] = []
        self._refusal: list[str] = []
        self._fragments = CallFragments()
        self._reasoning: dict[str, list[str]] = {}
        self._reasoning_details: list[dict[str, Any]] = []
        self._extra_content: Any = None
        self._usage: dict[str, Any] = {}
        self._finish_reason = ""
        self._reasons: list[str | None] = []  # a later chunk may say `stop` again

    def read_event(self, event: str, data: str) -> str | None:
        data = data.strip()
        if event == "error":
            raise ReportedError(data)
        if self.stage is Stage.CLOSED:
            return None
        if data == "[DONE]":
            self.stage = Stage.CLOSED
            return ""
        if not data.startswith(("{", "[")):
            return None
        return self._read(decode(data), whole=False)

    def read_document(self, data: str) -> str:
        if not data.strip():
            raise IncompleteReply("the body was empty")
        document = decode(data)
        text = self._read(document, whole=True)
        if not document.get("choices"):
            raise ValueError("it has no choices")
        self.stage = Stage.CLOSED
        return text or ""

    def reply(self) -> Reply:
        if self.stage is Stage.WRITING:
            raise IncompleteReply("the stream ended without a finish reason")
        if self._refusal:
            raise DeclinedReply("".join(self._refusal))
        for reason in self._reasons:
            check_stop_reason(reason)
        if not (self._finish_reason or self._text or self._fragments.drafts):
            raise IncompleteReply("the reply held nothing")
        calls, cut_short = whole_calls(self._calls, out_of_room=self._ran_out_of_room())
        return Reply(
            model=self._endpoint.name,
            text=mend("".join(self._text)),
            calls=calls,
            tokens=self._tokens(),
            cut_short=cut_short,
            provider_data=self._provider_data(),
        )

    def _read(self, chunk: Any, *, whole: bool) -> str | None:
        if isinstance(chunk, list) or chunk.get("error") or chunk.get("object") == "error":
            raise ReportedError(chunk)
        if usage := chunk.get("usage"):
            self._usage = usage  # some servers repeat a running total, so it is never summed
        if not (choices := chunk.get("choices")):
            return None
        choice = choices[0]
        if choice.get("error"):
            raise ReportedError(choice)
        # Where a server sends both, `message` repeats what the deltas have already said.
        delta = choice.get("message") if whole else choice.get("delta")
        text = self._read_delta(delta, whole=whole) if delta else None
        if reason := choice.get("finish_reason"):
            self._reasons += [reason, choice.get("native_finish_reason")]  # OpenRouter's
            reason = reason.lower()
            if reason in _GAVE_UP:
                raise IncompleteReply(f"the server gave up with the finish reason {reason}")
            if self._finish_reason not in _OUT_OF_ROOM:
                self._finish_reason = reason
            self.stage = Stage.FINISHED
            return text or ""
        return text

    def _read_delta(self, delta: dict[str, Any], *, whole: bool) -> str | None:
        text = None
        for field, value in delta.items():
            if not value or field == "role":
                continue
            text = text or ""
            if field == "content":
                text = value if isinstance(value, str) else _text_of_parts(value)
                self._text.append(text)
            elif field == "tool_calls":
                self._fragments.add(value, whole=whole)
            elif field in _REASONING_FIELDS and isinstance(value, str):
                self._reasoning.setdefault(field, []).append(value)
            elif field == "reasoning_details":
                self._add_reasoning_details(value)
            elif field == "extra_content":
                self._extra_content = value
            elif field == "refusal":
                self._refusal.append(value)
        return text

    def _add_reasoning_details(self, details: list[dict[str, Any]]) -> None:
        """A block streams in pieces, but its signature holds only for the whole."""
        for detail in details:
            last = self._reasoning_details[-1] if self._reasoning_details else {}
            field = {"reasoning.text": "text", "reasoning.summary": "summary"}.get(detail.get("type", ""))
            if field and all(last.get(key) == detail.get(key) for key in ("type", "index")):
                joined = (last.get(field) or "") + (detail.get(field) or "")
                last.update({key: value for key, value in detail.items() if value}, **{field: joined})
            else:
                self._reasoning_details.append(detail)

    def _ran_out_of_room(self) -> bool:
        if self._finish_reason in _OUT_OF_ROOM:
            return True
        # vLLM labels a cut-off call `tool_calls`, and may give it arguments that look whole.
        cap = self._request.max_tokens or self._endpoint.max_tokens
        at_cap = cap is not None and self._usage.get("completion_tokens") == cap
        return at_cap and bool(self._fragments.drafts or not self._finish_reason)

    def _calls(self) -> list[ToolCall]:
        drafts = [draft for draft in self._fragments.drafts if draft.name or draft.pieces]
        names = true_names(self._request) if drafts else {}
        # An encrypted reasoning block names the call that it signs, so that call keeps the provider's ID.
        signed = {detail.get("id") for detail in self._reasoning_details}
        calls = []
        for draft in drafts:
            echo: dict[str, Any] = {"id": draft.id} if draft.id and draft.id in signed else {}
            signed.discard(draft.id)
            if draft.extra_content:
                echo["extra_content"] = draft.extra_content
            calls += read_calls(names.get(draft.name, draft.name), draft.pieces, echo)
        return calls

    def _tokens(self) -> Tokens:
        prompt, completion, total = (
            token_count(self._usage, field)
            for field in ("prompt_tokens", "completion_tokens", "total_tokens")
        )
        cached = cache_counts(self._usage.get("prompt_tokens_details"))
        # Gemini counts reasoning in the total only.
        return Tokens(input=prompt, output=max(completion, total - prompt), **cached)

    def _provider_data(self) -> dict[str, Any]:
        data: dict[str, Any] = {field: "".join(pieces) for field, pieces in self._reasoning.items()}
        if self._reasoning_details:
            data["reasoning_details"] = self._reasoning_details
        if self._extra_content:
            data["extra_content"] = self._extra_content
        return mend(data)


def _text_of_parts(parts: list[dict[str, Any]]) -> str:
    return "".join(part["text"] for part in parts if part.get("type") == "text")
