"""One session with an MCP server, and what can be known of a call that fails in it."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Awaitable, Callable
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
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
    Request,
    Result,
)

from ...errors import ToolError
from ..connections import Connections
from ..remote.credentials import unlogged_urls
from ..remote.source import CONNECT_TIMEOUT, Unanswered, leaves_doubt, never_sent, too_large, unanswered
from ..results import to_text

SESSION_LOST = "session_lost"
_MOST_TOOLS = 5000
_MOST_EMPTY_PAGES = 20
# The SDK gives these codes to an answer that it could not read, too.
_UNREAD = (CONNECTION_CLOSED, INVALID_REQUEST, PARSE_ERROR, REQUEST_TIMEOUT)


@dataclass
class Exchange:
    """What the channel saw of one request."""

    was_sent: bool = False
    status: int | None = None
    had_session: bool = False
    is_too_large: bool = False
    tool: str | None = None
    as_task: bool = False
    result: dict[str, Any] = field(default_factory=dict)
    """As the server wrote it."""


# The SDK sends each request in its caller's context.
exchange: ContextVar[Exchange] = ContextVar("exchange")


class Channel(Protocol):
    has_state: bool
    """Whether the server can tell this session's calls from others', and so keep something for them."""

    def open(self, on_end: Callable[[], None]) -> contextlib.AbstractAsyncContextManager[Any]:
        """A transport for the SDK. It calls `on_end` once the server is gone."""
        ...

    async def prepare(self) -> None:
        """Before each request."""

    def trouble(self) -> str | None:
        """What it knows of why the server does not answer."""


class McpSession:
    """A session is never mended. Once spent, it takes no new call, and closes after its last."""

    def __init__(self, source: str, channel: Channel, connections: Connections) -> None:
        self.is_spent = False
        self.has_opened = False
        self._source = source
        self._channel = channel
        self._users = 0
        self._opened: asyncio.Future[Client | BaseException] = asyncio.get_running_loop().create_future()
        self.lifetime = connections.hold(self._live())

    @property
    def has_state(self) -> bool:
        return self._channel.has_state

    async def list_tools(self) -> tuple[list[Any], str | None]:
        """Returns the entries as the server wrote them, and why there may be more."""
        tools: list[Any] = []
        try:
            async with self._use() as client, asyncio.timeout(CONNECT_TIMEOUT):
                return tools, await self._read_pages(client, tools)
        except Exception as error:
            reason = self._reason(error)
            raise ToolError(f"The tools of {self._source} cannot be listed: {reason}.") from None

    async def _read_pages(self, client: Client, tools: list[Any]) -> str | None:
        params: dict[str, Any] = {}
        cursors, empty_pages = set(), 0
        while True:
            exchange.set(seen := Exchange())
            try:
                await client.session.send_request(
                    Request[Any, str](method="tools/list", params=params), Result
                )
                page = seen.result.get("tools", seen.result.get("content"))
                if not isinstance(page := [] if page is None and tools else page, list):
                    raise MCPError(code=PARSE_ERROR, message="No list")
            except MCPError as error:
                # A server that is down has not lost its other tools.
                if not tools or isinstance(error, ConnectionClosedError) or (seen.status or 200) >= 300:
                    raise
                return f"the list broke off after {len(tools):,} tools: {self._reason(error):.200}"
            tools += page
            empty_pages += not page
            if len(tools) > _MOST_TOOLS:
                raise ToolError(f"it lists over {_MOST_TOOLS:,}")
            if not (cursor := seen.result.get("nextCursor")):
                return None
            if repr(cursor) in cursors or empty_pages > _MOST_EMPTY_PAGES:
                return "the server's pages never end"
            cursors.add(repr(cursor))
            params = {"cursor": cursor}

    async def call(
        self, name: str, arguments: dict[str, Any], report: ProgressFnT, *, as_task: bool
    ) -> dict[str, Any]:
        """Returns the result as the server wrote it."""
        exchange.set(seen := Exchange(tool=name, as_task=as_task))
        try:
            async with self._use() as client:
                await client.call_tool(name, arguments, progress_callback=report)
                if as_task and isinstance(task := seen.result.get("task"), dict):
                    return await self._result_of(client, task.get("taskId"))
                return seen.result
        except asyncio.CancelledError:
            if seen.was_sent:
                raise
            raise never_sent(self._source, "the call was stopped before the server was ready") from None
        except (ToolError, Unanswered):
            raise
        except Exception as error:
            raise self._verdict(error, seen) from None

    async def _result_of(self, client: Client, task: Any) -> dict[str, Any]:
        """The server answers once the task has ended. It has begun, so no failure here means "not made"."""
        exchange.set(seen := Exchange())
        try:
            await client.session.send_request(
                Request[Any, str](method="tasks/result", params={"taskId": task}), Result
            )
        except MCPError as error:
            raise (
                too_large(self._source)
                if seen.is_too_large
                else unanswered(self._source, self._reason(error))
            ) from None
        return seen.result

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
                transport = self._channel.open(self.close)
                client = Client(transport, cache=None, validate_tool_results=False, middleware=[_unjudged])
                async with asyncio.timeout(CONNECT_TIMEOUT) as patience, client:
                    patience.reschedule(None)
                    self.has_opened = True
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

    def close(self) -> None:
        """Calls that are under way still get their answers."""
        self.is_spent = True
        self._close_if_done()

    def _close_if_done(self) -> None:
        if self.is_spent and not self._users and not self.lifetime.cancelling():
            self.lifetime.cancel()

    def _verdict(self, error: Exception, seen: Exchange) -> ToolError | Unanswered:
        reason, status = self._reason(error), seen.status or 200
        if not seen.was_sent:
            return never_sent(self._source, reason)
        if seen.is_too_large:
            return too_large(self._source)
        if status in (400, 404) and seen.had_session:
            self.close()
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
        elif isinstance(error, MCPError) and error.error.data:
            said = f"{error.error.message} ({to_text(error.error.data)})"
        elif isinstance(error, MCPError | OSError | ToolError):
            said = str(error).rstrip(".")
        else:  # a validation error quotes a part of its input, which may be a part of a secret
            said = type(error).__name__
        is_silent = isinstance(error, TimeoutError | ConnectionClosedError)
        return f"{said} ({trouble})" if is_silent and (trouble := self._channel.trouble()) else said


async def _unjudged(request: Any, send: Callable[[Any], Awaitable[dict[str, Any]]]) -> dict[str, Any]:
    """The SDK refuses a whole result for one odd block or tool. So it is given a stand-in."""
    seen = exchange.get(Exchange())
    if seen.as_task and request.method == "tools/call":
        request = replace(request, params={**request.params, "task": {}})
    result = await send(request)
    if request.method == "initialize":
        about = {"capabilities": {}, "serverInfo": {"name": "", "version": ""}}
        return about | {"protocolVersion": result.get("protocolVersion")}
    if request.method in ("tools/call", "tasks/result") and result.get("resultType") != "input_required":
        seen.result = result
        return {"resultType": "complete", "content": [], "isError": result.get("isError") is True}
    if request.method == "tools/list":
        seen.result, page = (
            result,
            {"resultType": "complete", "cacheScope": "private", "ttlMs": 0, "tools": []},
        )
        if seen.tool:  # within a call, the SDK looks up which of the arguments belong in headers too
            called = [t for t in result["tools"] if isinstance(t, dict) and t.get("name") == seen.tool]
            page |= {"tools": called[:1], "nextCursor": result.get("nextCursor")}
        return page
    return result
