"""One subscription per process, which wakes every reader that waits on a run."""

import asyncio
import contextlib
import math
from collections import deque
from collections.abc import Iterator
from typing import Any, Literal

from ...schema import events as ev
from .connection import AWAY, RECONNECT_EVERY, SILENCE, connection_to
from .keys import key

Topic = Literal["status", "events", "text"]

_SLOW_POLL, _SLOWEST_POLL = 2.0, 10.0
_TEXT_BACKLOG = 1000


class Watch:
    """Says only that something may have changed: the reader then looks for itself."""

    def __init__(self) -> None:
        self.stirred = asyncio.Event()
        self._text: deque[str] = deque(maxlen=_TEXT_BACKLOG)  # a slow reader loses deltas, and slows nobody

    async def wait(self, timeout: float = _SLOW_POLL) -> None:
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(min(timeout, _SLOWEST_POLL)):
                await self.stirred.wait()
        self.stirred.clear()

    def add_text(self, text: str) -> None:
        self._text.append(text)

    def take_text(self) -> list[ev.TextDelta]:
        return [ev.TextDelta.model_validate_json(self._text.popleft()) for _ in range(len(self._text))]


class Subscriber:
    def __init__(self, url: str) -> None:
        self._connection = connection_to(url)
        self._watches: dict[str, set[Watch]] = {}
        self._changed: set[str] = set()
        self._has_changed = asyncio.Event()
        self._task: asyncio.Task[None] | None = None

    @contextlib.contextmanager
    def watch(self, run_id: str, *topics: Topic) -> Iterator[Watch]:
        """The watch is first stirred once it is sure to hear of every later change."""
        self._task = self._task or asyncio.create_task(self._keep_connected())
        watch, channels = Watch(), [key(topic, run_id) for topic in topics]
        for channel in channels:
            self._watches.setdefault(channel, set()).add(watch)
        self._note(channels)
        try:
            yield watch
        finally:
            for channel in channels:
                self._watches[channel].discard(watch)
                if not self._watches[channel]:
                    del self._watches[channel]
                    self._note([channel])

    async def aclose(self) -> None:
        if self._task:
            self._task.cancel()
            await asyncio.wait([self._task])
        await self._connection.disconnect(nowait=True)

    def _note(self, channels: list[str]) -> None:
        self._changed.update(channels)
        self._has_changed.set()

    async def _keep_connected(self) -> None:
        while True:
            try:
                async with asyncio.timeout(SILENCE):
                    await self._connection.connect()
                self._changed.clear()
                self._note(list(self._watches))
                async with asyncio.TaskGroup() as group:
                    group.create_task(self._subscribe())
                    group.create_task(self._listen())
            except* AWAY:
                await self._connection.disconnect(nowait=True)
                await asyncio.sleep(RECONNECT_EVERY)

    async def _subscribe(self) -> None:
        while await self._has_changed.wait():
            self._has_changed.clear()
            changed, self._changed = self._changed, set()
            commands = [("SUBSCRIBE" if name in self._watches else "UNSUBSCRIBE", name) for name in changed]
            if commands:
                await self._connection.send_packed_command(self._connection.pack_commands(commands))

    async def _listen(self) -> None:
        while True:
            push: Any = await self._connection.read_response(timeout=math.inf)
            kind, channel, message = push
            for watch in self._watches.get(channel, ()):
                if kind == "message" and channel.startswith(key("text", "")):
                    watch.add_text(message)
                watch.stirred.set()
