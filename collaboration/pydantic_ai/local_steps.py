"""Runs a model call, or another operation that is no tool call, as a step on the workflow's own worker."""

import logging
from dataclasses import replace
from typing import Any

from pydantic_ai import RunUsage
from pydantic_ai.durable_exec import DurableOperation, JournalOperationNamer, durable_unit_scope
from pydantic_ai.durable_exec._model_error_codec import decode_model_error, encode_model_error
from pydantic_ai.exceptions import ModelAPIError, ModelRetry, UserError
from pydantic_ai.models import Model

from ...errors import ToolError
from ...runtime.context.task_config import TaskConfig
from ...runtime.loop.active_task import ActiveTask, ClaimLost, TaskFailed
from ...runtime.schema.commands import Spend
from ...runtime.schema.runs import STEP
from ..flow.steps import Local
from ..task_context import TaskContext
from .agent_run import AgentRun
from .model_calls import ModelCall
from .run_context import fields_of, restored

log = logging.getLogger(__name__)

_MODEL_ERROR = "$model_error"
"""The key of a result that stands for a model's error. Fallbacks need its class, which no code can tell."""
_RAISED_AGAIN = {"user_error": UserError, "model_retry": ModelRetry}
_NAMER = JournalOperationNamer("")


async def run_locally(
    run: AgentRun, operation: DurableOperation[Any, Any, Any], params: Any, model: Model | None = None
) -> Any:
    """Returns the operation's result as JSON. Given a `model`, the step is metered as a call of that."""
    name = _NAMER.operation_name(operation.operation_id).removeprefix("__")
    holder = "ctx" if hasattr(params, "ctx") else "run_context"
    # The live context belongs to the workflow's loop, and a replay would lose what the step did to it.
    ctx = getattr(params, holder)
    fields = fields_of(ctx)

    async def step(task: ActiveTask, context: TaskContext, config: TaskConfig) -> Any:
        run.is_live = True
        try:
            own = replace(params, **{holder: restored(fields, ctx.deps, ctx.agent)})
            with durable_unit_scope():
                if model is None:
                    result = await operation.handler(own)
                else:
                    result = await ModelCall(task, config, context.store, model).make(operation.handler, own)
            return operation.result_codec.dump(result)
        except (ClaimLost, TaskFailed):
            raise
        except ModelAPIError as error:
            plain = ModelAPIError(error.model_name, error.message)
            return {_MODEL_ERROR: encode_model_error(error) or encode_model_error(plain)}
        except Exception as error:
            raise _failure_of(name, error) from None

    outcome = await run.execution.begin(STEP, {"function": name}, Local(step))
    if error := outcome.get("error"):
        kind = _RAISED_AGAIN.get(error["code"])
        raise kind(error["message"]) if kind else ToolError(error["message"], code=error["code"])
    result = outcome.get("result")
    if isinstance(result, dict) and _MODEL_ERROR in result:
        raise decode_model_error(result[_MODEL_ERROR]) or ModelAPIError("", str(result[_MODEL_ERROR]))
    return result


async def charge(run: AgentRun, usage: RunUsage) -> None:
    """Charges the run for model calls that a step has made itself, as a tool does that asks another agent."""

    async def step(task: ActiveTask, context: TaskContext, config: TaskConfig) -> None:
        tokens, cost = (usage.input_tokens, usage.output_tokens), float(usage.cost or 0)
        task.spend(Spend(config.agent.name, "delegated", *tokens, cost, usage.requests, unpriced=not cost))

    async with run.model_lock:  # a spend releases the reservation of a call in flight
        await run.execution.begin(STEP, {"function": "model.charge"}, Local(step))


def _failure_of(name: str, error: Exception) -> ToolError:
    for code, kind in _RAISED_AGAIN.items():
        if isinstance(error, kind):
            return ToolError(str(error), code=code)
    log.warning("The step %s raised", name, exc_info=error)
    return ToolError(f"{name} failed with {type(error).__name__}: {error}", code="step_failed")
