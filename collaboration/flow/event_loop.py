"""The event loop that a workflow's code runs on. It has no I/O and no clock, so it runs alike every time."""

import asyncio
import contextlib
from collections import deque
from collections.abc import Callable, Coroutine
from contextvars import Context
from typing import Any, NoReturn

from ...errors import DefinitionError

StartTimer = Callable[[float], asyncio.Future[Any]]

_CLOSING_TURNS = 100  # so that code which ignores its cancellation cannot hold up the closing


def _raise_refusal(*_: Any, **__: Any) -> NoReturn:
    raise DefinitionError(
        "A workflow's own code cannot use the network, a process or a thread, since it is run again at "
        "each resume. Put that in a tool, or in a function for flow.step."
    )


_refuse: Any = _raise_refusal


class WorkflowLoop(asyncio.AbstractEventLoop):
    """Runs tasks only when it is told to, and until all of them wait. Its timers are recorded sleeps."""

    def __init__(self, start_timer: StartTimer) -> None:
        self.now: float = 0
        self._start_timer = start_timer
        self._ready: deque[asyncio.Handle] = deque()
        self._tasks: dict[asyncio.Task[Any], None] = {}
        self._timers: dict[int, asyncio.Future[Any]] = {}
        self._is_closed = False

    @property
    def has_tasks(self) -> bool:
        return bool(self._tasks)

    def run_until_idle(self) -> None:
        outer = asyncio._get_running_loop()
        asyncio._set_running_loop(self)
        try:
            while self._ready and not self._is_closed:
                self._run_next()
        finally:
            asyncio._set_running_loop(outer)

    def stop(self) -> None:
        """Makes a `run_until_idle` on another thread return, as soon as the code awaits anything."""
        self._is_closed = True

    def close(self) -> None:
        """Cancels the tasks and lets them end, so that none is left to the garbage collector."""
        outer, self._is_closed = asyncio._get_running_loop(), True
        asyncio._set_running_loop(self)
        try:
            for _ in range(_CLOSING_TURNS):
                if not self._ready and not [task.cancel() for task in self._tasks]:
                    break
                for _ in range(len(self._ready)):
                    self._run_next()
        finally:
            asyncio._set_running_loop(outer)

    def _run_next(self) -> None:
        handle = self._ready.popleft()
        with contextlib.suppress(SystemExit, KeyboardInterrupt):  # the task that raised it keeps it
            if not handle.cancelled():
                handle._run()

    def call_soon(self, callback: Any, *args: Any, context: Context | None = None) -> asyncio.Handle:
        self._ready.append(handle := asyncio.Handle(callback, args, self, context))
        return handle

    def call_later(self, delay: float, callback: Any, *args: Any, context: Any = None) -> asyncio.TimerHandle:
        handle = asyncio.TimerHandle(self.now + delay, callback, args, self, context)

        def fire(_: object) -> None:
            del self._timers[id(handle)]
            self._ready.append(handle)

        self._timers[id(handle)] = timer = self._start_timer(max(0, round(delay, 3)))
        timer.add_done_callback(fire)
        return handle

    def call_at(self, when: float, callback: Any, *args: Any, context: Any = None) -> asyncio.TimerHandle:
        return self.call_later(when - self.now, callback, *args, context=context)

    def _timer_handle_cancelled(self, handle: asyncio.TimerHandle) -> None:
        if timer := self._timers.get(id(handle)):
            timer.cancel()

    def time(self) -> float:
        return self.now

    def create_future(self) -> asyncio.Future[Any]:
        return asyncio.Future(loop=self)

    def create_task(self, coro: Coroutine[Any, Any, Any], **options: Any) -> asyncio.Task[Any]:  # pyright: ignore[reportIncompatibleMethodOverride]
        task = asyncio.Task(coro, loop=self, **options)
        self._tasks[task] = None
        task.add_done_callback(self._tasks.pop)
        return task

    def call_exception_handler(self, context: dict[str, Any]) -> None:
        """Ignores an error that no code has awaited. The journal has it, and each replay would repeat it."""

    def get_task_factory(self) -> None:
        return None

    def get_debug(self) -> bool:
        return False

    def is_running(self) -> bool:
        return True

    def is_closed(self) -> bool:
        return self._is_closed

    call_soon_threadsafe = run_in_executor = getaddrinfo = create_connection = _refuse
    create_unix_connection = sock_connect = subprocess_exec = subprocess_shell = _refuse
    add_reader = add_writer = _refuse
