"""Short plans, for small models: the Planner only names tools in order, and Triga makes the tasks.

Asked for whole tasks, a model of a few billion parameters picks the wrong agents, invents needs, and
repeats a task until it is cut off. It is far better at picking tools.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import count
from typing import Any, NamedTuple

from ..runtime.agent import Agent, summary_of
from ..runtime.output import UnusableReply, object_schema
from ..runtime.schema.commands import NewTask
from ..runtime.schema.runs import CallView, TaskSpec, TaskView
from ..runtime.skills import READ_SKILL, is_skill_text
from ..runtime.tool_search import FIND_TOOLS, found_by
from .members import Member
from .plans import Plan, PlannedTask, name_of
from .prompts.excerpts import quote

REPLAN = "Name only the tools that close these gaps."
_MOST_STEPS = 12
_USE = "Use {} for what the goal still needs."
_OWN_PART = "Do your part of the goal."
_INSTRUCTIONS = """\
You are the Planner. Name the tools that the goal needs, in the order of their use. \
Reply with one JSON object.

Examples, with other tools:
Goal: Will it rain in Oslo tomorrow?
{"tools": ["get_forecast"]}
Goal: Will it rain at my next meeting? The place is in my diary.
{"tools": ["read_diary", "get_forecast"]}
Goal: Tell me the time in Lima, and the subject of my last mail.
{"tools": ["get_time", "read_mail"]}

Your tools:"""


class _Step(NamedTuple):
    agent: str
    tool: str | None
    """The tool's name, or None for a whole agent, which the Planner names like a tool."""
    purpose: str


class ShortForm:
    """Builds the prompt and the schema that ask for a short plan, and expands the reply into a `Plan`.

    `author` is the agent whose reply is the team's answer, if there is one.
    """

    def __init__(self, members: Sequence[Member], author: Agent | None) -> None:
        self._members, self._author = members, author

    @cached_property
    def _steps(self) -> dict[str, _Step]:
        """The available steps by name. They are built lazily, since a full plan never needs them."""
        steps = [step for member in self._members for step in _steps_of(member)]
        uses = Counter(step.tool or step.agent for step in steps)
        by_name = {}
        for step in steps:
            is_ambiguous = step.tool and uses[step.tool] > 1
            by_name[f"{step.agent}.{step.tool}" if is_ambiguous else step.tool or step.agent] = step
        return by_name

    @property
    def instructions(self) -> str:
        return "\n".join(
            [_INSTRUCTIONS, *(f"- {name}: {step.purpose}" for name, step in self._steps.items())]
        )

    @property
    def schema(self) -> dict[str, Any]:
        name = {"type": "string", "enum": list(self._steps)}
        return object_schema(tools={"type": "array", "items": name, "minItems": 1, "maxItems": _MOST_STEPS})

    def plan_of(self, names: Any, earlier: Mapping[str, TaskView]) -> Plan:
        """Returns a plan with one task for each name, where each task needs all those before it."""
        if not (isinstance(names, list) and names and all(str(name) in self._steps for name in names)):
            raise UnusableReply(f'Its "tools" must list some of these: {", ".join(self._steps)}.')
        # A small model that names a tool again is looping. A step can call its tool twice.
        steps = [self._steps[name] for name in dict.fromkeys(names)]
        if self._author and steps[-1].agent != self._author.name:
            steps.append(_Step(self._author.name, None, ""))
        taken = {name_of(id) for id in earlier}
        ids = (f"step-{number}" for number in count(1) if f"step-{number}" not in taken)
        needs = [name_of(t.id) for t in earlier.values() if t.status == "succeeded" and not t.superseded]
        tasks = []
        for id, step in zip(ids, steps, strict=False):
            instruction = _USE.format(step.tool) if step.tool else _OWN_PART
            tasks.append(PlannedTask(id=id, agent=step.agent, instruction=instruction, needs=needs))
            needs = [*needs, id]
        return Plan(tasks=tasks)


def as_steps(tasks: Sequence[NewTask]) -> list[NewTask]:
    return [
        replace(task, spec=task.spec.model_copy(update={"is_step": True}))
        if task.spec.role == "execute"
        else task
        for task in tasks
    ]


def tool_of(task: TaskSpec | TaskView) -> str | None:
    """Returns the tool that a step is to use, or None if the step is a whole agent's."""
    before, after = _USE.split("{}")
    is_for_tool = task.is_step and task.instruction.endswith(after)
    return task.instruction.removeprefix(before).removesuffix(after) if is_for_tool else None


def findings_of(task: TaskView) -> str:
    """Returns a step's tool results verbatim, since a small model would garble them in its own words."""
    calls = (call for call in task.calls if task.is_step and call.status == "succeeded")
    calls = (call for call in calls if not _only_prepares(call))
    return "\n".join(f"{call.tool}({quote(call.args)}) returned {quote(call.result)}" for call in calls)


def _only_prepares(call: CallView) -> bool:
    """Returns whether a call found tools or read a skill, which tells later steps nothing."""
    is_search = call.tool == FIND_TOOLS and found_by(call.result) is not None
    return is_search or (call.tool == READ_SKILL and is_skill_text(call.result))


def _steps_of(member: Member) -> list[_Step]:
    agent = member.agent
    steps = [_Step(agent.name, spec.name, first_paragraph(spec.description)) for spec in member.tools]
    if steps and not (member.other_tools or agent.skills):
        return steps
    abilities = [first_paragraph(summary_of(agent)), *(skill.description for skill in agent.skills)]
    abilities += [f"It finds other tools itself. {member.other_tools}"] if member.other_tools else []
    return [*steps, _Step(agent.name, None, " ".join(filter(None, abilities)))]


def first_paragraph(description: str) -> str:
    """Returns a description's first paragraph, on one line."""
    return " ".join(description.partition("\n\n")[0].split())
