"""Plans: their schema, their validation, and their conversion into tasks, for a first plan or a replan."""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from graphlib import CycleError, TopologicalSorter
from itertools import count, takewhile
from typing import Annotated, Any, Self

from pydantic import BaseModel, Field, model_validator

from ..runtime.limits import Seconds
from ..runtime.output import UnusableReply, read_object
from ..runtime.schema import events as ev
from ..runtime.schema.commands import NewTask
from ..runtime.schema.events import AnyEvent
from ..runtime.schema.runs import TaskSpec, TaskView
from .references import names_in

MAX_TASKS = 1000
_ANSWER = "Write the answer to the goal, from the results above."


class TeamInfo(BaseModel):
    planner: str
    inspector: str
    agents: dict[str, list[str]]
    """The names of each agent's tools, by the agent's name."""
    answer_from: str | None = None
    accepts_plans: bool = False
    has_checks: bool = True


class PlannedTask(BaseModel, extra="forbid", coerce_numbers_to_str=True):
    # Triga's own task IDs hold a '.' or a '~', so a plan cannot collide with them.
    id: Annotated[str, Field(pattern=r"^[A-Za-z0-9_-]{1,64}$")]
    agent: str
    instruction: str = ""
    needs: list[str] = []
    """The tasks whose results this one is given. It starts as soon as they have ended."""
    expects: str = ""
    """What the result must hold. The task's agent and the Inspector are both shown this."""
    timeout: Seconds | None = None
    optional: bool = False
    """Whether the task may fail without skipping its dependants or causing a replan."""
    supersedes: list[str] = []
    """In a replan, the earlier tasks whose results this one replaces."""
    tool: str | None = None
    """Makes the task one call of this tool of its agent, with `args`. No model is asked."""
    args: dict[str, Any] = {}
    each: str | None = None
    """Makes the task a map: it runs once for each item in the named task's result."""
    reduce: str | None = None
    """Makes the task a reduce: it sums up the named task's list, in stages."""
    parallel: int = Field(default=50, ge=1, le=1000)
    tolerate: float = Field(default=0, ge=0, le=10**6)
    """How many items of `each` may fail, or below 1, what share of them."""

    @model_validator(mode="before")
    @classmethod
    def _null_is_absent(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        given = {name: value for name, value in given.items() if value not in (None, "")}
        # A Planner writes the args as a string, since its reply schema cannot allow an arbitrary object.
        if isinstance(given.get("args"), str):
            try:
                given["args"] = read_object(given["args"]) if given.get("tool") else {}
            except UnusableReply:
                raise ValueError("Its args must be a JSON object") from None
        return given

    @model_validator(mode="after")
    def _is_of_one_kind(self) -> Self:
        if not (self.instruction or self.tool):
            raise ValueError("A task needs an instruction, or else a tool")
        if self.reduce and (self.each or self.tool or self.tolerate):
            raise ValueError("A task with reduce takes neither each, tool nor tolerate")
        referenced = [name for name in names_in(self.args) if name != "item" or not self.each]
        self.needs = list(dict.fromkeys([*self.needs, *filter(None, [self.each, self.reduce, *referenced])]))
        return self


class Plan(BaseModel, extra="forbid"):
    tasks: Annotated[list[PlannedTask], Field(min_length=1, max_length=MAX_TASKS)]
    inspect: bool = True


def name_of(task_id: str) -> str:
    """Returns the name that a model knows a task by. A name that a replan reuses has the ID `NAME~ROUND`."""
    return task_id.partition("~")[0]


def _scoped(task_id: str, scope: str | None) -> str:
    """Returns an ID that is unique in a run whose workflow has started several teams."""
    return f"{task_id}~{scope}" if scope else task_id


def tasks_of(
    plan: Plan,
    team: TeamInfo,
    round: int,
    earlier: Mapping[str, TaskView],
    acted: Collection[str] = (),
    scope: str | None = None,
) -> list[NewTask]:
    """Returns a plan's tasks and its inspection. Raises `UnusableReply`, naming the faults, if it has any.

    For a replan, `earlier` holds the tasks of earlier plans by ID, oldest first, and `acted` the IDs of those
    that made a write or were denied one.
    """
    latest = {name_of(id): task for id, task in earlier.items()}
    if faults := _faults(plan, team.agents, latest):
        raise UnusableReply(" ".join(faults[:10]))
    plan, author = _with_stale_dependants(plan, team, latest, acted), None
    if team.answer_from and plan.inspect:
        plan, author = _with_answering_task(plan, team.answer_from, latest)
    ids = {t.id: _scoped(f"{t.id}~{round}" if t.id in latest else t.id, scope) for t in plan.tasks}
    needed = {need for task in plan.tasks for need in task.needs}
    last = [task.id for task in plan.tasks if task.id not in needed]
    answering = [author] if plan.inspect else last
    answers: dict[str | None, Any] = dict.fromkeys(answering, "whole" if len(answering) == 1 else "part")
    lists = {task.each or task.reduce for task in plan.tasks}
    tasks = []
    for task in plan.tasks:
        needs = {n: ids[n] if n in ids and n != task.id else latest[n].id for n in task.needs}
        must_be_list = task.id in lists and not (task.tool or task.each)
        spec = TaskSpec(
            **task.model_dump(exclude={"id", "needs", "supersedes", "each", "reduce", "expects"}),
            expects=task.expects or ("A JSON list" if must_be_list else ""),
            id=ids[task.id],
            needs=list(needs.values()),
            each=task.each and needs[task.each],
            reduce=task.reduce and needs[task.reduce],
            round=round,
            scope=scope,
            supersedes=sorted({latest[name].id for name in (task.id, *task.supersedes) if name in latest}),
            answers=answers.get(task.id),
        )
        after = [need for need in needs.values() if need not in earlier]
        tasks.append(NewTask(spec, after, vital=not plan.inspect and not task.optional))
    if plan.inspect:
        id = _scoped(f"inspect.{round}", scope)
        spec = TaskSpec(id=id, role="inspect", agent=team.inspector, round=round, scope=scope)
        tasks.append(NewTask(spec, after=list(ids.values()), always=True, vital=True))
    elif team.has_checks:
        spec = TaskSpec(id=f"check.{round}", role="inspect", agent=team.inspector, only_checks=True)
        tasks.append(NewTask(spec, after=list(ids.values()), vital=True))
    return tasks


def _with_stale_dependants(
    plan: Plan, team: TeamInfo, latest: Mapping[str, TaskView], acted: Collection[str]
) -> Plan:
    """Adds to a replan each earlier task that depends, directly or not, on a result that it replaces.

    A task that has acted is left out, since with other arguments it would act twice. So is one that a
    replacement builds on, as a second draft does on the review of the first.
    """
    planned = {task.id: task for task in plan.tasks}
    dropped = {name for task in plan.tasks for name in task.supersedes}
    kept = {
        name: _as_planned(task)
        for name, task in latest.items()
        if task.status == "succeeded" and not (task.superseded or task.answers)
        if name not in planned and name not in dropped
    }
    known, replacements = kept | planned, [task for task in plan.tasks if task.id in latest]
    upstream = _reachable(replacements, lambda task: [known[n] for n in task.needs if n in known])
    dependants = defaultdict[str, list[PlannedTask]](list)
    for name, task in kept.items():
        if name not in upstream and latest[name].id not in acted and task.agent in team.agents:
            for need in task.needs:
                dependants[need].append(task)
    stale = _reachable(replacements, lambda task: dependants[task.id])
    again = [task for name, task in kept.items() if name in stale]
    return plan.model_copy(update={"tasks": [*plan.tasks, *again]})


def _as_planned(task: TaskView) -> PlannedTask:
    fields = task.model_dump(include=PlannedTask.model_fields.keys() - {"supersedes"})
    fields |= {name: name_of(fields[name]) for name in ("id", "each", "reduce") if fields[name]}
    return PlannedTask.model_validate(fields | {"needs": list(map(name_of, task.needs))})


def _with_answering_task(plan: Plan, agent: str, latest: Mapping[str, TaskView]) -> tuple[Plan, str]:
    """Returns the plan and the ID of the task whose result is the answer, which is added if it has none."""
    by_id = {task.id: task for task in plan.tasks}
    own = [task for task in plan.tasks if task.agent == agent]
    upstream = _reachable(own, lambda task: [by_id[n] for n in task.needs if n in by_id and n != task.id])
    last = [task for task in own if task.id not in upstream]
    if len(last) == 1 and not (last[0].each or last[0].tool or last[0].optional):
        return _with_unused_results(plan, last[0]), last[0].id
    names = ("answer" if n == 1 else f"answer-{n}" for n in count(1))
    name = next(name for name in names if name not in by_id)
    replaced = {name, *by_id, *(old for task in plan.tasks for old in task.supersedes)}
    kept = [
        old
        for old, task in latest.items()
        if task.status == "succeeded" and not task.superseded and old not in replaced
    ]
    summed_up = {task.reduce for task in plan.tasks}
    needs = [need for need in (*kept, *by_id) if need not in summed_up]
    answer = PlannedTask(id=name, agent=agent, instruction=_ANSWER, needs=needs)
    return plan.model_copy(update={"tasks": [*plan.tasks, answer]}), name


def _with_unused_results(plan: Plan, author: PlannedTask) -> Plan:
    """Makes the answering task depend on each result that would otherwise reach nobody."""
    dependants = defaultdict[str, list[PlannedTask]](list)
    for task in plan.tasks:
        for need in set(task.needs) - {task.id}:
            dependants[need].append(task)
    later = {author.id, *_reachable([author], lambda task: dependants[task.id])}
    unused = [t.id for t in plan.tasks if t.id not in later and all(d.id in later for d in dependants[t.id])]
    whole = author.model_copy(update={"needs": list(dict.fromkeys([*author.needs, *unused]))})
    return plan.model_copy(update={"tasks": [whole if task is author else task for task in plan.tasks]})


def _reachable(tasks: list[PlannedTask], step: Callable[[PlannedTask], list[PlannedTask]]) -> set[str]:
    """Returns the IDs of the tasks that can be reached from `tasks` in one or more steps."""
    found, unseen = set(), [each for task in tasks for each in step(task)]
    while unseen:
        task = unseen.pop()
        if task.id not in found:
            found.add(task.id)
            unseen += step(task)
    return found


def planner_task(team: TeamInfo, round: int, gaps: str = "", scope: str | None = None) -> NewTask:
    """Returns the Planner's task for a round. After round 1 it is a replan, which is given the `gaps`."""
    id = _scoped(f"plan.{round}", scope)
    spec = TaskSpec(id=id, role="plan", agent=team.planner, instruction=gaps, round=round, scope=scope)
    return NewTask(spec, vital=True)


def plan_given_in(journal: Sequence[AnyEvent]) -> Plan | None:
    """Returns the plan that a run was submitted with, if it had one."""
    opening = takewhile(lambda event: not isinstance(event, ev.TaskQueued), journal)
    specs = [event.data for event in opening if isinstance(event, ev.TaskCreated)]
    planned = [
        spec for spec in specs if spec["role"] == "execute" and (spec.get("instruction") or spec.get("tool"))
    ]
    if not planned:
        return None
    tasks = [
        PlannedTask(**{name: spec[name] for name in spec.keys() & PlannedTask.model_fields})
        for spec in planned
    ]
    return Plan(tasks=tasks, inspect=any(s["role"] == "inspect" and not s.get("only_checks") for s in specs))


def _faults(plan: Plan, agents: Mapping[str, list[str]], latest: Mapping[str, TaskView]) -> list[str]:
    uses = Counter(task.id for task in plan.tasks)
    faults = [f"{times} tasks have the id {id!r}." for id, times in uses.items() if times > 1]
    for task in plan.tasks:
        if task.agent not in agents:
            faults.append(f"Task {task.id!r} names the agent {task.agent!r:.80}; use: {', '.join(agents)}.")
        elif task.tool and task.tool not in agents[task.agent]:
            tools = ", ".join(agents[task.agent]) or "none"
            faults.append(f"Task {task.id!r} names the tool {task.tool!r:.80}; {task.agent} has: {tools}.")
        for need in task.needs:
            if need in uses and (need != task.id or need not in latest):
                continue
            if need not in latest:
                faults.append(f"Task {task.id!r} needs {need!r:.80}, which is no task's id.")
            elif latest[need].status != "succeeded":
                faults.append(f"Task {task.id!r} needs {need!r}, which did not succeed; plan it again.")
        faults += (
            f"Task {task.id!r} supersedes {name!r:.80}, which is no earlier task."
            for name in task.supersedes
            if name not in latest
        )
    # A task that is planned again may need its own earlier result.
    graph = {task.id: [n for n in task.needs if n != task.id or n not in latest] for task in plan.tasks}
    try:
        TopologicalSorter(graph).prepare()
    except CycleError as error:
        faults.append(f"These tasks need each other in a cycle: {' -> '.join(error.args[1][:20])}.")
    return faults
