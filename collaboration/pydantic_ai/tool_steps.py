"""Makes a Pydantic AI tool call an ordinary call of a Triga tool, and gives the agent its outcome."""

import contextlib
import json
from dataclasses import replace
from typing import Any

from pydantic import TypeAdapter
from pydantic_ai import ApprovalRequired, ModelRetry, ToolDefinition
from pydantic_ai.durable_exec import JSON_CODEC, DynamicToolsetCallToolParams, ToolsetCallToolParams
from pydantic_ai.exceptions import ToolFailed
from pydantic_ai.toolsets.function import FunctionToolsetTool

from ...errors import ToolError
from ...runtime.schema import events as ev
from ...tools.approval import Approval
from .agent_run import AgentRun
from .run_context import fields_of

WRAPPED = "$pydantic_ai"
"""The key of a result that is more than a value, such as one with events or messages for the agent."""

_ANY = TypeAdapter[Any](Any)


async def call_in_pool(
    run: AgentRun, toolset_id: str, params: ToolsetCallToolParams | DynamicToolsetCallToolParams
) -> Any:
    """Returns the JSON of the call's `CallToolResult`, or raises what the agent should hear of a failure."""
    found = params.tool if isinstance(params, ToolsetCallToolParams) else params
    assert found
    name = (isinstance(found, FunctionToolsetTool) and found.original_name) or params.name
    context = {
        "toolset": toolset_id,
        "name": name,
        "definition": JSON_CODEC.dump(ToolDefinition, found.tool_def),
        "fields": JSON_CODEC.dump(dict[str, Any], fields_of(params.ctx) | {"prompt": run.context.given_goal}),
        "input": run.context.input,
    }
    tool = replace(run.tool_for(toolset_id, name), context=context)
    if params.ctx.tool_call_id in run.unapproved and params.ctx.tool_call_approved:
        approval = replace(tool.options.approval or Approval(), when=None)
        tool = replace(tool, options=replace(tool.options, approval=approval))
    args = _arguments_of(found, params) if isinstance(found, FunctionToolsetTool) else params.tool_args
    outcome = await run.execution.begin(tool.name, _as_json(args), tool)
    if error := outcome.get("error"):
        raise _exception_for(error)
    result = outcome.get("result")
    return result[WRAPPED] if isinstance(result, dict) and WRAPPED in result else record_of(result)


def record_of(value: Any) -> dict[str, Any]:
    """Returns the JSON of a `CallToolResult` that is a value and no more, which the journal keeps bare."""
    return {"kind": "tool_return", "result": value, "content_file_digests": []}


def _arguments_of(tool: FunctionToolsetTool[Any], params: Any) -> Any:
    """Returns the arguments as the model sent them, unless a hook has changed them since.

    Validated ones may differ at each replay, as in the order of a set, and the pool validates them anyway.
    """
    ctx, values = params.ctx, params.tool_args
    with contextlib.suppress(ValueError):
        sent = ctx._tool_call.args_as_dict() if ctx._tool_call else {}
        validated = tool.args_validator.validate_json(json.dumps(sent), context=ctx.validation_context)
        if _as_json(validated) == _as_json(values):
            return sent
    # The fields of a function's only parameter, if that is a model, are the tool's parameters.
    only = getattr(getattr(tool.call_func, "__self__", None), "single_arg_name", None)
    return values[only] if only else values


def _as_json(value: Any) -> Any:
    return _ANY.dump_python(value, mode="json", by_alias=True, exclude_unset=True, round_trip=True)


def _exception_for(error: ev.Error) -> Exception:
    message = error["message"]
    match error["code"]:
        case "model_retry" | "bad_arguments":
            return ModelRetry(message)
        case "approval_required":
            with contextlib.suppress(ValueError):
                return ApprovalRequired(json.loads(message))
            return ApprovalRequired()
        case "tool_failed":  # in Pydantic AI, an error that the tool did not expect ends the run
            return ToolError(message, code="tool_failed")
        case _:
            return ToolFailed(message)
