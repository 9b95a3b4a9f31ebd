"""One execution of a workflow's code, whose state follows from its task's events alone. It has no I/O.

Results are given to the code one at a time, in the journal's order, and after each the code runs until it
waits again. So a replay begins the same steps in the same order, even where they overlap.
"""

import asyncio
from collections import defaultdict, deque
from collections.abc import Callable, Coroutine, Iterable
from typing import Any

from ...runtime.loop.active_task import TaskFailed
from ...runtime.schema import events as ev
from ...runtime.schema.commands import Wait
from ...runtime.schema.events import AnyEvent
from ...runtime.schema.runs import SLEEP, WAIT_FOR
from ...tools.definition import Tool
from ...tools.taint import Taint
from ..definitions import Entry
from .event_loop import WorkflowLoop
from .steps import Action, Step, describe, key_of

MAX_STEPS = 100_000
LONGEST_WAIT = 366 * 86400

Program = Callable[["Execution"], Coroutine[Any, Any, Any]]


class Diverged(Exception):
    """The code has not begun a step that the journal holds."""


class Execution:
    def __init__(self, program: Program, taint: Taint) -> None:
        """`taint` is that of the files which the program opens."""
        self.seen = 0
        """The number of the last event that it has been given."""
        self.steps = 0
        """How many steps the journal holds."""
        self.unplanned: dict[bool, dict[Step, None]] = {False: {}, True: {}}
        """The steps that the code has begun and the journal does not hold, oldest first, by `is_wait`."""
        self.planned: dict[str, Step] = {}
        """The steps that the journal holds without an outcome, by their IDs."""
        self.failed: dict[str, list[str]] = {}
        """By key, the IDs of the writes that have failed or were given up, until an equal one is made."""
        self.loop = WorkflowLoop(self.sleep)
        self.taint = taint
        self.has_failed_child = False
        self.kill: Callable[[], None] | None = None
        """Ends the process that the code runs in, if it has one of its own."""
        self._program = program
        self._main: asyncio.Task[Any] | None = None
        self._begun = 0
        self.untrusted: str | None = None
        self._by_key: dict[str, dict[int, Step]] = {}
        self._by_approval: dict[str, Step] = {}
        self._spare_signals: defaultdict[str, deque[ev.CallOutcome]] = defaultdict(deque)

    @property
    def has_ended(self) -> bool:
        return self._main is not None and self._main.done()

    def result(self) -> Any:
        """Returns what the code has returned, or raises what it has raised."""
        assert self._main
        return self._main.result()

    def stop(self) -> None:
        """Gives up code that may be running on another thread."""
        self.loop.stop()
        if self.kill:
            self.kill()

    def begin(self, name: str, args: dict[str, Any], action: Action) -> asyncio.Future[ev.CallOutcome]:
        """Begins a step for the code, and returns the future of its outcome."""
        outcome = self.loop.create_future()
        if self.loop.is_closed():
            return outcome
        if name == WAIT_FOR and self._spare_signals.get(args["name"]):
            outcome.set_result(self._spare_signals[args["name"]].popleft())
            return outcome
        untrusted = self.untrusted or self.taint.source
        step = Step(name, args, action, self._begun, self.loop.now, untrusted, outcome)
        self._begun += 1
        self.unplanned[is_wait(step)][step] = None
        self._by_key.setdefault(step.key, {})[step.number] = step
        return outcome

    def sleep(self, seconds: float) -> asyncio.Future[ev.CallOutcome]:
        return self.begin(SLEEP, {"seconds": checked_seconds(seconds)}, Wait(seconds))

    def give_up_unrequested(self) -> None:
        """Gives up the steps that no pool can have begun: those not yet recorded, or not yet approved."""
        unapproved = (step for step in self.planned.values() if step.open_approval)
        for step in (*self._all_unplanned(), *unapproved):
            step.outcome.cancel()

    def forget(self, step: Step) -> None:
        """Drops a step that the code gave up before the journal held it."""
        del self.unplanned[is_wait(step)][step], self._by_key[step.key][step.number]
        if not self._by_key[step.key]:
            del self._by_key[step.key]

    def note_failure(self, step: Step) -> None:
        if isinstance(step.action, Tool) and step.action.options.effect != "read":
            self.failed.setdefault(step.key, []).append(step.id)
        self.has_failed_child |= isinstance(step.action, Entry)

    def runs_code_for(self, events: Iterable[AnyEvent]) -> bool:
        return self._main is None or any(isinstance(event, ev.ToolFinished) for event in events)

    def advance(self, events: Iterable[AnyEvent]) -> None:
        """Applies the task's next events. Raises `Diverged`, or `TaskFailed` if the code cannot go on."""
        for event in events:
            if not isinstance(event, ev.TaskTainted):  # a taint that it was created with comes first
                self._start()
            self._apply(event)
            self.seen = event.seq or self.seen
        self._start()
        if self._begun > MAX_STEPS:
            message = f"The workflow has begun over {MAX_STEPS:,} steps. Give some to child workflows."
            raise TaskFailed(message, code="step_limit")
        if not (self.has_ended or self._by_key or self.planned):
            message = (
                "The workflow waits for something that is none of its steps, and so would wait for ever."
            )
            raise TaskFailed(message, code="workflow_failed")

    def _all_unplanned(self) -> list[Step]:
        return [*self.unplanned[False], *self.unplanned[True]]

    def _start(self) -> None:
        if self._main is None:
            self._main = self.loop.create_task(self._program(self))
            self.loop.run_until_idle()

    def _apply(self, event: AnyEvent) -> None:
        match event:
            case ev.TaskTainted():
                self.untrusted = event.data["source"]
            case ev.CallPlanned():
                self._bind(event.data)
            case ev.ToolFinished():
                step = self.planned.pop(event.data["call"])
                # The clock is made of recorded durations, since a fork's events have times of their own.
                self.loop.now = max(self.loop.now, step.begun_at + event.data["ms"] / 1000)
                self._give(step, event.data)
                if not self.has_ended:
                    self.loop.run_until_idle()
            case ev.CallRewritten():
                self.planned[event.data["id"]].approvals.append(event)
            case ev.DecisionOpened():
                step = self._by_approval[event.data["decision"]] = self.planned[event.data.get("call", "")]
                step.approvals.append(event)
                step.open_approval = event.data["decision"]
            case ev.DecisionClosed():
                step = self._by_approval.pop(event.data["decision"])
                step.approvals.append(event)
                step.open_approval = None
            case ev.ApprovalVoided():
                for step in self.planned.values():
                    if event.data.get("call", step.id) == step.id:
                        step.approvals.append(event)

    def _bind(self, recorded: ev.CallPlanned.Data) -> None:
        """Pairs a recorded step with the code's. Steps that are open together may be begun in any order."""
        equal = self._by_key.get(key_of(recorded["tool"], recorded["args"]))
        if not equal:
            wanted = next(
                (describe(s.name, s.args) for s in self._all_unplanned() if not s.is_given_up), None
            )
            instead = f"asks for {wanted}" if wanted else "has ended" if self.has_ended else "waits"
            had = describe(recorded["tool"], recorded["args"])
            raise Diverged(f"At step {self.steps + 1} the journal has {had}, but the code {instead}.")
        step = equal.get(recorded.get("begun", 0)) or next(iter(equal.values()))
        self.forget(step)
        step.id, self.steps = recorded.get("call", ""), self.steps + 1
        self.planned[step.id] = step

    def _give(self, step: Step, outcome: ev.CallOutcome) -> None:
        if step.is_given_up or "error" in outcome:
            self.note_failure(step)
        else:
            self.failed.pop(step.key, None)
        if not step.is_given_up:
            edit = step.edited_args
            return step.outcome.set_result({**outcome, "edited_args": edit} if edit else outcome)
        if step.name == WAIT_FOR and "error" not in outcome:  # the signal came as its wait was given up
            waits = (
                each for each in (*self.planned.values(), *self.unplanned[True]) if each.name == WAIT_FOR
            )
            name = step.args["name"]
            if heir := next(
                (each for each in waits if each.args["name"] == name and not each.is_given_up), None
            ):
                return heir.outcome.set_result(outcome)
            self._spare_signals[name].append(outcome)
        return None


def is_wait(step: Step) -> bool:
    return isinstance(step.action, Wait)


def checked_seconds(seconds: Any) -> float:
    if isinstance(seconds, bool) or not isinstance(seconds, int | float) or not 0 <= seconds <= LONGEST_WAIT:
        raise ValueError(f"A wait takes a number of seconds, from 0 to 366 days; not {seconds!r:.80}.")
    return seconds
