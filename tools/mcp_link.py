"""One session with an MCP server, and what can be known of a call that fails in it."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Callable
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, Protocol

from mcp import Client, MCPError
from mcp.shared.dispatcher import ProgressFnT
from mcp.shared.exceptions import ConnectionClosedError
from mcp_types import (
    CONNECTION_CLOSED,
    INTERNAL_ERROR,
    INVALID_REQUEST,
    PARSE_ERROR,
    REQUEST_TIMEOUT,
    CallToolResult,
    Tool,
)

from ..errors import ToolError
from .connections import Connections
from .credentials import unlogged_urls
from .remote import CONNECT_TIMEOUT, Unanswered, leaves_doubt, never_sent, too_large, unanswered

SESSION_LOST = "session_lost"
_MOST_TOOLS = 5000
# The SDK gives these codes to an answer that it could not read, too.
_UNREAD = (CONNECTION_CLOSED, INVALID_REQUEST, PARSE_ERROR, REQUEST_TIMEOUT)


@dataclass
class Exchange:
    """What the channel saw of one request."""

    was_sent: bool = False
    status: int | None = None
    had_session: bool = False
    is_too_large: bool = False


# The SDK sends each request in its caller's context.
exchange: ContextVar[Exchange] = ContextVar("exchange")


class Channel(Protocol):
    def open(self, on_end: Callable[[], None]) -> contextlib.AbstractAsyncContextManager[Any]:
        """A transport for the SDK. It calls `on_end` once the server is gone."""
        ...

    async def prepare(self) -> None:
        """Before each request."""

    def trouble(self) -> str | None:
        """What it knows of why the server does not answer."""


class Link:
    """A session is never mended. Once spent, it takes no new call, and closes after its last."""

    def __init__(self, source: str, channel: Channel, connections: Connections) -> None:
        self.is_spent = False
        self._source = source
        self._channel = channel
        self._users = 0
        self._opened: asyncio.Future[Client | BaseException] = asyncio.get_running_loop().create_future()
        self._lifetime = connections.hold(self._live())

    async def list_tools(self) -> list[Tool]:
        tools: list[Tool] = []
        try:
            async with self._use() as client, asyncio.timeout(CONNECT_TIMEOUT):
                page = await client.list_tools()
                while page.next_cursor and len(tools) <= _MOST_TOOLS:
                    tools += page.tools
                    page = await client.list_tools(cursor=page.next_cursor)
        except Exception as error:
            reason = self._reason(error)
            raise ToolError(f"The tools of {self._source} cannot be listed: {reason}.") from None
        if len(tools := tools + page.tools) > _MOST_TOOLS:
            raise ToolError(f"{self._source} lists over {_MOST_TOOLS:,} tools.")
        return tools

    async def call(self, name: str, arguments: dict[str, Any], report: ProgressFnT) -> CallToolResult:
        exchange.set(seen := Exchange())
        try:
            async with self._use() as client:
                return await client.call_tool(name, arguments, progress_callback=report)
        except asyncio.CancelledError:
            if seen.was_sent:
                raise
            raise never_sent(self._source, "the call was stopped before the server was ready") from None
        except ToolError:
            raise
        except Exception as error:
            raise self._verdict(error, seen) from None

    @contextlib.asynccontextmanager
    async def _use(self) -> AsyncIterator[Client]:
        self._users += 1
        try:
            client = await asyncio.shield(self._opened)
            if not isinstance(client, Client):
                raise client
            await self._channel.prepare()
            try:
                with unlogged_urls():
                    yield client
            except (asyncio.CancelledError, ConnectionClosedError):
                self.is_spent = True  # a server that is stuck in one call may answer no other
                raise
        finally:
            self._users -= 1
            self._close_if_done()

    async def _live(self) -> None:
        """One task enters and leaves the client, as its task groups require."""
        exchange.set(seen := Exchange())
        failure: BaseException = ConnectionError("the connection was closed")
        try:
            with unlogged_urls():
                transport = self._channel.open(self._spend)
                client = Client(transport, cache=None, validate_tool_results=False)
                async with asyncio.timeout(CONNECT_TIMEOUT) as patience, client:
                    patience.reschedule(None)
                    self._opened.set_result(client)
                    await asyncio.Future()
        except Exception as error:
            failure = ConnectionError(f"it answered {seen.status}") if (seen.status or 0) >= 300 else error
            while isinstance(failure, ExceptionGroup):
                failure = failure.exceptions[0]
        finally:
            self.is_spent = True
            if not self._opened.done():
                self._opened.set_result(failure)

    def _spend(self) -> None:
        self.is_spent = True
        self._close_if_done()

    def _close_if_done(self) -> None:
        if self.is_spent and not self._users and not self._lifetime.cancelling():
            self._lifetime.cancel()

    def _verdict(self, error: Exception, seen: Exchange) -> ToolError | Unanswered:
        reason, status = self._reason(error), seen.status or 200
        if not seen.was_sent:
            return never_sent(self._source, reason)
        if seen.is_too_large:
            return too_large(self._source)
        if status in (400, 404) and seen.had_session:
            self._spend()
            return ToolError(f"{self._source} refused the call: {reason}.", code=SESSION_LOST)
        if 300 <= status < 400:
            return ToolError(f"{self._source} redirects the call elsewhere, which is not followed.")
        if leaves_doubt(status):
            return unanswered(self._source, f"it failed with status {status} ({reason})")
        if status >= 400:
            return ToolError(f"{self._source} answered {status}: {reason}.")
        # An internal error is the protocol's own 500.
        if isinstance(error, MCPError) and error.code not in (*_UNREAD, INTERNAL_ERROR):
            return ToolError(f"{self._source} answered with an error: {reason}.")
        return unanswered(self._source, reason)

    def _reason(self, error: BaseException) -> str:
        if isinstance(error, TimeoutError):
            said = f"it did not answer within {CONNECT_TIMEOUT:g} s"
        elif isinstance(error, MCPError) and error.code == PARSE_ERROR:
            said = "a message could not be read"  # the SDK's text is that of a validation error
        elif isinstance(error, MCPError | OSError | ToolError):
            said = str(error).rstrip(".")
        else:  # a validation error quotes a part of its input, which may be a part of a secret
            said = type(error).__name__
        is_silent = isinstance(error, TimeoutError | ConnectionClosedError)
        return f"{said} ({trouble})" if is_silent and (trouble := self._channel.trouble()) else said
