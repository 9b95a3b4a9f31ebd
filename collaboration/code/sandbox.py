"""Runs a program in Monty, a Python interpreter in a process of its own that has no files or network.

All that the program learns of the world comes from its `Host`, so the same answers give the same run.
"""

import asyncio
import contextlib
import random
import sys
from collections.abc import Awaitable, Callable, Collection, Iterator
from datetime import UTC, datetime, tzinfo
from typing import Any, Protocol

import psutil
import pydantic_monty as monty

from ...errors import ToolError

MAX_MEMORY = 256 << 20
MAX_PRINTED = 1 << 20
_MAX_RANDOM_BYTES = 1 << 16
_LONGEST_ERROR = 1200  # characters, so that the store does not cut what is said after it
_PAUSES_PER_CALL, _OTHER_PAUSES = 4, 1000
_PROGRAM = "<python-input-1>"  # the sandbox's name for the second text that it is given

# The sandbox would take any call of the host's as begun. This makes it wait for its `await`, as in Python.
_PRELUDE = """
async def __begun(number):
    return await __begin(number)

def __function(name):
    return lambda *args, **kwargs: __begun(__prepare(name, args, kwargs))
"""


class Host(Protocol):
    @property
    def functions(self) -> Collection[str]: ...

    def prepare(self, name: str, args: list[Any], kwargs: dict[str, Any]) -> "Begin":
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
        self.unawaited: dict[int, tuple[str, Begin]] = {}
        """The calls that the program has made and not awaited, so that they have not begun."""
        self._host = host
        self._seconds, self._calls = seconds, calls
        self._process: psutil.Process | None = None
        self._begun: list[asyncio.Future[None]] = []
        self._settled: dict[int, monty.ExternalSettledResult] = {}
        self._has_news = asyncio.Event()

    async def run(self, code: str) -> Any:
        """Returns the value of the program's last expression, or raises `ProgramFailed`."""
        prelude = _PRELUDE + "".join(f"{name} = __function({name!r})\n" for name in self._host.functions)
        try:
            with self._session() as session:
                session.feed_run(prelude)
                pause = session.feed_start(code, print_callback=self.printed)
                while not isinstance(pause, monty.MontyComplete):
                    pause = await self._resume(pause)
                value = _plain(pause.output, {})
        except (monty.MontySyntaxError, monty.MontyRuntimeError) as error:
            raise ProgramFailed(_described(error)) from None
        except (monty.MontyError, RecursionError) as error:
            raise ProgramFailed(f"The sandbox has stopped the program: {error!s:.{_LONGEST_ERROR}}") from None
        if isinstance(value, str) and value.startswith("<coroutine "):
            raise ProgramFailed("The last expression is a call that was not run. Put `await` before it.")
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
        with pool, pool.checkout(limits=limits, os_policy=asks_host) as session:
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
        match name:
            case "__prepare" if _is_prepared_call(args, host.functions):
                try:
                    self.unawaited[call.call_id] = args[0], host.prepare(*_plain(args, {}))
                except TypeError as error:
                    return {"exception": error}
                return {"return_value": call.call_id}
            case "__begin" if args and isinstance(args[0], int) and args[0] in self.unawaited:
                return self._begin(call.call_id, self.unawaited.pop(args[0])[1])
            case "asyncio.sleep":
                return self._begin(call.call_id, lambda: host.sleep(args[0]))
            case "time.sleep":
                return await _outcome_of(host.sleep(args[0]))
            case "time.time":
                return {"return_value": await host.now()}
            case "date.today":
                return {"return_value": datetime.fromtimestamp(await host.now(), UTC).date()}
            case "datetime.now":
                now, zone = datetime.fromtimestamp(await host.now(), UTC), args[0]
                local = now.astimezone(zone) if isinstance(zone, tzinfo) else now.replace(tzinfo=None)
                return {"return_value": local}
            case "os.urandom" if args[0] <= _MAX_RANDOM_BYTES:
                return {"return_value": random.Random(await host.seed()).randbytes(args[0])}
        return None

    def _begin(self, id: int, begin: Begin) -> monty.ExternalResult:
        self._begun.append(asyncio.ensure_future(self._settle(id, begin)))
        return {"future": ...}

    async def _next_results(self, awaited: set[int]) -> dict[int, monty.ExternalSettledResult]:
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


def _is_prepared_call(args: tuple[Any, ...], functions: Collection[str]) -> bool:
    """Returns whether these are the prelude's arguments. A program can call its helpers with others."""
    return [type(each) for each in args] == [str, tuple, dict] and args[0] in functions


def _plain(value: Any, known: dict[int, tuple[Any, Any]]) -> Any:
    """Replaces objects of the program's own classes by their attributes. Shared parts stay shared."""
    if not isinstance(value, monty.MontyClassProxy | dict | list | tuple):
        return value
    if id(value) not in known:
        if isinstance(value, list | tuple):
            known[id(value)] = value, [_plain(item, known) for item in value]
        else:
            fields = value if isinstance(value, dict) else value.attributes
            known[id(value)] = value, {key: _plain(item, known) for key, item in fields.items()}
    return known[id(value)][1]


def _described(error: monty.MontySyntaxError | monty.MontyRuntimeError) -> str:
    """Returns the error with the last lines of the program that led to it."""
    frames = [frame for frame in error.traceback() if frame.filename == _PROGRAM][-3:]
    lines = [f"Line {frame.line}: {(frame.source_line or '').strip():.150}" for frame in frames]
    return "\n".join([*dict.fromkeys(lines), error.display("type-msg")])[:_LONGEST_ERROR]
