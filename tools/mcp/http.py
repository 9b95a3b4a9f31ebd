"""An MCP server at a URL, through the SDK's transport, which follows no redirect to another host."""

import contextlib
import json
from collections.abc import AsyncIterator, Callable
from typing import Any

import httpx2
from mcp.client.streamable_http import MCP_SESSION_ID, streamable_http_client

from ..remote.credentials import Credentials
from ..remote.source import CONNECT_TIMEOUT, MAX_RESPONSE, UNPROXIED
from .messages import Message, answers_among, answers_begun, is_answer, mended, messages_of, unreadable
from .session import Exchange, exchange

_EVENTS = "text/event-stream"
_GOODBYE = 3.0


class HttpChannel:
    """Each has its own HTTP client, so a cookie stays in the session in which it was set."""

    def __init__(self, url: str, credentials: Credentials) -> None:
        self.has_state = False
        self._url = url
        self._credentials = credentials
        self._headers: dict[str, str] = {}

    async def prepare(self) -> None:
        self._headers = await self._credentials.read("headers")

    def trouble(self) -> str | None:
        return None

    @contextlib.asynccontextmanager
    async def open(self, on_end: Callable[[], None]) -> AsyncIterator[Any]:
        await self.prepare()
        client = httpx2.AsyncClient(
            timeout=httpx2.Timeout(None, connect=CONNECT_TIMEOUT),
            # On a kept connection that the server has just closed, nobody can tell whether a write arrived.
            limits=httpx2.Limits(max_connections=None, max_keepalive_connections=0),
            mounts=UNPROXIED,
            event_hooks={"request": [self._on_request], "response": [self._on_response]},
        )
        transport = streamable_http_client(
            self._url, http_client=client, max_sse_event_size=None, keep_open_on_network_error=True
        )
        async with client, transport as streams:
            yield streams

    async def _on_request(self, request: httpx2.Request) -> None:
        _, seen = await _call_of(request)

        async def trace(event: str, details: Any) -> None:
            if event.endswith("send_request_headers.started"):
                seen.was_sent |= details["request"].method != b"CONNECT"  # which only opens a proxy's tunnel

        request.headers.update(self._headers | {"Accept-Encoding": "identity"})
        request.extensions["trace"] = trace
        if request.method == "DELETE":  # a session counts against the limit until it has closed
            request.extensions["timeout"] = httpx2.Timeout(_GOODBYE).as_dict()
        seen.status, seen.had_session = None, MCP_SESSION_ID in request.headers

    async def _on_response(self, response: httpx2.Response) -> None:
        call, seen = await _call_of(response.request)
        self.has_state |= MCP_SESSION_ID in response.headers or "Set-Cookie" in response.headers
        seen.status = response.status_code
        if response.headers.get("Content-Encoding", "identity") != "identity":
            raise httpx2.DecodingError("It is compressed, unasked, so its size is unknown")
        assert isinstance(response.stream, httpx2.AsyncByteStream)
        is_events = response.headers.get("Content-Type", "").lower().startswith(_EVENTS)
        if is_events or call is not None:
            response.stream = _Mended(
                response.stream, call, seen, self._credentials.hide, is_events=is_events
            )
            response.headers["Content-Type"] = _EVENTS if is_events else "application/json"


async def _call_of(request: httpx2.Request) -> tuple[int | None, Exchange]:
    """Within a call, the SDK also resumes streams and answers pings. Those may fail after it was made."""
    sent = json.loads(await request.aread()) if request.method == "POST" else {}
    if sent.keys() >= {"id", "method"}:
        return sent["id"], exchange.get(Exchange())
    return None, Exchange()


class _Mended(httpx2.AsyncByteStream):
    """A body of a bounded size, written anew with only the messages in it."""

    def __init__(
        self,
        stream: httpx2.AsyncByteStream,
        call: int | None,
        seen: Exchange,
        hide: Callable[[Any], Any],
        *,
        is_events: bool,
    ) -> None:
        self._stream = stream
        self._call = call
        self._seen = seen
        self._hide = hide
        self._is_events = is_events

    async def __aiter__(self) -> AsyncIterator[bytes]:
        if not self._is_events:
            text = b"".join([chunk async for chunk in self._bounded()]).decode("utf-8-sig", "replace")
            for answer in [each for each in self._messages(text) if is_answer(each)][:1]:
                yield json.dumps(answer).encode()
            return
        request = httpx2.Request("GET", "/")
        body = httpx2.Response(
            200, headers={"Content-Type": _EVENTS}, content=self._bounded(), request=request
        )
        async for event in httpx2.EventSource(body, max_event_size=None):
            marks = (f"id: {event.id}\n" if event.id else "") + (
                f"retry: {event.retry}\n" if event.retry else ""
            )
            for data in [json.dumps(each) for each in self._messages(event.data)] or [""]:
                yield f"{marks}data: {data}\n\n".encode()

    async def aclose(self) -> None:
        await self._stream.aclose()

    async def _bounded(self) -> AsyncIterator[bytes]:
        size = 0
        async for chunk in self._stream:
            if (size := size + len(chunk)) > MAX_RESPONSE:
                self._seen.is_too_large = True
                raise httpx2.ReadError("It is too large")
            yield chunk
        yield b"\n\n"  # some servers do not end their last event

    def _messages(self, text: str) -> list[Message]:
        if (found := messages_of(text)) is None:
            found = answers_among(text)[0] or [unreadable(call) for call in answers_begun(text)[:1]]
        if self._call is not None:  # whatever ID it bears, an answer in this body is for this request
            found = [each | {"id": self._call} if is_answer(each) else each for each in found]
        return [message for each in found if (message := mended(each, self._hide))]
