"""Threads that never keep the process alive, since the code on them may hang for good."""

import asyncio
import contextlib
import contextvars
import functools
import inspect
import threading
from collections.abc import Callable, Coroutine
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import Any, TypeVar

import uvloop

T = TypeVar("T")

MOST_THREADS = 32
_HEED_SIGNALS_EVERY = 0.2  # seconds


def in_thread(function: Callable[..., T], /, *args: Any, **kwargs: Any) -> asyncio.Future[T]:
    """Like `asyncio.to_thread`, on a thread of its own: a hung call starves no other."""
    return asyncio.wrap_future(start_thread(function, *args, **kwargs))


async def consult(function: Callable[..., Any], *args: Any) -> Any:
    """Calls a function of the user's, sync or async. A sync one may block, so it gets a thread.

    A thread that hangs cannot be stopped, so one function has at most `MOST_THREADS`. Further calls wait
    for one of those, and a call that is cancelled while it waits is never made.
    """
    if inspect.iscoroutinefunction(function):
        said = function(*args)
    else:
        said = await asyncio.wrap_future(_lanes.submit(function, args))
    return await said if inspect.isawaitable(said) else said


def start_thread(function: Callable[..., T], /, *args: Any, **kwargs: Any) -> Future[T]:
    outcome: Future[T] = Future()
    outcome.set_running_or_notify_cancel()
    call = functools.partial(contextvars.copy_context().run, function, *args, **kwargs)
    threading.Thread(target=_settle, args=(outcome, call), daemon=True).start()
    return outcome


def _settle(outcome: Future[T], call: Callable[[], T]) -> None:
    try:
        outcome.set_result(call())
    except StopIteration as error:  # a future cannot carry this one
        outcome.set_exception(RuntimeError(repr(error)))
    except BaseException as error:
        outcome.set_exception(error)


@dataclass
class _Lane:
    threads: int = 0
    waiting: dict[Future[Any], Callable[[], Any]] = field(default_factory=dict)


class _Lanes:
    """Each function's calls, in order. `ThreadPoolExecutor` would keep the process alive for a hung one."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._by_function: dict[int, _Lane] = {}

    def submit(self, function: Callable[..., Any], args: tuple[Any, ...]) -> Future[Any]:
        outcome: Future[Any] = Future()
        with self._lock:
            lane = self._by_function.setdefault(id(function), _Lane())
            if lane.threads < MOST_THREADS:
                threading.Thread(target=self._work, args=(function, lane), daemon=True).start()
                lane.threads += 1
            lane.waiting[outcome] = functools.partial(contextvars.copy_context().run, function, *args)
        outcome.add_done_callback(lambda _: self._forget(lane, outcome))
        return outcome

    def _forget(self, lane: _Lane, outcome: Future[Any]) -> None:
        with self._lock:
            lane.waiting.pop(outcome, None)

    def _work(self, function: Callable[..., Any], lane: _Lane) -> None:
        while True:
            with self._lock:
                if not lane.waiting:
                    lane.threads -= 1
                    if not lane.threads:
                        del self._by_function[id(function)]
                    return
                outcome = next(iter(lane.waiting))
                call = lane.waiting.pop(outcome)
            if outcome.set_running_or_notify_cancel():
                _settle(outcome, call)


_lanes = _Lanes()


class LoopThread:
    """An event loop in the background, for callers that are synchronous or on another loop."""

    def __init__(self, name: str) -> None:
        self.loop = uvloop.new_event_loop()
        self._thread = threading.Thread(target=self._spin, name=name, daemon=True)
        self._thread.start()

    def submit(self, coroutine: Coroutine[Any, Any, T]) -> Future[T]:
        return asyncio.run_coroutine_threadsafe(coroutine, self.loop)

    def call(self, coroutine: Coroutine[Any, Any, T]) -> T:
        future = self.submit(coroutine)
        try:
            # A signal that arrives just before an endless wait would not be heard until the wait ends.
            while not future.done():
                with contextlib.suppress(TimeoutError):
                    future.exception(_HEED_SIGNALS_EVERY)
            return future.result()
        finally:
            future.cancel()  # after Ctrl-C, nobody is waiting for it

    def close(self, timeout: float = 0) -> None:
        """Stops the loop, and waits up to `timeout` seconds for its tasks and their threads to end."""
        self.loop.call_soon_threadsafe(self.loop.stop)
        if timeout:
            self._thread.join(timeout)

    def _spin(self) -> None:
        with asyncio.Runner(loop_factory=lambda: self.loop) as runner:
            runner.get_loop().run_forever()
