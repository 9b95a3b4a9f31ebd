"""Renders what a run's tasks did as text, for the Inspector's prompt and for a replan's."""

from collections import Counter, defaultdict
from collections.abc import Iterator

from ..runtime.agent import Agent
from ..runtime.context.window import fair_share
from ..runtime.schema.run_state import RunState
from ..runtime.schema.runs import CallView, TaskView
from ..utils.threads import in_thread
from .map_reduce import condensed
from .plans import name_of
from .prompts.earlier_work import EDITED, earlier_work
from .prompts.excerpts import Excerpts, quote, size_of
from .short_plans import findings_of
from .task_context import TaskContext, paragraphs, planned_tasks

_LONGEST_CALL = 2000  # bytes of a call's arguments, and of its result
_SHORTEST = 200
_FOR_RESULTS, _FOR_CALLS = 0.6, 0.25  # shares of the room


async def record_of(context: TaskContext, reader: Agent, run_state: RunState) -> str:
    """Returns the record of a run for its Planner or Inspector, with every write that the run has made.

    Raises `ClaimLost` if the task is parked, while a map that is too long for the Inspector is condensed.
    """
    room = context.room_of(reader)
    evidence = _Evidence(run_state, context.excerpts, room)
    maps = evidence.overlong_maps() if context.claim.spec.role == "inspect" else []
    condenser = context.agent_named(maps[0].agent) if maps else reader
    summary = await condensed(context, condenser, maps, room // 3)
    ledger, listed = await context.ledger(), evidence.shown_in_full()
    own = (call for call in (*ledger.writes, *ledger.denials) if call.task.scope == context.claim.spec.scope)
    unlisted = [call for call in own if call.root.id not in listed]

    def render() -> str:
        rest = earlier_work(unlisted, context.excerpts, room // 4)
        return paragraphs([evidence.text(maps), summary, rest])

    return await in_thread(render)  # since it visits each of a map's items


class _Evidence:
    """Renders the tasks that are not superseded, with their calls, in at most `room` bytes."""

    def __init__(self, run_state: RunState, excerpts: Excerpts, room: int) -> None:
        self._excerpts = excerpts
        self._room = room
        self._children: defaultdict[str | None, list[TaskView]] = defaultdict(list)
        for task in run_state.tasks.values():
            self._children[task.parent].append(task)
        self.tasks = [task for task in planned_tasks(run_state).values() if not task.superseded]
        self._replaced = {task.id for task in run_state.tasks.values() if task.superseded}
        self._results = {task.id: quote(task.output) for task in self.tasks}
        # A list that a map or a reduce has consumed is shown briefly, since that task's result covers it.
        self._consumed = {task.each or task.reduce for task in self.tasks if task.status == "succeeded"}
        sizes = [size_of(text) for id, text in self._results.items() if id not in self._consumed]
        self._result_limit = fair_share(sizes, round(room * _FOR_RESULTS), least=_SHORTEST)
        calls = sum(len(task.calls) for task in run_state.tasks.values() if not task.is_item)
        self._call_limit = max(_SHORTEST, min(_LONGEST_CALL, round(room * _FOR_CALLS / (calls or 1))))

    def overlong_maps(self) -> list[TaskView]:
        """Returns the maps whose results do not fit, and which no other task has read."""
        needed = {need for task in self.tasks for need in task.needs}
        maps = (task for task in self.tasks if task.each and task.output and task.id not in needed)
        return [task for task in maps if size_of(self._results[task.id]) > self._result_limit]

    def text(self, summed_up: list[TaskView]) -> str:
        """Returns the record. `summed_up` are the tasks whose results are shown condensed elsewhere."""
        shortened = self._consumed | {task.id for task in summed_up}
        record = "\n\n".join("\n".join(self._task_lines(task, task.id in shortened)) for task in self.tasks)
        return self._excerpts.show("record", record, self._room)

    def shown_in_full(self) -> set[str]:
        """Returns the IDs of the tasks whose calls, with their sub-agents', the text lists one by one."""
        return {task.id for task in self.tasks if not (task.each or task.reduce)}

    def _task_lines(self, task: TaskView, is_shortened: bool) -> Iterator[str]:
        optional = " (optional)" if task.optional else ""
        yield f"Task {name_of(task.id)}, by {task.agent}: {task.status}{optional}"
        if old := [name_of(n) for n in task.needs if n in self._replaced and n not in task.supersedes]:
            yield f"  Out of date: it used the result of {', '.join(old)}, which has since been replaced."
        calls = list(self._tally(task) if task.each or task.reduce else self._call_lines(task, ""))
        if task.output and task.output == findings_of(task):
            yield from calls
            return
        if task.instruction:
            yield f"  Instruction: {quote(task.instruction)}"
        if task.expects:
            yield f"  Expected: {quote(task.expects)}"
        yield "  Recorded tool calls:" + ("" if calls else " none")
        yield from calls
        if task.error:
            yield f"  Error: {quote(task.error.message)}"
        else:
            limit = self._call_limit if is_shortened else self._result_limit
            yield f"  It reports: {self._excerpts.show(task.id, self._results[task.id], limit)}"

    def _tally(self, task: TaskView) -> Iterator[str]:
        """Counts a fan-out's calls by tool and status, since a prompt could not list them all."""
        items = self._children[task.id]
        calls, below = Counter[tuple[str, str]](), list(items)
        for each in below:
            below += self._children.get(each.id, ())
            calls.update((_tool_name(call), call.status) for call in each.calls)
        yield from (f"    {tool} {status} {number} times" for (tool, status), number in calls.most_common())
        failed = [f"    {item.id} failed: {quote(item.error.message)}" for item in items if item.error]
        yield f"    (It ran for {len(items)} of {task.items or 0} items or groups, and {len(failed)} failed.)"
        if failed:
            yield self._excerpts.show(f"{task.id}/failures", "\n".join(failed), self._call_limit)

    def _call_lines(self, task: TaskView, by: str) -> Iterator[str]:
        yield from (f"    {by}{self._describe_call(task, call)}" for call in task.calls)
        for child in self._children.get(task.id, ()):
            yield from self._call_lines(child, f"[{child.agent}] ")

    def _describe_call(self, task: TaskView, call: CallView) -> str:
        verb, outcome = ("failed:", call.error.message) if call.error else ("returned", call.result)
        name, show = f"{task.id}/{call.id}", self._excerpts.show
        limit = self._result_limit if task.is_step else self._call_limit
        line = f"{_tool_name(call)}({show(f'{name}/args', quote(call.args), limit)})"
        line += f" {verb} {show(name, quote(outcome), limit)}"
        if call.edited:
            line += EDITED
        if call.replaced:
            line += f" (A policy gave the tool other values for: {', '.join(call.replaced)}.)"
        if call.reused not in (None, task.id):  # a fork's task reuses the writes of the task with its ID
            line += f" (Not made again: this is the result from when task {call.reused} made it.)"
        return line


def _tool_name(call: CallView) -> str:
    """Returns the tool's name, escaped and clipped, since a model may call a tool by any name at all."""
    return quote(call.tool[:80])[1:-1]
