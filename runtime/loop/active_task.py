"""A task in a worker's hands: its conversation, what is not yet recorded of it, and being told to stop."""

import asyncio
import time
from collections.abc import Awaitable, Sequence
from typing import Any, TypeVar

from ...errors import TrigaError
from ..journal.conversation import Conversation
from ..schema import events as ev
from ..schema.commands import ClaimedTask, NewApproval, NewCall, Notice, Outage, Progress, Spend, TaskResult
from ..schema.events import AnyEvent
from ..schema.messages import ToolCall
from ..schema.runs import Failure
from ..store.redis.work_queue import WorkQueue

T = TypeVar("T")


class Interrupted(Exception):
    """The task is to be given back to the store, which knows whether to cancel or requeue it."""


class ClaimLost(Exception):
    """The task is no longer this worker's. Nothing that it did from here on would count."""


class TaskFailed(TrigaError):
    """The task ends with this error."""


class ActiveTask:
    def __init__(self, claim: ClaimedTask, work: WorkQueue) -> None:
        self.claim = claim
        self.conversation = Conversation(claim.conversation)
        self._work = work
        self._unrecorded = Progress()
        self._has_news = asyncio.Event()
        self._interruptible: asyncio.Future[Any] | None = None
        self._interrupted = self._leaving = False
        self._lap = time.monotonic()

    def handle_notice(self, notice: Notice) -> None:
        if notice.event:
            self.conversation.apply(notice.event)
            self._has_news.set()
        else:
            self.interrupt()

    def request_release(self) -> None:
        """Gives the task back at the next point where that wastes nothing."""
        self._leaving = True
        self._has_news.set()

    def interrupt(self) -> None:
        self._interrupted = True
        self.request_release()
        if self._interruptible:
            self._interruptible.cancel()

    def leave_if_asked(self) -> None:
        if self._leaving:
            raise Interrupted

    async def await_results(self, calls: Sequence[NewCall | NewApproval]) -> None:
        while any(call.id not in self.conversation.turns[-1].results for call in calls):
            self.leave_if_asked()
            self._has_news.clear()
            await self._has_news.wait()

    async def within(self, seconds: float, step: Awaitable[T]) -> T:
        """Only what passes through here can be interrupted. A change to the task's record never is."""
        task = self._interruptible = asyncio.ensure_future(step)
        if self._interrupted:
            task.cancel()
        try:
            async with asyncio.timeout(seconds):
                return await task
        except asyncio.CancelledError:
            if (current := asyncio.current_task()) and current.cancelling():
                raise
            raise Interrupted from None
        finally:
            self._interruptible = None

    def add(self, event: AnyEvent) -> None:
        """Adds an event to the conversation at once, and to the journal with the next `record`."""
        self.conversation.apply(event)
        self._unrecorded.events.append(event)

    def start_clock(self) -> None:
        self._lap = time.monotonic()

    def lap_ms(self) -> int:
        """Returns the time since the last lap, so that each second is charged to exactly one event."""
        started, self._lap = self._lap, time.monotonic()
        return round((self._lap - started) * 1000)

    def answer(
        self, call: ToolCall, agent: str, result: Any = None, error: Failure | None = None, **more: Any
    ) -> None:
        """Answers a call that goes to no pool. `more` are further fields of its `CallOutcome`."""
        request = ev.ToolRequested.Data(call=call.id, agent=agent, tool=call.name, args=call.arguments)
        outcome = ev.CallOutcome(call=call.id, tool=call.name, ms=0, **more)
        if error:
            outcome["error"] = {"code": error.code, "message": error.message}
        else:
            outcome["result"] = result
        self.add(ev.ToolRequested(data=request))
        self.add(ev.ToolFinished(data=outcome))
        self._unrecorded.answered.append(({**request, **more}, error))

    def alert(self, kind: str, message: str) -> None:
        """The message leaves Triga unredacted, so it may hold only names that the app defines."""
        self.add(ev.AlertRaised(data={"kind": kind, "message": message}))

    def spend(self, spend: Spend) -> None:
        self._unrecorded.spends.append(spend)

    async def record_spends(self) -> None:
        if self._unrecorded.spends:
            await self.record()

    async def record(self, calls: Sequence[NewCall | NewApproval] = ()) -> None:
        progress, self._unrecorded = self._unrecorded, Progress()
        if not await self._work.record_step(self.claim, progress, calls):
            raise ClaimLost

    async def give_back(self) -> None:
        await self._work.record_step(self.claim, self._unrecorded, release=True)

    async def postpone(self, outage: Outage) -> None:
        """Parks the task until its model may be back."""
        error = ev.Error(code=outage.code, message=outage.message)
        self.add(ev.TaskPostponed(data={"model": outage.model, "error": error, "seconds": outage.ms / 1000}))
        await self._work.record_step(self.claim, self._unrecorded, outage=outage)

    async def finish(self, result: TaskResult) -> None:
        await self._work.finish_task(self.claim, self._unrecorded, result)
