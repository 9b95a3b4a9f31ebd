"""Finds each request's response in a server's stdout, which may hold any other output too."""

import asyncio
import re
from collections.abc import AsyncIterator, Callable, Iterator

from mcp_types import INVALID_REQUEST, METHOD_NOT_FOUND

from ..remote.source import MAX_RESPONSE
from .messages import Message, find_responses, id_of, is_response, parse_error, parse_messages, partial_ids
from .session import Exchange

_BUFFER_SECONDS = 0.5
_BULK = 4096
_CHUNK = 256 * 1024
_KEPT_AT_EACH_END = 200


class Stdout:
    """Reads messages from stdout. A line that is a whole message is passed on at once.

    Other text is buffered briefly, then searched. It may be a malformed, multi-line or unterminated response,
    but it may also be a logged copy of a response that is about to come, and the real one must win.
    """

    def __init__(self, log_line: Callable[[str], None]) -> None:
        self.waiting: dict[int, Exchange] = {}
        """The requests that have been sent and not answered."""
        self._log_line = log_line
        self._line = bytearray()
        self._is_too_long = False
        self._buffer: list[str] = []
        self._buffer_size = 0
        self._candidates: set[int] = set()
        """The requests that were waiting when output arrived that may have been a response."""
        self._unmatched: list[Message] = []
        """The responses that have no request ID."""

    async def messages(self, stdout: asyncio.StreamReader) -> AsyncIterator[Message]:
        deadline: float | None = None
        while not stdout.at_eof():
            try:
                async with asyncio.timeout_at(deadline):
                    chunk = await stdout.read(_CHUNK)
            except TimeoutError:
                chunk = b""
            for message in self._feed(chunk) if chunk else self._search():
                yield message
            if not chunk or not (self._line or self._buffer):
                deadline = None
            elif deadline is None or len(chunk) >= _BULK:
                deadline = asyncio.get_running_loop().time() + _BUFFER_SECONDS
        self._add_to_buffer(_text(self._line))
        self._line.clear()
        for message in self._search():
            yield message

    def _feed(self, chunk: bytes) -> Iterator[Message]:
        for number, piece in enumerate(chunk.split(b"\n")):
            if number:
                yield from self._end_line()
            self._line += piece
            if self._is_too_long or len(self._line) > MAX_RESPONSE:
                self._is_too_long = True
                del self._line[_KEPT_AT_EACH_END:-_KEPT_AT_EACH_END]
        if self._buffer_size > MAX_RESPONSE:
            yield from self._search()

    def _end_line(self) -> Iterator[Message]:
        text, is_too_long = _text(self._line), self._is_too_long
        self._line, self._is_too_long = bytearray(), False
        messages = None if is_too_long else parse_messages(text)
        if is_too_long:
            self._log_line("It wrote a line of over 16 MiB")
            for request_id in partial_ids(text)[:1]:
                last = re.search(r'"id"\s*:\s*"?(\d{1,18})"?\s*\}\s*$', text)
                request_id = int(last[1]) if request_id is None and last else request_id
                if request_id in self.waiting:
                    self.waiting[request_id].is_too_large = True
                self._candidates |= self.waiting.keys()
                yield from self._route(parse_error(request_id))
        elif messages == [] and not self._buffer:
            self._log_line(text)
        elif messages:
            for message in messages:
                if is_response(message) and id_of(message) is None:
                    self._candidates |= self.waiting.keys()
                yield from self._route(message)
        elif text.strip():
            self._add_to_buffer(text)

    def _add_to_buffer(self, text: str) -> None:
        self._candidates |= self.waiting.keys()
        self._buffer.append(text)
        self._buffer_size += len(text)

    def _search(self) -> Iterator[Message]:
        """Searches the buffer. An unterminated line may still grow, so only a whole response in it counts."""
        buffered, self._buffer, self._buffer_size = "\n".join(self._buffer), [], 0
        responses, rest = find_responses(buffered)
        if self._line and not self._is_too_long:
            more, remainder = find_responses(f"{buffered}\n{_text(self._line)}")
            if any(id_of(response) in self.waiting for response in more[len(responses) :]):
                responses, rest, self._line = more, remainder, bytearray()
        broken = partial_ids(rest)
        if not broken:
            for line in rest.splitlines():
                self._log_line(line)
        for response in (*responses, *map(parse_error, broken)):
            yield from self._route(response)
        self._reset_candidates()

    def _route(self, message: Message) -> Iterator[Message]:
        if not is_response(message):
            yield message
            return
        request_id = id_of(message)
        if request_id is None:
            if _may_answer_a_request(message):
                self._unmatched.append(message)
        elif self.waiting.pop(request_id, None):
            yield message
        # A response with no ID belongs to whichever request is left without one.
        self._candidates &= self.waiting.keys()
        if self._unmatched and len(self._candidates) <= len(self._unmatched):
            is_certain = len(self._unmatched) == 1
            for request_id in self._candidates:
                del self.waiting[request_id]
                yield self._unmatched[0] | {"id": request_id} if is_certain else parse_error(request_id)
            self._unmatched = []
        self._reset_candidates()

    def _reset_candidates(self) -> None:
        if not self._unmatched and not self._buffer:
            self._candidates = set()


def _may_answer_a_request(response: Message) -> bool:
    """Rules out a reply to a notification, which some servers send with no ID: empty, or an error."""
    error = response.get("error")
    if not error:
        return bool(response.get("result"))
    is_rejection = isinstance(error, dict) and error.get("code") in (METHOD_NOT_FOUND, INVALID_REQUEST)
    return not is_rejection and not re.search("notification|initialized|method", str(error), re.IGNORECASE)


def _text(line: bytearray) -> str:
    return line.decode("utf-8-sig", "replace")
