"""Runs a program in Monty, a Python interpreter in a process of its own that has no files or network.

All that the program learns of the world comes from its `Host`, so the same answers give the same run.
"""

import asyncio
import contextlib
import random
import sys
from collections.abc import Awaitable, Callable, Collection, Iterator
from datetime import UTC, datetime
from typing import Any, Protocol

import psutil
import pydantic_monty as monty

from ...errors import ToolError

MAX_MEMORY = 256 << 20
MAX_PRINTED = 1 << 20
_LONGEST_ERROR = 1200  # characters, so that the store does not cut what is said after it
_PAUSES_PER_CALL, _OTHER_PAUSES = 4, 1000


class Host(Protocol):
    @property
    def functions(self) -> Collection[str]: ...

    def prepare(self, name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> "Begin":
        """Checks a call of one of the functions. A `TypeError` is the program's to catch."""
        ...

    async def now(self) -> float: ...

    async def seed(self) -> str: ...

    async def sleep(self, seconds: float) -> None: ...


Begin = Callable[[], Awaitable[Any]]
"""Makes a call, and returns its result or raises `ToolError`."""


class ProgramFailed(Exception):
    """The program raised, or went over a limit. The message is for the model that wrote it."""


class Sandbox:
    def __init__(self, host: Host, seconds: float, calls: int) -> None:
        """`seconds` bounds the program's own computing, and `calls` is how many its host may allow."""
        self.printed = monty.CollectString(MAX_PRINTED)
        self._host = host
        self._seconds, self._calls = seconds, calls
        self._process: psutil.Process | None = None
        self._unbegun: dict[int, tuple[str, Begin]] = {}
        self._begun: list[asyncio.Future[None]] = []
        self._settled: dict[int, monty.ExternalSettledResult] = {}
        self._has_news = asyncio.Event()

    async def run(self, code: str) -> Any:
        """Returns the value of the program's last expression, or raises `ProgramFailed`."""
        try:
            with self._session() as session:
                functions = {name: _function_named(name) for name in self._host.functions}
                pause = session.feed_start(code, inputs=functions, print_callback=self.printed)
                while not isinstance(pause, monty.MontyComplete):
                    pause = await self._resume(pause)
                value = pause.output
        except (monty.MontySyntaxError, monty.MontyRuntimeError) as error:
            raise ProgramFailed(_shortened(error.display())) from None
        except monty.MontyError as error:
            raise ProgramFailed(f"The sandbox has stopped the program: {_shortened(str(error))}") from None
        for name, _ in self._unbegun.values():
            raise ProgramFailed(f"{name} was not run, since nothing awaited it. Write `await {name}(...)`.")
        return value

    def kill(self) -> None:
        """Ends the program at once. Any thread may call this."""
        with contextlib.suppress(psutil.NoSuchProcess):
            if self._process:
                self._process.kill()

    @contextlib.contextmanager
    def _session(self) -> Iterator[monty.MontySession]:
        limits: monty.ResourceLimits = {
            "max_feed_duration_secs": self._seconds,
            "max_memory": MAX_MEMORY,
            "max_suspensions": _PAUSES_PER_CALL * self._calls + _OTHER_PAUSES,
        }
        asks_host: monty.OSPolicy = {
            "datetime": "call_host",
            "sleep": "call_host",
            "random_start": "call_host",
        }
        # By CPU time, a replay on a busy machine gets as far as the first run did.
        clock = "cpu" if sys.platform == "linux" else "wall"
        pool = monty.Monty(min_processes=0, execution_clock=clock, request_timeout=10 * self._seconds + 10)
        with pool, pool.checkout(script_name="program", limits=limits, os_policy=asks_host) as session:
            self._process = psutil.Process(session.worker_pid) if session.worker_pid else None
            yield session

    async def _resume(self, pause: Any) -> Any:
        if isinstance(pause, monty.FutureSnapshot):
            return pause.resume(await self._next_results(set(pause.pending_call_ids)))
        if isinstance(pause, monty.FunctionSnapshot) and (answer := await self._answer(pause)):
            return pause.resume(answer)
        return pause.resume_auto()  # which refuses, since it has been given nothing to answer with

    async def _answer(self, call: monty.FunctionSnapshot) -> monty.ExternalResult | None:
        name, args, host = call.function_name, call.args, self._host
        if not call.is_os_function:
            if name not in host.functions:
                return None
            try:
                self._unbegun[call.call_id] = name, host.prepare(name, args, call.kwargs)
            except TypeError as error:
                return {"exception": error}
            return {"future": ...}
        match name:
            case "asyncio.sleep":
                self._unbegun[call.call_id] = name, lambda: host.sleep(args[0])
                return {"future": ...}
            case "time.sleep":
                return await _outcome_of(host.sleep(args[0]))
            case "time.time":
                return {"return_value": await host.now()}
            case "date.today":
                return {"return_value": datetime.fromtimestamp(await host.now(), UTC).date()}
            case "datetime.now":
                now = datetime.fromtimestamp(await host.now(), UTC)
                return {"return_value": now.astimezone(args[0]) if args[0] else now.replace(tzinfo=None)}
            case "os.urandom" if args[0] <= MAX_PRINTED:
                return {"return_value": random.Random(await host.seed()).randbytes(args[0])}
        return None

    async def _next_results(self, awaited: set[int]) -> dict[int, monty.ExternalSettledResult]:
        """Begins the calls that the program has made since it last waited, and waits for one to end."""
        for id, (_, begin) in self._unbegun.items():
            self._begun.append(asyncio.ensure_future(self._settle(id, begin)))
        self._unbegun.clear()
        while not (ready := [id for id in self._settled if id in awaited]):
            self._has_news.clear()
            await self._has_news.wait()
        return {id: self._settled.pop(id) for id in ready}

    async def _settle(self, id: int, begin: Begin) -> None:
        self._settled[id] = await _outcome_of(begin())
        self._has_news.set()


async def _outcome_of(call: Awaitable[Any]) -> monty.ExternalSettledResult:
    try:
        return {"return_value": await call}
    except ToolError as error:
        return {"exception": RuntimeError(error.message)}


def _function_named(name: str) -> Callable[[], None]:
    """Returns a stand-in. The sandbox takes only its name, and pauses at each call of it."""

    def function() -> None: ...

    function.__name__ = name
    return function


def _shortened(error: str) -> str:
    half = _LONGEST_ERROR // 2
    return error if len(error) <= _LONGEST_ERROR else f"{error[:half]} […] {error[-half:]}"
