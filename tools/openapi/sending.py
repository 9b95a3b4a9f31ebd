"""Sends one request, and tells a call that never left from one that got no answer."""

import asyncio
import functools
import re
import secrets
import ssl
from dataclasses import dataclass
from typing import Any

import httpx

from ..files import File
from ..remote.credentials import unlogged_urls
from ..remote.source import CONNECT_TIMEOUT, UNPROXIED, never_sent, too_large, unanswered
from .request import Part, Request, encoded, essence

_MOST_REDIRECTS = 5


@dataclass(frozen=True)
class Answer:
    status: int
    headers: httpx.Headers
    content: bytes
    charset: str | None


def prepare(method: str, base_url: str, request: Request, headers: dict[str, str]) -> httpx.Request:
    """It reads files, so it blocks. `headers` are the app's, and overrule the model's."""
    sent = httpx.Headers({"Accept": "application/json, */*;q=0.5", "User-Agent": "triga"} | request.headers)
    sent.update(headers | {"Accept-Encoding": "identity"})
    if request.cookies:
        sent["Cookie"] = "; ".join([*sent.get_list("Cookie"), *request.cookies])
    url = base_url + request.path + (f"?{encoded(request.query)}" if request.query else "")
    if request.parts:
        kind = re.sub(r";\s*boundary=[^;]*", "", request.media_type, flags=re.IGNORECASE)
        sent["Content-Type"] = f"{kind}; boundary={secrets.token_hex(16)}"
        parts = [(name, _as_upload(part)) for name, part in request.parts]
        return httpx.Request(method, url, headers=sent, files=parts)
    body = request.body
    if body is not None:
        is_open = "*" in essence(request.media_type)
        sent["Content-Type"] = getattr(body, "media_type", "text/plain") if is_open else request.media_type
    return httpx.Request(
        method, url, headers=sent, content=body.read_bytes() if isinstance(body, File) else body
    )


def _as_upload(part: Part) -> Any:
    if isinstance(file := part.content, File):
        return file.name, file.read_bytes(), part.media_type or file.media_type
    return None, part.content, part.media_type


class Sender:
    """For one call, on a connection of its own: on a kept one, nobody can tell whether a write arrived."""

    def __init__(self, source: object, limit: int) -> None:
        self.was_sent = False
        self._source = source
        self._limit = limit

    async def send(self, request: httpx.Request, query: dict[str, str]) -> Answer:
        """`query` is the app's. A redirect is followed only to the same origin, with the same method."""
        try:
            tls = await asyncio.to_thread(_trusted)
            with unlogged_urls():
                async with httpx.AsyncClient(verify=tls, mounts=UNPROXIED) as client:
                    return await self._follow(client, request, query)
        except (httpx.HTTPError, httpx.InvalidURL, OSError) as error:
            reason = f"{type(error).__name__}: {error}".rstrip(":. ")
            raise (unanswered if self.was_sent else never_sent)(self._source, reason) from None

    async def _follow(
        self, client: httpx.AsyncClient, request: httpx.Request, query: dict[str, str]
    ) -> Answer:
        redirects = 0
        while True:
            if query:
                request.url = request.url.copy_merge_params(query)
            timeout = httpx.Timeout(None, connect=CONNECT_TIMEOUT).as_dict()
            request.extensions = {"trace": self._trace, "timeout": timeout}
            response = await client.send(request, stream=True)
            try:
                onward = response.next_request
                if onward is None or redirects == _MOST_REDIRECTS or not _is_the_same_call(request, onward):
                    content = b"" if onward else await self._read(response)
                    return Answer(response.status_code, response.headers, content, response.charset_encoding)
            finally:
                await response.aclose()
            if cookies := request.headers.get("Cookie"):  # httpx drops them
                onward.headers["Cookie"] = cookies
            request, redirects = onward, redirects + 1

    async def _read(self, response: httpx.Response) -> bytes:
        # One round of gzip makes a chunk a thousand times larger at most. The others have no such bound.
        if response.headers.get("Content-Encoding", "identity").lower() not in ("identity", "gzip"):
            raise httpx.DecodingError("its answer is compressed in a way that was not asked for")
        content = bytearray()
        async for chunk in response.aiter_bytes():
            content += chunk
            if len(content) > self._limit:
                raise too_large(self._source, self._limit)
        return bytes(content)

    async def _trace(self, event: str, details: Any) -> None:
        if event.endswith("send_request_headers.started"):
            self.was_sent |= details["request"].method != b"CONNECT"  # which only opens a proxy's tunnel


def _is_the_same_call(first: httpx.Request, second: httpx.Request) -> bool:
    facts = [(each.method, each.url.scheme, each.url.userinfo, each.url.netloc) for each in (first, second)]
    return facts[0] == facts[1]


@functools.cache
def _trusted() -> ssl.SSLContext:
    return httpx.create_ssl_context()
