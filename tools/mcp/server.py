"""`McpServer`: the tools of a Model Context Protocol server. The SDK is imported only to talk to one."""

import functools
import os
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any
from urllib.parse import parse_qsl

from ...errors import DefinitionError, ToolError, Unavailable
from ..checks import is_positive
from ..connections import Connections
from ..context import Context
from ..remote.credentials import Values
from ..remote.listings import Offer
from ..remote.source import RemoteTools, is_strings, wait_for
from .results import result_of
from .session_pool import Sessions
from .tool_list import offers_of

if TYPE_CHECKING:
    from .session import McpSession

_MOST_PROCESSES = 32
_MOST_HTTP_SESSIONS = 256


class McpServer(RemoteTools):
    """A server that is started with `command` and spoken to over stdio, or one at a `url`.

    Args:
        env: Variables for the command, which inherits little else. A value may be a function that gives it.
        headers: Sent to the URL. A value may be a function, which is asked before each call.
        trust_hints: Believe the server that a tool only reads, or is idempotent. Otherwise each is a write.
        shared: All users' calls go to one session, so each sees what the others left in it.
        max_sessions: The most users' sessions in one pool actor: 32 for a command, and 256 for a URL.
        idle_timeout: The seconds without a call after which a user's session is closed.
        include: Patterns for the names of the tools to take; by default, all.
        exclude: Patterns for those to leave out.
        prefix: Put before each tool's name.
        options: The options of `@tool`, for each pattern or name.
    """

    def __init__(
        self,
        name: str,
        *,
        command: Sequence[str | os.PathLike[str]] | None = None,
        env: Values | None = None,
        cwd: str | os.PathLike[str] | None = None,
        url: str | None = None,
        headers: Values | None = None,
        trust_hints: bool = False,
        shared: bool = False,
        max_sessions: int | None = None,
        idle_timeout: float = 900,
        include: Sequence[str] | None = None,
        exclude: Sequence[str] = (),
        prefix: str = "",
        options: Mapping[str, Mapping[str, Any]] | None = None,
    ) -> None:
        super().__init__(name, include, exclude, prefix, options, env=env, headers=headers)
        if (command is None) == (url is None):
            raise DefinitionError(f"{self} takes either command=[...] or url=...")
        if url is not None:
            if env or cwd:
                raise DefinitionError(f"{self}: env and cwd are for a command. A URL takes headers.")
            for _, value in parse_qsl(self._web_address("url", url).query):
                self._credentials.keep(value, for_good=True)
        elif headers:
            raise DefinitionError(f"{self}: headers are for a URL. A command takes env.")
        words = command if isinstance(command, list | tuple) else []
        self._command: list[Any] = [os.fspath(w) if isinstance(w, os.PathLike) else w for w in words]
        if url is None and not (self._command and is_strings(self._command)):
            raise DefinitionError(
                f'{self}: command must be a list of words, such as ["uvx", "mcp-server-git"].'
            )
        if max_sessions is None:
            max_sessions = _MOST_HTTP_SESSIONS if url else _MOST_PROCESSES
        if not isinstance(max_sessions, int) or not is_positive(max_sessions):
            raise DefinitionError(f"{self}: max_sessions must be a whole number from 1 up.")
        if not is_positive(idle_timeout):
            raise DefinitionError(f"{self}: idle_timeout must be a number of seconds above 0.")
        if not isinstance(shared, bool):
            raise DefinitionError(f"{self}: shared must be True or False.")
        self._is_shared = shared
        self._max_sessions = max_sessions
        self._idle_timeout = idle_timeout
        self._cwd = os.fspath(cwd) if cwd else None
        self._url = url
        self._trusts_hints = trust_hints

    def _identity(self) -> Any:
        return self._command, self._cwd, self._url, self._trusts_hints

    def _offers(self) -> list[Offer]:
        async def fetch() -> tuple[list[Any], str | None]:
            connections = Connections()
            try:
                return await self._connect(connections).list_tools()
            except ToolError as error:
                raise Unavailable(self._credentials.hide(error.message)) from None
            finally:
                await connections.close()

        entries, fault = wait_for(fetch())
        offers = offers_of(entries, self._credentials.hide, trusts_hints=self._trusts_hints)
        return [*offers, Offer(name="later_pages", fault=self._credentials.hide(fault))] if fault else offers

    def _connect(self, connections: Connections) -> "McpSession":
        from .http import HttpChannel
        from .session import McpSession
        from .stdio import StdioChannel

        if self._url:
            channel = HttpChannel(self._url, self._credentials)
        else:
            channel = StdioChannel(str(self), self._command, self._cwd, self._credentials)
        return McpSession(str(self), channel, connections)

    def _sessions(self, connections: Connections) -> Sessions:
        if self not in connections.by_source:
            connections.by_source[self] = Sessions(
                str(self),
                functools.partial(self._connect, connections),
                connections,
                shared=self._is_shared,
                limit=self._max_sessions,
                idle_timeout=self._idle_timeout,
            )
        return connections.by_source[self]

    async def _call(self, offer: Offer, arguments: dict[str, Any], context: Context) -> Any:
        from .session import SESSION_LOST

        async def report(progress: float, total: float | None, message: str | None) -> None:
            context.progress(message or f"{progress:g}" + (f" of {total:g}" if total else ""))

        async def make(link: "McpSession") -> dict[str, Any]:
            return await link.call(offer.target["tool"], arguments, report, as_task="as_task" in offer.target)

        arguments = {offer.target["names"].get(name, name): value for name, value in arguments.items()}
        sessions = self._sessions(context._connections)
        try:
            answer = await sessions.call(context, make)
        except ToolError as error:
            if error.code != SESSION_LOST:
                raise
            context.progress(f"{self} has forgotten the session, so a new one is opened")
            answer = await sessions.call(context, make)
        return await result_of(offer.name, answer, functools.partial(self._save, context))
