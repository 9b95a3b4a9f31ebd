"""The workflow that runs a Pydantic AI agent."""

from typing import TYPE_CHECKING, Any

from pydantic_ai import UsageLimits
from pydantic_ai._utils import disable_threads
from pydantic_ai.durable_exec import replay_scope

from ...errors import DefinitionError
from ...runtime.loop.active_task import TaskFailed
from ...tools.context import Context, Usage
from ...tools.files import Files
from ..flow.flow import Flow
from ..task_context import TaskContext
from .agent_run import AgentRun, current_run
from .tool_holder import ToolHolder

if TYPE_CHECKING:
    from .binding import Binding

_NO_LIMITS = UsageLimits(request_limit=None)  # the run's own `Limits` hold instead


async def run_agent(binding: "Binding", flow: Flow, arguments: dict[str, Any]) -> Any:
    context, holder = flow._context, flow._context.workflow.agent
    assert isinstance(holder, ToolHolder)
    _check_run(binding, context)
    deps = binding.deps_from(arguments, _context_for_deps(context))
    current_run.set(AgentRun(flow._execution, context, holder.tool_for, context.limits()))
    # No thread can wake a workflow's loop, so plain functions run on the loop itself.
    with disable_threads(), replay_scope():
        result = await binding.agent.run(flow.goal, deps=deps, usage_limits=_NO_LIMITS, infer_name=False)
    return result.output


def _check_run(binding: "Binding", context: TaskContext) -> None:
    """Refuses what Triga does in its own model clients, and so cannot do here."""
    fork = context.claim.submission.fork
    if not context.given_goal.strip():
        raise TaskFailed(f"{binding.name} needs a goal, which is its prompt.", code="bad_input")
    if context.definitions.policies.redaction.towards_model:
        raise DefinitionError(f"{binding} calls its own model, so Redaction(towards_model=True) cannot hold.")
    if fork and fork.model:
        raise DefinitionError(f"{binding} calls its own model, so a fork cannot give it another.")


def _context_for_deps(context: TaskContext) -> Context:
    claim, submission = context.claim, context.claim.submission
    return Context(
        run_id=claim.run_id,
        trace_id=claim.trace_id,
        idempotency_key=claim.item,
        files=Files(context.files, [file["id"] for file in submission.files]),
        usage=Usage(),
        user=submission.user,
        tenant=submission.tenant,
        scopes=submission.scopes,
    )
