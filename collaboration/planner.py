"""The Planner role: turns a goal into tasks, and in a replan turns the Inspector's gaps into more."""

from collections.abc import Mapping
from typing import Any

from pydantic import ValidationError

from ..errors import explain
from ..runtime.agent import Agent, only_reads, summary_of
from ..runtime.context.task_config import TaskConfig
from ..runtime.models.schemas import inline_references
from ..runtime.output import UnusableReply, object_schema, read_object
from ..runtime.schema.commands import TaskResult
from ..runtime.schema.run_state import RunState
from ..runtime.schema.runs import Failure, TaskView
from . import short_plans
from .evidence import record_of
from .members import Member, member_of
from .plans import Plan, tasks_of
from .prompts.excerpts import quote
from .task_context import TaskContext, planned_tasks
from .team import Team

_INSTRUCTIONS = """\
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
    """Configures a planning task. A replan is also shown the work so far and the gaps to close."""
    team, claim = context.team, context.claim
    is_replan = claim.spec.round > 1
    run_state = await context.run_state() if is_replan else RunState()

    caller = claim.submission
    agents = [agent for agent in team.agents.values() if caller.has(agent.requires)]
    if not agents:
        message = f"The user may use no agent of {team.name}."
        return TaskResult(error=Failure(code="forbidden", message=message))
    goal = await context.goal()
    members = [await member_of(agent, caller, f"{claim.spec.instruction} {goal}") for agent in agents]
    short_form, earlier = short_plans.ShortForm(members, team.answer_from), planned_tasks(run_state)

    async def judge(text: str) -> TaskResult:
        # Either form is read, since the model may have changed since it was asked.
        reply = read_object(text)
        is_short = "tools" in reply and "tasks" not in reply
        new_plan = short_form.plan_of(reply["tools"], earlier) if is_short else _parse_plan(reply, earlier)
        acted = await _tasks_that_acted(context) if is_replan else ()
        tasks = tasks_of(new_plan, team.info, claim.spec.round, earlier, acted, claim.spec.scope)
        tasks = short_plans.as_steps(tasks) if is_short else tasks
        return TaskResult(output=new_plan.model_dump(exclude_defaults=True), tasks=tasks)

    if context.uses_short_plans():
        prompt, schema, replan = short_form.instructions, short_form.schema, short_plans.REPLAN
    else:
        prompt, schema, replan = _instructions(team, members), _plan_schema(agents), _REPLAN
    opening = [f"Goal: {goal}", *context.attachments()]
    if is_replan:
        opening += [
            f"The work so far:\n\n{await record_of(context, team.planner, run_state)}",
            f"The gaps:\n{claim.spec.instruction}",
            replan,
        ]
    return context.config(team.planner, opening, role_prompt=prompt, reply_schema=schema, judge=judge)


async def _tasks_that_acted(context: TaskContext) -> set[str]:
    """Returns the IDs of tasks that made or were denied a write. An item's write counts for its map."""
    ledger = await context.ledger()
    return {call.root.parent or call.root.id for call in (*ledger.writes, *ledger.denials)}


def _parse_plan(reply: dict[str, Any], earlier: Mapping[str, TaskView]) -> Plan:
    try:
        # Only its tasks are read: a model cannot excuse its plan from inspection.
        new_plan = Plan.model_validate({"tasks": reply.get("tasks")})
    except ValidationError as error:
        raise UnusableReply(explain(error)) from None
    for task in new_plan.tasks:
        task.tool = task.tool and task.tool.partition("(")[0]  # small models copy it as it is described
        if task.id not in earlier:  # small models list a task among its own needs, and mean nothing by it
            task.needs = [need for need in task.needs if need != task.id]
    return new_plan


def _instructions(team: Team, members: list[Member]) -> str:
    result = _ANSWER_FROM.format(team.answer_from.name) if team.answer_from else _ANSWER
    return "\n".join([_INSTRUCTIONS.replace("{ending}", result), *map(_describe_member, members)])


def _describe_member(member: Member) -> str:
    agent = member.agent
    lines = [f"- {agent.name}: {summary_of(agent)}"]
    for spec in member.tools:
        purpose = short_plans.first_paragraph(spec.description)
        effect = "only reads" if only_reads(agent.tools[spec.name]) else "changes something"
        line = f"    tool {spec.name}({_parameters(spec.parameters)}), which {effect}: {purpose}"
        lines.append(line.removesuffix(": "))
    if member.other_tools:
        lines.append(f'    tool search: in a task without "tool", it finds others. {member.other_tools}')
    lines += [] if lines[1:] else ["    It has no tools."]
    return "\n".join([*lines, *(f"    skill {skill.name}: {skill.description}" for skill in agent.skills)])


def _parameters(schema: dict[str, Any]) -> str:
    required = schema.get("required", ())
    fields = inline_references(schema).get("properties", {})
    return ", ".join(
        f"{name}{'' if name in required else '?'}: {_describe_type(field)}" for name, field in fields.items()
    )


def _describe_type(schema: Any) -> str:
    """Describes a JSON schema's type in the few words that a Planner needs."""
    if not isinstance(schema, dict):
        return "any"
    if "enum" in schema and len(schema["enum"]) <= 10:
        return " | ".join(map(quote, schema["enum"]))
    if forms := schema.get("anyOf") or schema.get("oneOf"):
        return " | ".join(map(_describe_type, forms))
    if "properties" in schema:
        return f"{{{_parameters(schema)}}}"
    kind = schema.get("format") or schema.get("type", "any")
    if kind == "array":
        return f"list of {_describe_type(schema.get('items'))}"
    return " | ".join(kind) if isinstance(kind, list) else kind


def _plan_schema(agents: list[Agent]) -> dict[str, Any]:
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
