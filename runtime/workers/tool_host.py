"""Runs a pool's lifespan and async tools on their own event loop, so they cannot block its heartbeats."""

import asyncio
import contextlib
import inspect
from collections.abc import Callable, Coroutine
from concurrent.futures import Future, ThreadPoolExecutor
from contextvars import ContextVar
from typing import Any, TypeVar

from ...errors import Unavailable
from ...tools.checks import place_of
from ...tools.connections import Connections
from ...tools.pool import Pool
from ...utils.threads import LoopThread, start_thread

T = TypeVar("T")

_threads_of_call: ContextVar[list[Future[Any]]] = ContextVar("threads_of_call")


class _TrackedThreads(ThreadPoolExecutor):
    """Records the threads that a call starts, since cancelling `asyncio.to_thread` leaves them running."""

    def submit(self, fn: Callable[..., T], /, *args: Any, **kwargs: Any) -> Future[T]:
        outcome = start_thread(fn, *args, **kwargs)
        _threads_of_call.get([]).append(outcome)
        return outcome


class ToolHost:
    def __init__(self, pool: Pool) -> None:
        self.deps: Any = None
        self.connections = Connections()
        self._pool = pool
        self._thread = LoopThread(f"pool {pool.name}")
        self._thread.loop.set_default_executor(_TrackedThreads())
        self._closing = asyncio.Event()
        self._lifetime: Future[None] | None = None

    async def open(self) -> None:
        if self._pool.lifespan is None:
            return
        opened: Future[Any] = Future()
        self._lifetime = self._thread.submit(self._run_lifespan(self._pool.lifespan, opened))
        self.deps = await asyncio.wrap_future(opened)

    async def close(self) -> None:
        self._thread.loop.call_soon_threadsafe(self._closing.set)
        if self._lifetime:
            await asyncio.wait([asyncio.wrap_future(self._lifetime)], timeout=5)
        if self.connections.by_source:
            closing = self._thread.submit(self.connections.close())
            await asyncio.wait([asyncio.wrap_future(closing)], timeout=5)
        self._thread.close()

    def start(self, work: Coroutine[Any, Any, T]) -> tuple[asyncio.Future[T], Callable[[], Any]]:
        """Starts `work`, and returns a future for its outcome and a function that cancels it.

        The future resolves only once the work's threads have ended too. `work` must turn its own cancellation
        into a result.
        """
        running: list[asyncio.Task[Any] | None] = []

        async def run_and_join_threads() -> T:
            threads: list[Future[Any]] = []
            _threads_of_call.set(threads)
            running.append(asyncio.current_task())
            result = await work
            running.clear()
            if threads:
                await asyncio.wait(map(asyncio.wrap_future, threads))
            return result

        def cancel() -> None:
            for task in filter(None, running):
                task.cancel()

        loop = self._thread.loop
        outcome = asyncio.wrap_future(self._thread.submit(run_and_join_threads()))
        # Starting takes two turns of the loop. So does this, or it could arrive before the work has begun.
        return outcome, lambda: loop.call_soon_threadsafe(loop.call_soon, cancel)

    async def _run_lifespan(self, lifespan: Callable[[], Any], opened: Future[Any]) -> None:
        """Enters and exits the lifespan in one asyncio task, as task groups and cancel scopes require."""
        async with contextlib.AsyncExitStack() as stack:
            try:
                opened.set_result(await _enter(lifespan, stack))
            except Exception as error:
                message = f"The lifespan of pool {self._pool.name!r} ({place_of(lifespan)}) failed: {error!r}"
                opened.set_exception(Unavailable(message, code="lifespan_failed"))
                return
            await self._closing.wait()


async def _enter(lifespan: Callable[[], Any], stack: contextlib.AsyncExitStack) -> Any:
    made = lifespan()
    if inspect.isawaitable(made):
        return await made
    if inspect.isasyncgen(made):
        made = contextlib.asynccontextmanager(lambda generator: generator)(made)
    elif inspect.isgenerator(made):
        made = contextlib.contextmanager(lambda generator: generator)(made)
    if isinstance(made, contextlib.AbstractAsyncContextManager):
        return await stack.enter_async_context(made)
    return stack.enter_context(made) if isinstance(made, contextlib.AbstractContextManager) else made
