"""Sends a reply's text to the run's watchers as it arrives. Deltas are a courtesy, never journaled."""

import asyncio

from ..schema import events as ev
from ..schema.commands import ClaimedTask
from ..store.redis.work_queue import WorkQueue

_COALESCE = 0.05
_UNHEARD = 0.5


class TextStream:
    """A reader rebuilds the text by cutting what it has at each delta's `offset`, and appending."""

    def __init__(self, work: WorkQueue, claim: ClaimedTask, turn: int) -> None:
        self._work = work
        self._claim = claim
        self._turn = turn
        self._parts: list[str] = []
        self._sent_parts = self._sent_length = 0
        self._stale = self._has_spoken = False
        self._sender: asyncio.Task[None] | None = None

    @property
    def text(self) -> str:
        return "".join(self._parts)

    def write(self, text: str) -> None:
        self._parts.append(text)
        self._has_spoken = True
        self._wake()

    def reset(self) -> None:
        if self._parts:
            self._parts, self._sent_parts, self._sent_length = [], 0, 0
            self._wake()

    async def retract(self) -> None:
        """A `reset` that is sent before it returns, since no reply may follow to take the text's place."""
        if self._has_spoken:
            self.reset()
            self.close()
            self._has_spoken = False
            await self._publish(0, "")

    def close(self) -> None:
        """Whatever is unsent reaches readers with the `model.replied` event."""
        if self._sender:
            self._sender.cancel()
            self._sender = None

    def _wake(self) -> None:
        self._stale = True
        if self._sender is None or self._sender.done():
            self._sender = asyncio.create_task(self._send())

    async def _send(self) -> None:
        while self._stale:
            self._stale = False
            text, offset = "".join(self._parts[self._sent_parts :]), self._sent_length
            self._sent_parts, self._sent_length = len(self._parts), offset + len(text)
            heard = await self._publish(offset, text)
            if not heard:  # the first reader to come is given the text from its start
                self._sent_parts = self._sent_length = 0
            await asyncio.sleep(_COALESCE if heard else _UNHEARD)

    async def _publish(self, offset: int, text: str) -> bool:
        data = ev.TextDelta.Data(attempt=self._claim.attempt, turn=self._turn, offset=offset, text=text)
        event = ev.TextDelta(task=self._claim.task_id, data=data)
        return await self._work.publish_text(self._claim.run_id, event)
