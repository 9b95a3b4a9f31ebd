"""Reads a reply of the OpenAI Responses API, streamed or whole."""

from dataclasses import dataclass, field
from typing import Any

from ...schema.messages import Reply, Request, Tokens, ToolCall
from ..endpoint import Endpoint
from ..history import true_names
from ..wire_json import as_text, decode, mend
from .call_fragments import read_calls, whole_calls
from .dialect import (
    DeclinedReply,
    IncompleteReply,
    ReportedError,
    Stage,
    cache_counts,
    check_stop_reason,
    token_count,
)

Item = dict[str, Any]

_ENDINGS = {"response.completed", "response.incomplete", "response.failed", "response.cancelled"}
_KEEP_ALIVES = {"response.created", "response.queued", "response.in_progress"}


@dataclass(slots=True)
class _Streamed:
    item: Item
    pieces: list[str] = field(default_factory=list)
    done: Item | None = None

    def whole(self) -> Item:
        """The item as the server closed it, with the deltas for whatever it left out."""
        item = self.item
        if item.get("type") == "function_call" and self.pieces and not (self.done and item.get("arguments")):
            return item | {"pieces": self.pieces}
        if item.get("type") == "message" and self.pieces and not (self.done and text_of([item])):
            return item | {"content": [{"type": "output_text", "text": "".join(self.pieces)}]}
        return item


class ResponsesReader:
    def __init__(self, endpoint: Endpoint, request: Request) -> None:
        self.stage = Stage.WRITING
        self._endpoint = endpoint
        self._request = request
        self._streamed: list[_Streamed] = []
        self._by_handle: dict[Any, _Streamed] = {}
        self._response: dict[str, Any] = {}

    def read_event(self, event: str, data: str) -> str | None:
        data = data.strip()
        if event == "error":
            raise ReportedError(data)
        if self.stage is Stage.CLOSED or not data.startswith(("{", "[")) or data == "[DONE]":
            return None
        payload = decode(data)
        if isinstance(payload, list) or payload.get("error") or payload.get("type") == "error":
            raise ReportedError(payload)
        kind = payload.get("type") or event
        if kind in _ENDINGS:
            self._end({"status": kind.removeprefix("response.")} | _present(payload.get("response") or {}))
            return ""
        if kind in _KEEP_ALIVES or not kind.startswith("response."):
            return None
        return self._read(kind.removeprefix("response."), payload)

    def read_document(self, data: str) -> str:
        if not data.strip():
            raise IncompleteReply("the body was empty")
        document = decode(data)
        if isinstance(document, list) or "error" in (document.get("object"), document.get("type")):
            raise ReportedError(document)
        self._end(document)
        if not isinstance(document.get("output"), list):
            raise ValueError("it has no output")
        return ""

    def reply(self) -> Reply:
        if self.stage is Stage.WRITING:
            raise IncompleteReply("the stream ended before the response did")
        items = self._items()
        reason = (self._response.get("incomplete_details") or {}).get("reason")
        refusal = "".join(part.get("refusal") or "" for part in _parts(items))
        if refusal:
            raise DeclinedReply(refusal)
        check_stop_reason(reason)
        calls, cut_short = whole_calls(lambda: self._calls(items), out_of_room=self._ran_out_of_room(items))
        usage = self._response.get("usage") or {}
        sent, written = token_count(usage, "input_tokens"), token_count(usage, "output_tokens")
        return Reply(
            model=self._endpoint.name,
            text=mend(text_of(self._answer(items))),
            calls=calls,
            tokens=Tokens(
                input=sent,
                output=max(written, token_count(usage, "total_tokens") - sent),
                **cache_counts(usage.get("input_tokens_details")),
            ),
            cut_short=cut_short,
            provider_data={} if cut_short else mend(_echo(items)),
        )

    def _read(self, kind: str, payload: dict[str, Any]) -> str | None:
        if kind == "output_item.added":
            self._open(payload, payload["item"])
        elif kind == "output_item.done":
            streamed = self._find(payload, payload["item"].get("type"))
            if streamed.done not in (None, payload["item"]):  # another item, under a used index
                streamed = self._open(payload, {})
            streamed.done = payload["item"]
            streamed.item = streamed.item | {name: value for name, value in payload["item"].items() if value}
        elif kind == "function_call_arguments.done" and payload.get("arguments"):
            self._find(payload, "function_call").pieces = [_as_string(payload["arguments"])]
        elif kind.endswith(".delta") and not payload.get("delta"):
            return None
        elif kind == "function_call_arguments.delta":
            self._find(payload, "function_call").pieces.append(_as_string(payload["delta"]))
        elif kind == "output_text.delta":
            self._find(payload, "message").pieces.append(payload["delta"])
            return payload["delta"]
        elif kind == "refusal.done":
            raise DeclinedReply(payload.get("refusal") or "no reason given")
        return ""

    def _open(self, payload: dict[str, Any], item: Item) -> _Streamed:
        streamed = _Streamed(item)
        self._streamed.append(streamed)
        self._by_handle.update(dict.fromkeys(_handles(payload), streamed))
        return streamed

    def _find(self, payload: dict[str, Any], kind: str) -> _Streamed:
        """Gateways leave out or reuse the ID or the index, and some never announce an item."""
        handles = _handles(payload)
        candidates = [self._by_handle.get(handle) for handle in handles] if handles else self._streamed[-1:]
        found = (each for each in candidates if each and each.item.get("type") == kind)
        return next(found, None) or self._open(payload, {"type": kind})

    def _end(self, response: dict[str, Any]) -> None:
        if response.get("error"):
            raise ReportedError(response)
        if response.get("status") in ("failed", "cancelled", "queued", "in_progress"):
            raise IncompleteReply(f"the server left the response {response['status']}")
        self._response, self.stage = response, Stage.CLOSED

    def _items(self) -> list[Item]:
        """The last event should repeat every item, but some servers leave it empty or short."""
        final = self._response.get("output") or []
        streamed = [each.whole() for each in self._streamed]
        if _substance(streamed) > _substance(final):
            return streamed
        closed = {each.item.get("id"): each.done for each in self._streamed if each.done}
        return [
            closed.get(item["id"]) or item if item.get("type") == "reasoning" and item.get("id") else item
            for item in final
        ]

    def _answer(self, items: list[Item]) -> list[Item]:
        """Commentary before a structured answer would spoil its JSON."""
        final = [item for item in items if item.get("phase") == "final_answer"]
        return final if final and self._request.output_schema is not None else items

    def _ran_out_of_room(self, items: list[Item]) -> bool:
        calls = [item for item in items if item.get("type") == "function_call"]
        if "incomplete" in (self._response.get("status"), *(call.get("status") for call in calls)):
            return True
        if any(call.get("status") == "in_progress" and not _has_arguments(call) for call in calls):
            return True
        # vLLM calls a cut-off response completed, and may give its call arguments that look whole.
        written = token_count(self._response.get("usage") or {}, "output_tokens")
        return bool(calls) and written == (self._request.max_tokens or self._endpoint.max_tokens)

    def _calls(self, items: list[Item]) -> list[ToolCall]:
        wanted = [item for item in items if item.get("type") == "function_call"]
        names = true_names(self._request) if wanted else {}
        signed = any(item.get("type") == "reasoning" for item in items)
        calls = []
        for item in wanted:
            name = item.get("name") or ""
            pieces = item.get("pieces") or [_as_string(item.get("arguments") or "")]
            echo = {"id": item["call_id"]} if signed and item.get("call_id") else {}
            calls += read_calls(names.get(name, name), pieces, echo)
        return calls


def text_of(items: list[Item]) -> str:
    return "".join(
        part.get("text") or "" for part in _parts(items) if part.get("type") in ("output_text", "text")
    )


def _parts(items: list[Item]) -> list[dict[str, Any]]:
    parts = []
    for item in items:
        if item.get("type") == "message":
            content = item.get("content") or []
            parts += [{"type": "output_text", "text": content}] if isinstance(content, str) else content
    return parts


def _substance(items: list[Item]) -> tuple[int, int, bool]:
    calls = [item for item in items if item.get("type") == "function_call"]
    return len(calls), sum(map(_has_arguments, calls)), bool(text_of(items))


def _has_arguments(call: Item) -> bool:
    return bool(call.get("arguments") or call.get("pieces"))


def _echo(items: list[Item]) -> dict[str, Any]:
    """What the next request needs beyond the text and the calls: reasoning, phases, and their order."""
    if not any(item.get("type") == "reasoning" or item.get("phase") for item in items):
        return {}
    kept = []
    for item in items:
        marks = {name: item[name] for name in ("type", "id", "phase") if item.get(name)}
        if item.get("type") == "reasoning":
            kept.append({"summary": []} | _present(item))
        elif item.get("type") == "function_call":
            kept.append(marks)
        elif item.get("type") == "message":
            content = [{"type": "output_text", "text": text_of([item]), "annotations": []}]
            kept.append(marks | {"role": "assistant", "status": "completed", "content": content})
    return {"output": kept}


def _handles(payload: dict[str, Any]) -> list[Any]:
    item_id = payload.get("item_id") or (payload.get("item") or {}).get("id")
    return [handle for handle in (payload.get("output_index"), item_id or None) if handle is not None]


def _present(fields: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value is not None}


def _as_string(arguments: Any) -> str:
    return arguments if isinstance(arguments, str) else as_text(arguments)
