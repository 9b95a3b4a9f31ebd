"""Ends the steps of a replayed workflow, one at a time and in the order in which they were recorded.

A workflow's code sees only outcomes and their order, so it then begins the same steps, and each race has the
same winner. Changed code may never begin the step that is next, so a run that stands still is moved on.
"""

import asyncio
import itertools
import json
import math
from collections import defaultdict, deque
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from typing import Any

from ...errors import ToolError
from ...runtime.schema import events as ev
from ...runtime.schema.events import AnyEvent
from ...runtime.schema.runs import SLEEP, STEP, WAIT_FOR, Decision, Failure
from ...runtime.store.store import Store
from ..cases.case import NO_RECORDING, Case, Step
from ..cases.task_ids import TaskIds

BY = "the case"
_SHORTEST_PAUSE, _LONGEST_PAUSE = 0.001, 0.02  # seconds
# Patience is counted in looks at the journal, which slow down with the workers on a busy machine.
_PATIENCE, _PATIENCE_ONCE_CHANGED = 100, 3
_MAX_UNRECORDED = 100  # changed code may otherwise loop for ever on a step that fails


@dataclass(eq=False)
class OpenStep:
    """A step that the replay has begun and not yet ended."""

    tool: str
    args: Any
    recorded: Step | None
    turn: asyncio.Event = field(default_factory=asyncio.Event)
    """Is set once the step may end."""
    has_started: bool = False
    decision: ev.DecisionOpened.Data | None = None
    approvals: int = 0

    @property
    def rank(self) -> float:
        return (self.recorded and self.recorded.ended) or math.inf

    @property
    def ends_late(self) -> bool:
        """Whether it is a call that ran to its end after it was given up, and so may have to be undone."""
        return bool(self.recorded and not self.recorded.ended and not self.recorded.was_cancelled)


class StepPlayer:
    def __init__(self, case: Case, run_id: str, store: Store, by_name: Collection[str]) -> None:
        """`by_name` has the steps whose arguments are free text, and so are not matched."""
        self.ids = TaskIds()
        self._case, self._run_id, self._store, self._by_name = case, run_id, store, by_name
        self._unused: defaultdict[str, deque[Step]] = defaultdict(deque)
        for id, task in case.tasks.items():
            for step in task.steps:
                self._unused[self._key(id, step.tool, step.args)].append(step)
        ended = (step for task in case.tasks.values() for step in task.steps if step.ended)
        self._due = deque(sorted(ended, key=lambda step: step.ended or 0))
        self._ended: set[int] = set()  # by identity, since equal steps are told apart
        self._open: dict[tuple[str, str], OpenStep] = {}
        self._local: defaultdict[str, list[OpenStep]] = defaultdict(list)
        """The steps that a workflow's own worker runs. The journal has such a step only once it has ended."""
        self._children: dict[str, OpenStep] = {}
        self._workflows: set[str] = set()
        self._other_decisions: set[str] = set()
        self._signalled: set[int] = set()
        self._seen = self._unrecorded = 0
        self._reading = asyncio.Lock()
        self._has_ended = self._has_stalled = False

    async def before_task(self, task: str) -> None:
        """Returns once the task may run. A child is held until its step's turn, unless it has steps."""
        await self._catch_up()
        step, kept = self._children.get(task), self._case.tasks.get(self.ids.of(task))
        if step and step.rank < math.inf and not (kept and any(each.ended for each in kept.steps)):
            await step.turn.wait()

    async def step_of(self, task: str, call: str) -> OpenStep | None:
        await self._catch_up()
        return self._open.get((task, call))

    async def run_locally(self, task: str, tool: str, args: dict[str, Any]) -> Any:
        """Stands in for a step that the workflow's own worker runs."""
        key = self._key(self.ids.of(task), tool, args)
        self._local[key].append(step := self._begin(key, tool, args))
        try:
            await step.turn.wait()
        except asyncio.CancelledError:
            self._local[key].remove(step)
            if step.recorded:  # a step that is given up is not recorded, so this is a later one's
                self._unused[key].appendleft(step.recorded)
            raise
        if not step.recorded:
            raise ToolError("The case has no recorded result of this step.", code=NO_RECORDING)
        if error := step.recorded.error:
            raise ToolError(error.message, code=error.code)
        return step.recorded.result

    async def send_early_signals(self, after: int = 0) -> None:
        """Sends the signals of the next waits that have a timeout of 0, which only take what is there."""
        for step in itertools.takewhile(_is_poll, itertools.islice(self._due, after, None)):
            await self._signal(step)

    async def play(self, answer: Callable[[Decision], tuple[str, Any]]) -> None:
        """Returns once the run has ended. `answer` decides what the workflow's children ask a person."""
        looks, seen = 0, 0
        while not self._has_ended:
            await asyncio.sleep(min(_SHORTEST_PAUSE * 2 ** min(looks, 8), _LONGEST_PAUSE))
            await self._catch_up()
            looks, seen = looks + 1 if seen == self._seen else 0, self._seen
            await self._decide_for_children(answer)
            for step in list(self._open.values()):
                if step.decision and _answer_to(step)[0] == "approve":  # which does not end the step
                    await self._decide(step)
            if step := self._next(looks):
                await self._end(step)
            if self._unrecorded > _MAX_UNRECORDED:
                message = f"The workflow took over {_MAX_UNRECORDED} steps that the case does not have."
                await self._store.control.stop(
                    self._run_id, "failed", Failure(code=NO_RECORDING, message=message)
                )
        for step in self._children.values():
            step.turn.set()

    def _next(self, looks: int) -> OpenStep | None:
        """Returns the step that is to end now, if any, after so many looks that found nothing new."""
        steps = [*self._open.values(), *itertools.chain(*self._local.values())]
        while self._due and id(self._due[0]) in self._ended:
            self._due.popleft()
        due = next((step for step in steps if self._due and step.recorded is self._due[0]), None)
        has_changed = self._has_stalled or any(step.recorded is None for step in self._open.values())
        if looks < (_PATIENCE_ONCE_CHANGED if has_changed else _PATIENCE):
            return due if all(step.has_started for step in steps if step.ends_late) else None
        # A child workflow whose code has changed cannot end while one of its own steps is held.
        if due and not any(self._children.get(task) is due for task in self._workflows):
            return due
        agents = (step for task, step in self._children.items() if task not in self._workflows)
        if any(step.turn.is_set() and step in steps for step in agents):
            return None  # a live model may take its time
        held = (step for step in steps if not step.turn.is_set() or step.decision or _is_wait(step))
        if step := min(held, key=lambda step: step.rank, default=None):
            self._has_stalled = True
        return step

    async def _end(self, step: OpenStep) -> None:
        recorded = step.recorded
        if self._due and recorded is self._due[0]:
            await self.send_early_signals(after=1)
        step.turn.set()
        if step.decision:
            await self._decide(step)
        elif step.tool == WAIT_FOR and recorded and not recorded.error:
            await self._signal(recorded)
        elif _is_wait(step):
            await self._store.control.skip_waits(self._run_id)

    async def _signal(self, step: Step) -> None:
        if isinstance(step.args, dict) and not step.error and id(step) not in self._signalled:
            self._signalled.add(id(step))
            signal = ev.SignalReceived.Data(name=str(step.args.get("name")), value=step.result, by=BY)
            await self._store.control.signal(self._run_id, signal)

    async def _decide(self, step: OpenStep) -> None:
        if decision := step.decision:
            answer, step.decision = _answer_to(step), None
            step.approvals += decision["kind"] == "approval"
            await self._store.control.decide(self._run_id, decision["decision"], *answer, BY)

    async def _decide_for_children(self, answer: Callable[[Decision], tuple[str, Any]]) -> None:
        if not self._other_decisions:
            return
        for decision in (await self._store.reader.run(self._run_id)).waiting_on:
            if decision.id in self._other_decisions:
                await self._store.control.decide(self._run_id, decision.id, *answer(decision), BY)

    async def _catch_up(self) -> None:
        async with self._reading:
            async for event in self._store.reader.each_event(self._run_id, self._seen):
                self._seen += 1
                self._apply(event.task or "", event)

    def _apply(self, task: str, event: AnyEvent) -> None:
        step = self._open.get((task, str(event.data.get("call"))))
        match event:
            case ev.RunFinished():
                self._has_ended = True
            case ev.TaskCreated():
                self._add_task(event.data)
            case ev.CallPlanned() if task in self._workflows:
                tool, args = event.data["tool"], event.data["args"]
                key = self._key(self.ids.of(task), tool, args)
                local = next((each for each in self._local.get(key, ()) if each.turn.is_set()), None)
                if local:
                    self._local[key].remove(local)
                    if not self._local[key]:
                        del self._local[key]
                self._open[task, event.data.get("call", "")] = local or self._begin(key, tool, args)
            case ev.ToolStarted() if step:
                step.has_started = True
            case ev.ToolFinished() if step:
                del self._open[task, event.data["call"]]
                self._ended.add(id(step.recorded))
                step.turn.set()
            case ev.DecisionOpened() if step:
                step.decision = event.data
            case ev.DecisionOpened():
                self._other_decisions.add(event.data["decision"])
            case ev.DecisionClosed():
                self._other_decisions.discard(event.data["decision"])

    def _add_task(self, spec: dict[str, Any]) -> None:
        self.ids.add(spec)
        if spec.get("is_workflow"):
            self._workflows.add(spec["id"])
        if spec.get("entry"):
            for (task, _), step in self._open.items():
                if (task, step.tool, step.has_started) == (spec.get("parent"), spec["entry"], False):
                    self._children[spec["id"]], step.has_started = step, True
                    break

    def _begin(self, key: str, tool: str, args: Any) -> OpenStep:
        recorded = self._unused[key].popleft() if self._unused[key] else None
        self._unrecorded += recorded is None
        return OpenStep(tool, args, recorded)

    def _key(self, task: str, tool: str, args: Any) -> str:
        """Leaves out the digest of a step's arguments, which is another once they are redacted."""
        if isinstance(args, dict) and tool == STEP:
            args = {name: value for name, value in args.items() if name != "digest"}
        return json.dumps([task, tool, None if tool in self._by_name else args], sort_keys=True)


def _is_wait(step: OpenStep) -> bool:
    return step.tool in (SLEEP, WAIT_FOR)


def _is_poll(step: Step) -> bool:
    return step.tool == WAIT_FOR and isinstance(step.args, dict) and step.args.get("timeout") == 0


def _answer_to(step: OpenStep) -> tuple[str, Any]:
    kind, recorded = step.decision and step.decision["kind"], step.recorded
    if kind == "question":
        return "reply", (recorded and recorded.result) or "The case has no recorded reply to this question."
    if kind != "approval":
        return "fail", None
    if recorded and step.approvals < len(recorded.approvals):
        given = recorded.approvals[step.approvals]
        return given.answer, given.value
    return "deny", "The case has no recorded approval of it."
