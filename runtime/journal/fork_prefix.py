"""What a fork inherits from the run that it was forked from. It has no I/O.

A fork starts as any run does. Each task, when it is first claimed, takes over what its namesake had done by
the event of the fork, so that neither a model nor a tool is asked for that again.
"""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any

from ...tools.json_schema.conform import conform
from ..schema.run_state import RunState
from ..schema.runs import Event, Fork, TaskSpec, TaskView
from .conversation import Approved

_SAID = ("message.added", "model.replied", "call.planned")
_CAME_TO_AN_END = ("succeeded", "failed")
# It has paid for nothing, and may have another chain of models.
_NOT_THE_FORKS = ("tokens", "cost_usd", "link")
_NOTE = {"type": "object", "properties": {"name": {"type": "string"}, "text": {"type": "string"}}}
_NO_OUTCOME = ("cancelled", "question_expired")


class ForkPrefix:
    def __init__(self, fork: Fork, journal: Sequence[Event], earlier: "ForkPrefix | None") -> None:
        """`earlier` is what that run inherited, if it was a fork itself."""
        self._fork = fork
        self._earlier = earlier
        self._run_state = RunState(journal[: fork.at])
        self._events: dict[str | None, list[Event]] = {}
        for event in journal:
            self._events.setdefault(event.task, []).append(event)
        point = journal[fork.at - 1]
        self._replaced = (point.task, point.data["call"]) if fork.replaces_result else None

    def events_for(self, spec: TaskSpec) -> Iterator[tuple[str, dict[str, Any]]]:
        """They make the task's conversation what its namesake's was."""
        if (joined := self._joined(spec.id)) is not None:  # it sees the session as it stood then
            yield "session.joined", joined
        if source := self._source_of(spec):
            yield from ((kind, data | {"inherited": True}) for kind, data in source._conversation(spec.id))

    def ending_of(self, spec: TaskSpec) -> TaskView | None:
        task = (source := self._source_of(spec)) and source._run_state.tasks[spec.id]
        return task if task and task.status in _CAME_TO_AN_END else None

    def has_task(self, id: str) -> bool:
        return id in self._run_state.tasks or bool(self._earlier and self._earlier.has_task(id))

    def subtasks(self) -> dict[str, TaskView]:
        """The sub-agents and items that had ended. A fork has none of them, but its Inspector needs them."""
        ended = {id: task for id, task in self._run_state.tasks.items() if task.parent and task.finished_at}
        return (self._earlier.subtasks() if self._earlier else {}) | ended

    @cached_property
    def notes(self) -> dict[str, tuple[str, str | None]]:
        """The text and the mark of each note as it stood at the fork."""
        notes = dict(self._earlier.notes) if self._earlier else {}
        written = [
            (outcome.seq or 0, request.data)
            for task in self._events
            for outcomes in [self._outcomes(task)]
            for request in self._requests(task)
            if request.data["tool"] == "write_note" and _writes(request) and "inherited" not in request.data
            if (outcome := outcomes.get(request.data["call"])) and not _code_of(outcome)
        ]
        for _, request in sorted(written, key=lambda each: each[0]):
            note = conform(request["args"], _NOTE)
            notes[str(note.get("name")).strip()] = str(note.get("text", "")), request.get("untrusted")
        return {name: note for name, note in notes.items() if note[0]}

    def unsettled_write(self) -> Event | None:
        """The request of a write of which nobody knows whether it happened."""
        for task, events in self._events.items():
            started = {event.data["call"] for event in events if event.type == "tool.started"}
            settled = {event.data["call"] for event in events if event.type == "tool.settled"}
            outcomes = self._outcomes(task)
            for request in self._requests(task):
                call = request.data["call"]
                code = _code_of(outcomes[call]) if call in outcomes else "unknown_outcome"
                # An idempotent call is closed with nobody asked, and a fork would repeat it under a new key.
                is_known = call not in started or (call in settled and request.data.get("effect") == "write")
                if _writes(request) and (code == "unknown_outcome" or (code == "cancelled" and not is_known)):
                    return request
        return None

    def _joined(self, task: str) -> dict[str, Any] | None:
        found = next(
            (each.data for each in self._events.get(task, ()) if each.type == "session.joined"), None
        )
        return self._earlier._joined(task) if found is None and self._earlier else found

    def _source_of(self, spec: TaskSpec) -> "ForkPrefix | None":
        task, before = self._run_state.tasks.get(spec.id), self._before(spec.id)
        if not task or not (task.status in _CAME_TO_AN_END or any(event.type in _SAID for event in before)):
            return self._earlier and self._earlier._source_of(spec)
        # Another version may cut a list into other groups under the same IDs, which alone have a colon.
        is_other_work = ":" in spec.id and (task.instruction, task.args) != (spec.instruction, spec.args)
        return None if is_other_work else self

    def _conversation(self, task: str) -> Iterator[tuple[str, dict[str, Any]]]:
        outcomes, opened, edits = self._outcomes(task), {}, {}
        for event in self._before(task):
            data = event.data
            if event.type in (*_SAID, "task.marked"):
                yield event.type, {name: value for name, value in data.items() if name not in _NOT_THE_FORKS}
            elif event.type == "decision.opened" and data["kind"] == "approval":
                opened[data["decision"]] = data
            elif event.type == "decision.closed" and (asked := opened.get(data["decision"])):
                if (approved := Approved.of(asked, data)).is_edited:
                    edits[asked["call"]] = {"edited_args": approved.args}
            elif event.type == "tool.requested":
                outcome = outcomes.get(data["call"])
                if outcome and _code_of(outcome) not in _NO_OUTCOME:
                    yield event.type, data
                    # A result that comes after the event brings its mark along, as it did then.
                    yield from self._marks_before(task, outcome)
                    yield "tool.finished", outcome.data | edits.get(data["call"], {})

    def _marks_before(self, task: str, outcome: Event) -> Iterator[tuple[str, dict[str, Any]]]:
        for event in self._events[task]:
            if event.type == "task.marked" and self._fork.at < (event.seq or 0) < (outcome.seq or 0):
                yield event.type, event.data

    def _outcomes(self, task: str | None) -> dict[str, Event]:
        """A write that was requested by then keeps its outcome, however late that came."""
        requests = {request.data["call"]: request for request in self._requests(task)}
        outcomes = {
            event.data["call"]: event
            for event in self._events[task]
            if event.type in ("tool.finished", "tool.settled")
            and (request := requests.get(event.data["call"]))
            and ((event.seq or 0) <= self._fork.at or _writes(request))
        }
        if self._replaced and self._replaced[0] == task:
            request = requests[call := self._replaced[1]]
            data = {"call": call, "tool": request.data["tool"], "ms": 0, "result": self._fork.result}
            outcomes[call] = request.model_copy(update={"data": data | {"replaced": True}})
        return outcomes

    def _requests(self, task: str | None) -> list[Event]:
        return [event for event in self._before(task) if event.type == "tool.requested"]

    def _before(self, task: str | None) -> list[Event]:
        return [event for event in self._events.get(task, ()) if (event.seq or 0) <= self._fork.at]


def _writes(request: Event) -> bool:
    return request.data.get("effect", "read") != "read"


def _code_of(outcome: Event) -> str | None:
    return outcome.data.get("error", {}).get("code")
