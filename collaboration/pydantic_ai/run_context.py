"""Tells Pydantic AI what kind of engine Triga is, and carries its `RunContext` into a step."""

import copy
from typing import Any

from pydantic_ai import RunContext
from pydantic_ai.agent import AbstractAgent
from pydantic_ai.durable_exec import JSON_CODEC, DurabilityEngineSpec, DurableRunContext
from pydantic_ai.durable_exec._run_context import restore_tracer

ENGINE = DurabilityEngineSpec(
    engine_name="Triga",
    durable_unit_noun="step",
    durable_container_noun="run",
    codec=JSON_CODEC,
    toolset_lifecycles={
        "function": "enter-outside-durable",
        "mcp": "enter-outside-durable",
        "dynamic": "enter-never",
    },
    # A toolset that came later would have no pool, and its tools would run again at each resume.
    unsupported_runtime_toolset_kinds=frozenset({"function", "mcp", "dynamic"}),
    thread_wakeable_loop=False,
    _records_unit_failures=True,
)


class StepRunContext(DurableRunContext[Any]):
    def unavailable_field_message(self, name: str) -> str:
        return (
            f"ctx.{name} is not available here, since Triga runs a tool apart from its agent. "
            "Give the tool what it needs as an argument, or in the deps."
        )


def fields_of(ctx: RunContext[Any]) -> dict[str, Any]:
    """Returns what a step may read of the context. The step's own usage must not change the run's."""
    return StepRunContext.serialize_run_context(ctx) | {"usage": copy.deepcopy(ctx.usage)}


def restored(fields: dict[str, Any], deps: Any, agent: AbstractAgent[Any, Any] | None) -> RunContext[Any]:
    ctx = StepRunContext.restore(fields, deps=deps, agent=agent, engine_spec=ENGINE)
    restore_tracer(ctx, agent)
    return ctx
