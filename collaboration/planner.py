"""The Planner: turns a goal, or the gaps in an attempt at it, into tasks."""

from collections.abc import Mapping
from typing import Any

from pydantic import ValidationError

from ..errors import explain
from ..runtime.agent import Agent, only_reads, summary_of, tool_specs
from ..runtime.context.task_config import TaskConfig
from ..runtime.models.schemas import inline_references
from ..runtime.output import UnusableReply, object_schema, read_object
from ..runtime.schema.commands import TaskResult
from ..runtime.schema.run_state import RunState
from ..runtime.schema.runs import Failure, TaskView
from ..tools.identity import Identity
from . import short_plans
from .evidence import record_of
from .plans import Plan, tasks_of
from .prompts.excerpts import quote
from .task_context import TaskContext, planned_tasks
from .team import Team

_DUTY = """\
You are the Planner. Split the goal into as few tasks as will do, and give each to one of the agents.
Give each task a short id, and an instruction that is clear without the rest of the plan.
In "needs", list the ids of other tasks whose results it uses, or give []. Tasks run in parallel if they can.
{ending}
Only for work on a long list: a task with "each": "<id>" is done once for each item of that task's result, \
and one with "reduce": "<id>" sums such a list up.
A task with "tool" and "args" is that one call, and its result is the tool's. In "args", "{{item}}" stands \
for the item and "{{<id>}}" for a task's result.

The agents:"""

_ANSWER = "Plan no task to check or to word the final answer: an Inspector does that."
_ANSWER_FROM = (
    "The user's answer is the result of the last task of {}, so give it one that needs all that it must know."
)

_REPLAN = """\
Plan only the tasks that close these gaps. Those that succeeded are kept, and a new task may need them.
To replace a task's result, give the new task the same id."""


async def plan(context: TaskContext) -> TaskConfig | TaskResult:
    team, claim = context.team, context.claim
    is_replan = claim.spec.round > 1
    run_state = await context.run_state() if is_replan else RunState()

    caller = claim.submission
    agents = [agent for agent in team.agents.values() if caller.has(agent.requires)]
    if not agents:
        return TaskResult(
            error=Failure(code="forbidden", message=f"The user may use no agent of {team.name}.")
        )
    short_form, earlier = short_plans.ShortForm(agents, caller, team.answer_from), planned_tasks(run_state)

    async def judge(text: str) -> TaskResult:
        # Either form is read, since the model may have changed since it was asked.
        reply = read_object(text)
        is_short = "tools" in reply and "tasks" not in reply
        made = short_form.plan_of(reply["tools"], earlier) if is_short else _plan_of(reply, earlier)
        acted = await _tasks_that_acted(context) if is_replan else ()
        tasks = tasks_of(made, team.info, claim.spec.round, earlier, acted)
        tasks = short_plans.as_steps(tasks) if is_short else tasks
        return TaskResult(output=made.model_dump(exclude_defaults=True), tasks=tasks)

    if context.plans_in_short():
        duty, schema, replan = short_form.duty, short_form.schema, short_plans.REPLAN
    else:
        duty, schema, replan = _duty(team, agents, caller), _schema(agents), _REPLAN
    opening = [f"Goal: {claim.submission.goal}", *context.attachments()]
    if is_replan:
        opening += [
            f"The work so far:\n\n{await record_of(context, team.planner, run_state)}",
            f"The gaps:\n{claim.spec.instruction}",
            replan,
        ]
    return context.config(team.planner, opening, duty=duty, reply_schema=schema, judge=judge)


async def _tasks_that_acted(context: TaskContext) -> set[str]:
    """What an item did counts as its map's."""
    ledger = await context.ledger()
    return {call.root.parent or call.root.id for call in (*ledger.writes, *ledger.denials)}


def _plan_of(reply: dict[str, Any], earlier: Mapping[str, TaskView]) -> Plan:
    try:
        # Only its tasks are read: a model cannot excuse its plan from inspection.
        made = Plan.model_validate({"tasks": reply.get("tasks")})
    except ValidationError as error:
        raise UnusableReply(explain(error)) from None
    for task in made.tasks:
        task.tool = task.tool and task.tool.partition("(")[0]  # small models copy it as it is described
        if task.id not in earlier:  # small models list a task among its own needs, and mean nothing by it
            task.needs = [need for need in task.needs if need != task.id]
    return made


def _duty(team: Team, agents: list[Agent], caller: Identity) -> str:
    result = _ANSWER_FROM.format(team.answer_from.name) if team.answer_from else _ANSWER
    return "\n".join([_DUTY.replace("{ending}", result), *(_describe(agent, caller) for agent in agents)])


def _describe(agent: Agent, caller: Identity) -> str:
    lines = [f"- {agent.name}: {summary_of(agent)}"]
    for spec in tool_specs(agent, caller):
        purpose = short_plans.gist_of(spec.description)
        effect = "only reads" if only_reads(agent.tools[spec.name]) else "changes something"
        lines.append(
            f"    tool {spec.name}({_parameters(spec.parameters)}), which {effect}: {purpose}".removesuffix(
                ": "
            )
        )
    return "\n".join(lines if lines[1:] else [*lines, "    It has no tools."])


def _parameters(schema: dict[str, Any]) -> str:
    required = schema.get("required", ())
    fields = inline_references(schema).get("properties", {})
    return ", ".join(
        f"{name}{'' if name in required else '?'}: {_type(field)}" for name, field in fields.items()
    )


def _type(schema: Any) -> str:
    """Returns a JSON schema in the few words that a plan needs."""
    if not isinstance(schema, dict):
        return "any"
    if "enum" in schema and len(schema["enum"]) <= 10:
        return " | ".join(map(quote, schema["enum"]))
    if forms := schema.get("anyOf") or schema.get("oneOf"):
        return " | ".join(map(_type, forms))
    if "properties" in schema:
        return f"{{{_parameters(schema)}}}"
    kind = schema.get("format") or schema.get("type", "any")
    if kind == "array":
        return f"list of {_type(schema.get('items'))}"
    return " | ".join(kind) if isinstance(kind, list) else kind


def _schema(agents: list[Agent]) -> dict[str, Any]:
    text = {"type": "string"}
    names = {"type": "array", "items": text}
    task = object_schema(
        id=text, agent=text | {"enum": [agent.name for agent in agents]}, instruction=text, needs=names
    )
    task["properties"] |= {
        "expects": text | {"description": "What the result must hold"},
        "optional": {"type": "boolean", "description": "Whether the goal can be met without it"},
        "each": text,
        "tolerate": {"type": "number", "description": "How many items may fail; below 1, what share"},
        "reduce": text,
        "tool": text,
        "args": text | {"description": "A JSON object"},
    }
    return object_schema(tasks={"type": "array", "items": task, "minItems": 1})
