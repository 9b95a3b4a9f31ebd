"""Runs one of a Pydantic AI agent's tools in a pool."""

import contextlib
import json
from collections.abc import AsyncGenerator, Callable
from typing import Any

from pydantic import ValidationError
from pydantic_ai import ApprovalRequired, FunctionToolset, ModelRetry, RunContext, ToolDefinition
from pydantic_ai.durable_exec import JSON_CODEC, CallToolResult, durable_unit_scope
from pydantic_ai.durable_exec._toolset import (
    record_child_workflow_usage,
    record_tool_call_result,
    run_args_validator,
    stepped_toolset_for_unit,
)
from pydantic_ai.exceptions import ToolFailed
from pydantic_ai.toolsets import AbstractToolset, ToolsetTool

from ...errors import ToolError, explain
from ...tools.context import Context
from ...tools.definition import is_marked
from ...tools.results import to_text
from ..workflow import bind_input
from .binding import Binding
from .run_context import restored
from .tool_steps import WRAPPED, record_of


class PoolCall:
    """The function of a tool. To whatever reads its source, module or return type, it is the user's own."""

    def __init__(self, binding: Binding, place: tuple[str, str] | None = None) -> None:
        """`place` is the toolset's ID and the tool's name, if the tool is known before a run."""
        self._binding, self._place = binding, place
        # A tool of a module of Triga's would count as built in, and a golden case would really run it.
        self.__module__ = getattr(self.__wrapped__, "__module__", None) or "pydantic_ai"

    @property
    def __wrapped__(self) -> Callable[..., Any]:
        toolset: Any = self._place and self._binding.durability.toolsets[self._place[0]]
        return toolset.tools[self._place[1]].function if self._place else AbstractToolset.call_tool

    async def __call__(self, arguments: dict[str, Any], context: Context) -> Any:
        binding, planned = self._binding, context._planned
        step = planned["context"]
        input = bind_input(binding.name, binding.signature, step["input"], context.files._store)
        ctx = restored(step["fields"], binding.deps_from(input, context), binding.agent)
        with durable_unit_scope(), binding.durability._tool_run_context_scope(ctx) as ctx:
            calling = record_tool_call_result(self._call(planned, arguments, ctx))
            result = await record_child_workflow_usage(ctx, calling)
        record = JSON_CODEC.dump(CallToolResult, result)
        value = record.get("result")
        is_plain = record_of(value) | record == record_of(value)
        return value if is_plain and not (isinstance(value, dict) and WRAPPED in value) else {WRAPPED: record}

    async def _call(self, planned: dict[str, Any], arguments: dict[str, Any], ctx: RunContext[Any]) -> Any:
        """Raises a tool's refusal as `ToolError`, so that a write is not recorded as made."""
        async with self._opened(planned["context"], ctx) as (toolset, tool):
            try:
                values = await _validated(tool, arguments, ctx, is_edited=arguments != planned["args"])
                return await toolset.call_tool(tool.tool_def.name, values, ctx, tool)
            except ValidationError as error:
                raise ToolError(explain(error), code="model_retry") from error
            except ApprovalRequired as error:
                failure = ToolError(to_text(error.metadata or {}), code="approval_required")
            except (ModelRetry, ToolFailed) as error:
                code = "model_retry" if isinstance(error, ModelRetry) else ToolError.code
                failure = ToolError(error.message, code=code)
                # What led to the refusal, such as a timeout, tells whether a write may have happened.
                failure.__cause__, failure.__context__ = error.__cause__, error.__context__
                failure.__suppress_context__ = error.__suppress_context__
        raise failure

    @contextlib.asynccontextmanager
    async def _opened(
        self, step: dict[str, Any], ctx: RunContext[Any]
    ) -> AsyncGenerator[tuple[AbstractToolset[Any], ToolsetTool[Any]]]:
        toolset = self._binding.durability.toolsets[step["toolset"]]
        definition = JSON_CODEC.load(ToolDefinition, step["definition"])
        if isinstance(toolset, FunctionToolset):
            yield toolset, toolset.tool_for_tool_def(definition, ctx=ctx, original_name=step["name"])
            return
        async with stepped_toolset_for_unit(toolset, ctx) as opened:
            opened.apply(_refuse_marks)
            yield opened, await opened.get_tool_for_tool_def(definition, ctx)


async def _validated(
    tool: ToolsetTool[Any], arguments: dict[str, Any], ctx: RunContext[Any], *, is_edited: bool
) -> dict[str, Any]:
    """Returns the arguments' values. The tool's own validator has seen only those that the model sent."""
    try:
        values = tool.args_validator.validate_json(json.dumps(arguments), context=ctx.validation_context)
    except ValidationError as error:
        raise ModelRetry(explain(error)) from None
    if is_edited and tool.args_validator_func:
        await run_args_validator(tool, values, ctx)
    return values


def _refuse_marks(toolset: AbstractToolset[Any]) -> None:
    """The call has met the policies by now, so a mark that is found only here would guard nothing."""
    for name, tool in toolset.tools.items() if isinstance(toolset, FunctionToolset) else ():
        if is_marked(tool.function):
            raise ToolError(
                f"{name} is in a dynamic toolset, where @tool cannot be read in time. "
                "Move its options to PydanticAgent(options=...).",
                code="tool_failed",
            )
