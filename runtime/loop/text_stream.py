"""Streams a reply's text to the run's subscribers as it arrives. Deltas are best-effort, never journaled."""

import asyncio

from ..schema import events as ev
from ..schema.commands import ClaimedTask
from ..store.redis.work_queue import WorkQueue

_INTERVAL = 0.05  # seconds between two deltas
_IDLE_INTERVAL = 0.5  # the same, while nobody subscribes


class TextStream:
    """Publishes text deltas. A reader truncates its text at each delta's `offset`, and appends."""

    def __init__(self, work: WorkQueue, claim: ClaimedTask, turn: int) -> None:
        self._work = work
        self._claim = claim
        self._turn = turn
        self._parts: list[str] = []
        self._sent_parts = self._sent_length = 0
        self._has_unsent = self._has_written = False
        self._sender: asyncio.Task[None] | None = None

    @property
    def text(self) -> str:
        return "".join(self._parts)

    def write(self, text: str) -> None:
        self._parts.append(text)
        self._has_written = True
        self._schedule_send()

    def reset(self) -> None:
        if self._parts:
            self._parts, self._sent_parts, self._sent_length = [], 0, 0
            self._schedule_send()

    async def retract(self) -> None:
        """Resets the text and publishes that at once, since no other reply may come to replace it."""
        if self._has_written:
            self.reset()
            self.close()
            self._has_written = False
            await self._publish(0, "")

    def close(self) -> None:
        """Stops publishing. Any unsent text reaches readers with the `model.replied` event."""
        if self._sender:
            self._sender.cancel()
            self._sender = None

    def _schedule_send(self) -> None:
        self._has_unsent = True
        if self._sender is None or self._sender.done():
            self._sender = asyncio.create_task(self._send())

    async def _send(self) -> None:
        while self._has_unsent:
            self._has_unsent = False
            text, offset = "".join(self._parts[self._sent_parts :]), self._sent_length
            self._sent_parts, self._sent_length = len(self._parts), offset + len(text)
            has_readers = await self._publish(offset, text)
            if not has_readers:  # the first reader to come is given the text from its start
                self._sent_parts = self._sent_length = 0
            await asyncio.sleep(_INTERVAL if has_readers else _IDLE_INTERVAL)

    async def _publish(self, offset: int, text: str) -> bool:
        data = ev.TextDelta.Data(attempt=self._claim.attempt, turn=self._turn, offset=offset, text=text)
        event = ev.TextDelta(task=self._claim.task_id, data=data)
        return await self._work.publish_text(self._claim.run_id, event)
