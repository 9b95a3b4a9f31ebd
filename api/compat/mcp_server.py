"""An MCP server in which each entry is a tool. It keeps no session, so any replica can serve any request."""

import asyncio
import math
from contextlib import aclosing
from importlib.metadata import version
from typing import Any

from mcp import types
from mcp.server import Server, ServerRequestContext
from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
from pydantic import Field
from starlette.datastructures import Headers
from starlette.types import Receive, Scope, Send

from ...control_plane.catalogue import EntryInfo
from ...control_plane.json_limits import RequestBody
from ...control_plane.requests import MAX_BODY, RunRequest
from ...errors import RequestError, TrigaError
from ...runtime.schema import events as ev
from ...runtime.schema.runs import RunView
from ..problems import as_bad_request
from ..service import Service
from . import run_answers

_VERSION = version("triga")
_RESULT_FIELDS = {"id", "trace_id", "status", "output", "error"}


class _Arguments(RequestBody, extra="forbid"):
    goal: str = Field(
        description="What is to be done, with every fact that it needs. Or the reply to a question."
    )
    session: str = Field(default="", description="Calls that give the same name are one conversation.")
    waiting: str = Field(
        default="", description="To go on after a result that ended in [Waiting: ID], that ID."
    )


class _WorkflowArguments(_Arguments):
    goal: str = Field(default="", description="The reply to a question, or a goal if the workflow takes one.")
    input: Any = None


def _schema_of(entry: EntryInfo) -> dict[str, Any]:
    if entry.parameters is None:
        return _Arguments.model_json_schema() | {"title": "Goal"}
    schema: dict[str, Any] = _WorkflowArguments.model_json_schema() | {"title": "Input"}
    parameters = dict(entry.parameters)
    if "$defs" in parameters:
        schema["$defs"] = parameters.pop("$defs")
    schema["properties"]["input"] = parameters
    return schema


class McpEndpoint:
    """Serves one request, for the caller that `service` acts for."""

    def __init__(self, service: Service) -> None:
        self._service = service
        self._header_key: str | None = None

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        self._header_key = Headers(scope=scope).get("idempotency-key") or None
        server = Server("triga", version=_VERSION, on_list_tools=self._list, on_call_tool=self._call)
        manager = StreamableHTTPSessionManager(server, stateless=True, max_request_body_size=MAX_BODY)
        async with manager.run():
            await manager.handle_request(scope, receive, send)

    async def _list(self, context: ServerRequestContext[Any], params: Any) -> types.ListToolsResult:
        tools = []
        for entry in await self._service.entries():
            description = entry.description or f"Gives a goal to {entry.name}, and returns its answer."
            tools.append(types.Tool(name=entry.name, description=description, input_schema=_schema_of(entry)))
        return types.ListToolsResult(tools=tools)

    async def _call(
        self, context: ServerRequestContext[Any], params: types.CallToolRequestParams
    ) -> types.CallToolResult:
        try:
            key = self._idempotency_key(params)
            run = await self._wait(context, await self._start_run(params, key), may_retry=key is not None)
        except TrigaError as error:
            return types.CallToolResult(content=[types.TextContent(text=error.message)], is_error=True)
        return types.CallToolResult(
            content=[types.TextContent(text=run_answers.answer_of(run, self._service.caller))],
            structured_content=run.model_dump(mode="json", include=_RESULT_FIELDS),
            is_error=run.error is not None,
        )

    def _idempotency_key(self, params: types.CallToolRequestParams) -> str | None:
        """Returns the call's idempotency key. MCP's request IDs cannot serve, as clients reuse them."""
        key = (params.meta or {}).get("idempotency_key", self._header_key)
        if key is not None and not (isinstance(key, str) and 0 < len(key) <= 255):
            raise RequestError("An idempotency key is a text of 1 to 255 characters.")
        return key

    async def _start_run(self, params: types.CallToolRequestParams, key: str | None) -> RunView:
        with as_bad_request():
            given = _WorkflowArguments.model_validate(params.arguments or {})
            request = RunRequest(
                goal=given.goal, entry=params.name, input=given.input, session=given.session or None
            )
        if given.waiting:
            if not given.goal.strip():
                raise RequestError("goal: Give the reply, or any word to ask for the outcome.")
            return await run_answers.rejoin(self._service, given.waiting, given.goal)
        traceparent = (params.meta or {}).get("traceparent", "")
        return await self._service.submit(request, key=key, traceparent=str(traceparent), origin="mcp")

    async def _wait(self, context: ServerRequestContext[Any], run: RunView, *, may_retry: bool) -> RunView:
        """Reports progress until the run ends or waits. A disconnect cancels the run, unless `may_retry`."""
        try:
            async with aclosing(run_answers.follow(self._service, run)) as batches:
                async for batch in batches:
                    started = [each for each in batch if isinstance(each, ev.TaskStarted | ev.ToolStarted)]
                    if started:
                        what = started[-1].data.get("tool") or started[-1].task
                        await context.session.report_progress(started[-1].seq or 0, message=what)
            return await self._service.get(run.id, wait=math.inf)
        except asyncio.CancelledError:
            if not may_retry:
                self._service.abandon(run.id)
            raise
