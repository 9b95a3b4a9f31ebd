"""The capability through which Pydantic AI hands Triga each model call, tool call and other operation."""

import contextlib
from collections.abc import AsyncGenerator, Callable, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

from pydantic_ai import DeferredToolRequests, DeferredToolResults, RunContext
from pydantic_ai.durable_exec import (
    BaseDurabilityCapability,
    BoundDurableOperation,
    DurableOperation,
    DurableOperationBackend,
    ModelCompactMessagesId,
    ModelRequestId,
    ParameterTransport,
    ParameterTransports,
    ToolsetCallToolId,
    conversation_id_from_run_id,
    record_durable_unit,
)
from pydantic_ai.models import Model
from pydantic_ai.toolsets import AbstractToolset

from .agent_run import current_run
from .local_steps import charge, run_locally
from .run_context import ENGINE
from .tool_steps import call_in_pool

_model_in_use: ContextVar[Model] = ContextVar("model_in_use")


@dataclass(frozen=True)
class _Step(BoundDurableOperation[Any, Any, Any]):
    _operation: DurableOperation[Any, Any, Any]

    @property
    def operation(self) -> DurableOperation[Any, Any, Any]:
        return self._operation

    async def __call__(self, params: Any, *, config: object | None = None) -> Any:
        run, id = current_run.get(), self._operation.operation_id
        if isinstance(id, ToolsetCallToolId):
            run.count("tool_calls")
            step = call_in_pool(run, id.toolset_id, params)
        elif isinstance(id, ModelRequestId | ModelCompactMessagesId):
            run.count("turns")
            step = run_locally(run, self._operation, params, _model_in_use.get())
        else:
            step = run_locally(run, self._operation, params)
        try:
            result = self._operation.result_codec.load(await step)
        finally:
            record_durable_unit(executed=run.is_live)
        if (usage := getattr(result, "usage_delta", None)) and usage.requests:
            await charge(run, usage)
        return result


class _Transports(ParameterTransports, ParameterTransport[Any, Any]):
    def dynamic_get_tools(self, toolset: Any) -> ParameterTransport[Any, Any]:
        """With any transport but its default, Pydantic AI builds a dynamic toolset only within a step."""
        return self

    def dump(self, params: Any) -> Any:
        return params

    def load(self, payload: Any, *, runtime: object) -> Any:
        return payload


class _Backend(DurableOperationBackend[Any]):
    parameter_transports = _Transports()

    def bind(self, operation: DurableOperation[Any, Any, Any]) -> _Step:
        return _Step(operation)

    def config_for_tool(self, operation: Any, *, tool: object | None, tool_name: str) -> dict[str, Any]:
        return {}

    def registrations(self) -> Sequence[Callable[..., object]]:
        return ()


class TrigaDurability(BaseDurabilityCapability[Any]):
    """Outside a run of Triga, it does nothing."""

    engine_spec = ENGINE
    _records_wrapper_toolset_leaves = True

    @property
    def toolsets(self) -> dict[str, AbstractToolset[Any]]:
        """The toolsets whose calls are steps, by their IDs."""
        return {id: each.wrapped for id, each in self._toolsets_by_id.items()}

    @property
    def in_durable_context(self) -> bool:
        return current_run.get(None) is not None

    def get_durable_operation_backend(self) -> DurableOperationBackend[Any]:
        return _Backend()

    def get_default_run_id(self) -> str | None:
        return current_run.get().context.claim.item if self.in_durable_context else None

    def get_default_conversation_id(self, run_id: str) -> str | None:
        return conversation_id_from_run_id(run_id) if self.in_durable_context else None

    def get_run_clock(self) -> Callable[[], datetime] | None:
        run = current_run.get(None)
        return run and (lambda: datetime.fromtimestamp(run.execution.loop.now, UTC))

    async def handle_deferred_tool_calls(
        self, ctx: RunContext[Any], *, requests: DeferredToolRequests
    ) -> DeferredToolResults | None:
        """Lets a call that needs approval go on to its step, which asks a person before the tool runs.

        The agent's own handlers have been asked first. A tool that is no step would run unasked, so is left.
        """
        run = current_run.get(None)
        if run is None:
            return None
        ids = [call.tool_call_id for call in requests.approvals if self._is_step(ctx, call.tool_name)]
        run.unapproved.update(ids)
        return requests.build_results(approvals=dict.fromkeys(ids, True))

    def _rolls_up_child_workflow_usage(self) -> bool:
        """What a tool adds to `ctx.usage` in its pool is added to the agent's."""
        return True

    def _is_step(self, ctx: RunContext[Any], name: str) -> bool:
        tool = ctx.tool_manager and ctx.tool_manager.get_tool_def(name)
        return bool(tool and tool.durable is not False and tool.toolset_id in self._toolsets_by_id)

    @contextlib.asynccontextmanager
    async def _model_request_dispatch_scope(self, ctx: RunContext[Any], model: Model) -> AsyncGenerator[None]:
        _model_in_use.set(model)
        async with current_run.get().model_lock:
            yield
