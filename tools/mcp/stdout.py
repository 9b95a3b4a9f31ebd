"""Finds each request's answer in a server's stdout, which may hold anything else too."""

import asyncio
import re
from collections.abc import AsyncIterator, Callable, Iterator

from mcp_types import INVALID_REQUEST, METHOD_NOT_FOUND

from ..remote.source import MAX_RESPONSE
from .messages import Message, answers_among, answers_begun, id_of, is_answer, messages_of, unreadable
from .session import Exchange

_PATIENCE = 0.5
_BULK = 4096
_CHUNK = 256 * 1024
_ENDS = 200


class Stdout:
    """A line that is a message is passed on at once.

    Other text is held for a moment, and then searched. It may be an answer that is broken, spread over lines
    or never ended, but also a log's copy of an answer that is about to come, and that one must win.
    """

    def __init__(self, note: Callable[[str], None]) -> None:
        self.waiting: dict[int, Exchange] = {}
        """The requests that have been sent and not answered."""
        self._note = note
        self._line = bytearray()
        self._is_too_long = False
        self._held: list[str] = []
        self._held_size = 0
        self._suspects: set[int] = set()
        """The requests that were waiting when something came that may have been an answer."""
        self._unowned: list[Message] = []
        """Answers that do not say which request they are for."""

    async def messages(self, stdout: asyncio.StreamReader) -> AsyncIterator[Message]:
        deadline: float | None = None
        while not stdout.at_eof():
            try:
                async with asyncio.timeout_at(deadline):
                    chunk = await stdout.read(_CHUNK)
            except TimeoutError:
                chunk = b""
            for message in self._take(chunk) if chunk else self._search():
                yield message
            if not chunk or not (self._line or self._held):
                deadline = None
            elif deadline is None or len(chunk) >= _BULK:
                deadline = asyncio.get_running_loop().time() + _PATIENCE
        self._hold(_text(self._line))
        self._line.clear()
        for message in self._search():
            yield message

    def _take(self, chunk: bytes) -> Iterator[Message]:
        for number, piece in enumerate(chunk.split(b"\n")):
            if number:
                yield from self._end_line()
            self._line += piece
            if self._is_too_long or len(self._line) > MAX_RESPONSE:
                self._is_too_long = True
                del self._line[_ENDS:-_ENDS]
        if self._held_size > MAX_RESPONSE:
            yield from self._search()

    def _end_line(self) -> Iterator[Message]:
        text, is_too_long = _text(self._line), self._is_too_long
        self._line, self._is_too_long = bytearray(), False
        if is_too_long:
            self._note("It wrote a line of over 16 MiB")
            for call in answers_begun(text)[:1]:
                last = re.search(r'"id"\s*:\s*"?(\d{1,18})"?\s*\}\s*$', text)
                call = int(last[1]) if call is None and last else call
                if call in self.waiting:
                    self.waiting[call].is_too_large = True
                self._suspects |= self.waiting.keys()
                yield from self._route(unreadable(call))
        elif (messages := messages_of(text)) == [] and not self._held:
            self._note(text)
        elif messages:
            for message in messages:
                if is_answer(message) and id_of(message) is None:
                    self._suspects |= self.waiting.keys()
                yield from self._route(message)
        elif text.strip():
            self._hold(text)

    def _hold(self, text: str) -> None:
        self._suspects |= self.waiting.keys()
        self._held.append(text)
        self._held_size += len(text)

    def _search(self) -> Iterator[Message]:
        """A line that has not ended may still be growing, so it counts only if it holds a whole answer."""
        held, self._held, self._held_size = "\n".join(self._held), [], 0
        answers, rest = answers_among(held)
        if self._line and not self._is_too_long:
            more, less = answers_among(f"{held}\n{_text(self._line)}")
            if any(id_of(answer) in self.waiting for answer in more[len(answers) :]):
                answers, rest, self._line = more, less, bytearray()
        if not (begun := answers_begun(rest)):
            for line in rest.splitlines():
                self._note(line)
        for answer in (*answers, *map(unreadable, begun)):
            yield from self._route(answer)
        self._settle_suspects()

    def _route(self, message: Message) -> Iterator[Message]:
        if not is_answer(message):
            yield message
            return
        if (call := id_of(message)) is None:
            self._unowned += [message] if _may_answer_a_request(message) else []
        elif self.waiting.pop(call, None):
            yield message
        # Such an answer belongs to whichever request is left without one.
        self._suspects &= self.waiting.keys()
        if self._unowned and len(self._suspects) <= len(self._unowned):
            for call in self._suspects:
                del self.waiting[call]
                yield self._unowned[0] | {"id": call} if len(self._unowned) == 1 else unreadable(call)
            self._unowned = []
        self._settle_suspects()

    def _settle_suspects(self) -> None:
        if not self._unowned and not self._held:
            self._suspects = set()


def _may_answer_a_request(answer: Message) -> bool:
    """Some servers answer notifications too, which have no ID: with nothing, or with a complaint."""
    if not (error := answer.get("error")):
        return bool(answer.get("result"))
    is_complaint = isinstance(error, dict) and error.get("code") in (METHOD_NOT_FOUND, INVALID_REQUEST)
    return not is_complaint and not re.search("notification|initialized|method", str(error), re.IGNORECASE)


def _text(line: bytearray) -> str:
    return line.decode("utf-8-sig", "replace")
