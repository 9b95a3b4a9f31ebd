"""What every worker does, whatever its work: keep a lease, claim, listen, and drain."""

import asyncio
import contextlib
import itertools
import math
import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Generic, Protocol, TypeVar

from ..schema.commands import Claim, ClaimBatch, Notice
from ..store.redis.connection import RECONNECT_EVERY
from ..store.redis.worker_registry import Disconnected, WorkerInfo
from ..store.store import Store

T = TypeVar("T", bound=Claim)

DRAIN = 20.0
"""Seconds that work in hand gets to end, once a worker is asked to stop."""
_SLOW_POLL = 1.0
_CLAIM_AT_ONCE = 32  # so that a burst is shared among the workers

Observer = Callable[[str, asyncio.Task[None]], None]
"""Is shown each piece of work as it starts, under a name that holds its role, task and trace ID."""


class Job(Protocol):
    async def run(self) -> None: ...
    def handle_notice(self, notice: Notice) -> None: ...
    def request_release(self) -> None: ...
    def interrupt(self) -> None: ...


class Worker(ABC, Generic[T]):
    def __init__(self, store: Store, info: WorkerInfo, *, lease: float) -> None:
        self.info = info
        self.observer: Observer | None = None
        self._ready = asyncio.Event()
        self._store = store
        self._capacity = info.capacity
        self._beat_every = min(1.0, lease / 5)
        self._inbox = store.inbox(info)
        self._jobs: dict[str, tuple[Job, asyncio.Task[None]]] = {}
        self._claiming = asyncio.Lock()
        self._look_again = asyncio.Event()
        self._beat_now = asyncio.Event()
        self._backlog = 0
        self._listening = False
        self._leave_by: float | None = None

    @abstractmethod
    async def _claim(self, number: int, room: int) -> ClaimBatch[T]: ...

    @abstractmethod
    def _job_for(self, claim: T) -> tuple[str, Job]:
        """A name for the work, and the job that does it."""

    def drain(self, grace: float = DRAIN) -> None:
        """From now on nothing is claimed, and `run` returns once nothing is held or the grace is over.

        A later call can only shorten the grace.
        """
        leave_by = time.monotonic() + grace
        if self._leave_by is None or leave_by < self._leave_by:
            self._leave_by = leave_by
            self._look_again.set()
            self._beat_now.set()

    async def start(self) -> asyncio.Task[None]:
        """Returns, once the worker is consuming, the task in which it runs."""
        running, ready = asyncio.create_task(self.run()), asyncio.create_task(self._ready.wait())
        try:
            await asyncio.wait([running, ready], return_when=asyncio.FIRST_COMPLETED)
        except asyncio.CancelledError:
            self.drain(0)
            raise
        finally:
            ready.cancel()
        if running.done():
            running.result()
        return running

    async def run(self) -> None:
        await self._store.registry.join(self.info)
        try:
            async with asyncio.TaskGroup() as group:
                background = [group.create_task(self._beat()), group.create_task(self._listen())]
                await self._consume(group)
                await self._empty_hands()
                for task in (*background, *(task for _, task in self._jobs.values())):
                    task.cancel()
                is_empty = not self._jobs
        finally:
            await self._inbox.aclose()
        # A call that is still running stays this worker's, until its process is known to be dead.
        if is_empty:
            await self._store.registry.recover(self.info.id, dead=True, blamed=False)

    async def _consume(self, group: asyncio.TaskGroup) -> None:
        numbers = itertools.count(1)
        while self._leave_by is None:
            self._look_again.clear()
            if room := min(self._capacity - len(self._jobs), _CLAIM_AT_ONCE):
                async with self._claiming:
                    batch = await self._claim(next(numbers), room)
                    for claim in batch.claims:
                        self._start(claim, group)
                is_moving = batch.claims or batch.backlog != self._backlog
                self._backlog = batch.backlog
                if batch.backlog and is_moving:
                    continue
            await _wait(self._look_again, _SLOW_POLL)

    def _start(self, claim: T, group: asyncio.TaskGroup) -> None:
        name, job = self._job_for(claim)
        task = group.create_task(job.run())
        self._jobs[claim.fence] = job, task
        task.add_done_callback(lambda _: self._forget(claim.fence))
        if self.observer:
            self.observer(f"{name} {claim.trace_id}", task)

    def _forget(self, fence: str) -> None:
        if self._backlog or self._leave_by is not None or len(self._jobs) == self._capacity:
            self._look_again.set()
        del self._jobs[fence]

    async def _empty_hands(self) -> None:
        for job, _ in self._jobs.values():
            job.request_release()
        while self._jobs and (seconds_left := (self._leave_by or 0) - time.monotonic()) > 0:
            self._look_again.clear()
            await _wait(self._look_again, min(seconds_left, _SLOW_POLL))
        for job, _ in self._jobs.values():
            job.interrupt()
        if self._jobs:
            await asyncio.wait([task for _, task in self._jobs.values()], timeout=1)

    async def _listen(self) -> None:
        while True:
            try:
                notices, wake_up = await self._inbox.read(_SLOW_POLL if self._listening else 0)
            except Disconnected:
                self._set_listening(False)
                await asyncio.sleep(RECONNECT_EVERY)
                continue
            self._set_listening(True)
            if wake_up:
                self._look_again.set()
            for notice in notices:
                if notice.fence not in self._jobs:
                    async with self._claiming:  # it may have overtaken the answer to its own claim
                        pass
                if held := self._jobs.get(notice.fence):
                    held[0].handle_notice(notice)

    def _set_listening(self, listening: bool) -> None:
        if listening != self._listening:
            self._listening = listening
            self._beat_now.set()

    async def _beat(self) -> None:
        while True:
            self._beat_now.clear()
            consuming = self._listening and self._leave_by is None and not self._store.is_away
            registry, read_to = self._store.registry, self._inbox.read_to
            if not await registry.heartbeat(self.info.id, consuming=consuming, read_to=read_to):
                self.drain(math.inf)  # it was retired, and whoever did so decides how long it has
            if consuming:
                self._ready.set()
            await _wait(self._beat_now, self._beat_every)


async def _wait(event: asyncio.Event, seconds: float) -> None:
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await event.wait()
