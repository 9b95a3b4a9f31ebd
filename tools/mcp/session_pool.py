"""The sessions that one pool actor has with one MCP server: one for each user, up to a limit."""

import asyncio
import contextlib
import functools
import logging
import time
from collections import deque
from collections.abc import Awaitable, Callable, Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, TypeVar

from ...errors import NotFound, ToolError, TrigaError
from ..connections import Connections
from ..context import Context
from ..identity import LOCAL

if TYPE_CHECKING:
    from ...runtime.memory.store_access import StoreAccess
    from .session import McpSession

log = logging.getLogger(__name__)

T = TypeVar("T")
Owner = tuple[str, str]

_SOLE: Owner = (LOCAL.tenant, LOCAL.user)
_RESERVED_FOR = 30.0  # a run that has called so recently is likely to call again, so others wait instead
_LOOK_EVERY = 0.25
_RUNS_PER_SESSION = 100
_MOST_BEREFT = 10_000
_IF_ONLY_ONE = "Each user has a session. If the server can hold only one, give McpServer shared=True."


@dataclass(eq=False)
class _Session:
    link: "McpSession"
    calls: int = 0
    used_at: float = field(default_factory=time.monotonic)
    runs: dict[str, Callable[[], Awaitable[bool]]] = field(default_factory=dict)
    """The runs that may count on its state, each with a way to ask whether it has ended."""


class Sessions:
    """The sole session of a shared server, or of an app with no `auth`, has no limit and stays open."""

    def __init__(
        self,
        source: str,
        connect: Callable[[], "McpSession"],
        connections: Connections,
        *,
        shared: bool,
        limit: int,
        idle_timeout: float,
    ) -> None:
        self._source = source
        self._connect = connect
        self._connections = connections
        self._is_shared = shared
        self._limit = limit
        self._idle_timeout = idle_timeout
        self._current: dict[Owner, _Session] = {}
        self._alive: set[_Session] = set()
        """Those that count against the limit, which one does until it has really closed."""
        self._queue: deque[tuple[Owner, object]] = deque()
        self._changed = asyncio.Event()
        self._bereft: dict[str, int | None] = {}
        """Runs whose session was closed, each with its count of model calls when it was told."""

    async def call(self, context: Context, make: Callable[["McpSession"], Awaitable[T]]) -> T:
        self._tell_if_bereft(context)
        owner = _SOLE if self._is_shared else (context.tenant, context.user)
        session = self._open_for(owner) or await self._admit(owner, context)
        with self._using(session, context):
            try:
                return await make(session.link)
            except ToolError as error:
                others = (each.link for each in self._alive if each is not session)
                if session.link.has_opened or not any(link.has_opened for link in others):
                    raise
                raise ToolError(f"{error.message} {_IF_ONLY_ONE}", code=error.code) from None

    def _tell_if_bereft(self, context: Context) -> None:
        """In a new session, a call could act on another page or folder than the model means.

        So calls are refused until a model has been asked again, and has seen why.
        """
        if (run := context.run_id) not in self._bereft:
            return
        if self._bereft[run] not in (None, context.usage.model_calls):
            del self._bereft[run]
            return
        self._bereft[run] = context.usage.model_calls
        raise ToolError(
            f"Nothing was sent to {self._source}: this user's session was closed to make room for others "
            f"(max_sessions={self._limit}). What earlier calls left in it, such as an open page, is gone. "
            "Set that up again if it is needed. The next call opens a new session.",
            code="mcp_session_closed",
        )

    def _open_for(self, owner: Owner) -> _Session | None:
        session = self._current.get(owner)
        return None if session is None or session.link.is_spent else session

    @contextlib.contextmanager
    def _using(self, session: _Session, context: Context) -> Iterator[None]:
        session.calls += 1
        session.runs.pop(context.run_id, None)
        session.runs[context.run_id] = functools.partial(_has_ended, context._reach, context.run_id)
        if len(session.runs) > _RUNS_PER_SESSION:
            del session.runs[next(iter(session.runs))]
        try:
            yield
        finally:
            session.calls -= 1
            session.used_at = time.monotonic()
            self._announce()

    async def _admit(self, owner: Owner, context: Context) -> _Session:
        """Those who must wait for room get it in the order in which they came."""
        if owner == _SOLE or (len(self._alive) < self._limit and not self._queue):
            return self._open(owner)
        self._queue.append(place := (owner, object()))
        is_told = False
        try:
            while not (session := self._open_for(owner)):
                changed, is_first = self._changed, self._queue[0] is place
                if is_first and len(self._alive) < self._limit:
                    return self._open(owner)
                if is_first and not await self._make_room() and not is_told:
                    is_told = True
                    context.progress(f"Waiting for one of the {self._limit} sessions of {self._source}")
                # Nothing announces the end of a run.
                with contextlib.suppress(TimeoutError):
                    async with asyncio.timeout(_LOOK_EVERY if is_first else None):
                        await changed.wait()
            return session
        except asyncio.CancelledError:
            raise ToolError(
                f"Nothing was sent to {self._source}: the call was stopped while it waited for a session, "
                f"since all {self._limit} were in use. Try later. The app's max_sessions sets the limit.",
                code="mcp_sessions_full",
            ) from None
        finally:
            self._queue.remove(place)
            self._announce()

    async def _make_room(self) -> bool:
        """Closes the longest idle of those that no run counts on, and failing that, one of the others."""
        wanted = len({owner for owner, _ in self._queue if not self._open_for(owner)})
        idle = sorted(filter(_is_idle, self._alive), key=lambda each: each.used_at)
        for session in idle:
            if self._room_to_come() < wanted and not await _is_needed(session) and _is_idle(session):
                session.link.close()
        if self._room_to_come():
            return True
        for session in filter(_is_idle, idle):
            if time.monotonic() - session.used_at >= _RESERVED_FOR:
                log.warning("%s: a session in use is closed to make room. Raise max_sessions.", self._source)
                self._bereft |= dict.fromkeys(session.runs)
                while len(self._bereft) > _MOST_BEREFT:
                    del self._bereft[next(iter(self._bereft))]
                session.link.close()
                return True
        return False

    def _room_to_come(self) -> int:
        return self._limit - sum(bool(each.calls) or not each.link.is_spent for each in self._alive)

    def _open(self, owner: Owner) -> _Session:
        session = self._current[owner] = _Session(self._connect())
        if owner != _SOLE:
            self._alive.add(session)
            self._connections.hold(self._watch(owner, session))
        return session

    async def _watch(self, owner: Owner, session: _Session) -> None:
        """Closes it once it is idle. A run that waits, as for an approval, keeps it open."""
        delay = self._idle_timeout
        while not (await asyncio.wait([session.link.lifetime], timeout=delay))[0]:
            is_unused = _is_idle(session) and not await _is_needed(session) and _is_idle(session)
            left = session.used_at + self._idle_timeout - time.monotonic()
            if is_unused and left <= 0:
                session.link.close()
            delay = left if left > 0 else self._idle_timeout
        self._alive.remove(session)
        if self._current.get(owner) is session:
            del self._current[owner]
        self._announce()

    def _announce(self) -> None:
        self._changed.set()
        self._changed = asyncio.Event()


def _is_idle(session: _Session) -> bool:
    return not session.calls and not session.link.is_spent


async def _is_needed(session: _Session) -> bool:
    if not session.link.has_state:
        return False
    for run, has_ended in reversed(list(session.runs.items())):
        if not await has_ended():
            return True
        session.runs.pop(run, None)
    return bool(session.runs)  # another may have called meanwhile


async def _has_ended(reach: "StoreAccess | None", run_id: str) -> bool:
    try:
        return reach is None or (await reach.ask(reach.store.reader.run(run_id))).finished_at is not None
    except (TrigaError, OSError) as error:
        return isinstance(error, NotFound)
