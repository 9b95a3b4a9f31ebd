"""A run's trace as a waterfall: each task, with its model calls and tool calls, against one time axis."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

from rich.text import Text

from ..client.sync_client import Run
from ..runtime.schema import events as ev
from ..runtime.schema.commands import Submission
from ..runtime.schema.events import AnyEvent
from ..runtime.schema.run_state import RunState
from ..runtime.schema.runs import ENDED, TaskView
from .lines import (
    ModelEvent,
    call_text,
    error_text,
    gaps_of,
    is_for_a_person,
    note_on,
    speaker_of,
    summary,
    tokens_of,
)
from .terminal import duration, one_line

_Step = ModelEvent | ev.ToolRequested | ev.DecisionOpened | ev.TaskTainted | ev.AlertRaised


@dataclass(frozen=True)
class _Span:
    label: str
    depth: int
    start: datetime | None
    end: datetime | None
    colour: str
    note: str = ""
    remarks: tuple[str, ...] = ()
    """What is too long for the note, and gets lines of its own."""


def waterfall(run: Run, events: list[AnyEvent], width: int) -> list[Text]:
    spans = list(_Trace(events).spans())
    first, last, submission = events[0].at, events[-1].at, Submission.of(events)
    fork = submission.fork
    if run.status not in ENDED:
        last = max(last, datetime.now(UTC))
    total = max((last - first).total_seconds(), 0.001)
    labels = min(max(2 * span.depth + len(span.label) for span in spans), max(16, width * 2 // 5))
    track = max(10, width - labels - 34)
    lines = [
        Text(f"Run {run.id}, trace {run.trace_id}", "bold"),
        Text(f"Goal: {one_line(submission.goal, 500)}"),
        *([Text(f"Forked from {fork.run_id}, at event {fork.at}")] if fork else []),
        Text(summary(run) + (f" {one_line(run.error.message, 1000)}" if run.error else "")),
        Text(),
        Text(f"{'':{labels}} 0{duration(total):>{track - 1}}", "dim"),
    ]
    for span in spans:
        line = Text("  " * span.depth + span.label)
        line.truncate(labels, overflow="ellipsis", pad=True)
        bar, took = "", ""
        if span.start:
            start, end = ((moment - first).total_seconds() for moment in (span.start, span.end or last))
            left = min(track - 1, max(0, round(start / total * track)))
            bar, took = " " * left + "█" * max(1, round(end / total * track) - left), duration(end - start)
        line.append_tokens([(f" {bar:{track}}", span.colour), (f" {took:>7}  ", ""), (span.note, "dim")])
        line.rstrip()
        lines += [line, *(Text(f"{'  ' * span.depth}  ! {remark}", "yellow") for remark in span.remarks)]
    return lines


class _Trace:
    def __init__(self, events: list[AnyEvent]) -> None:
        self._children: dict[str | None, list[TaskView]] = {}
        self._steps: dict[str | None, list[_Step]] = {}
        self._run_state = RunState(events)
        self._closings = {
            event.data["decision"]: event for event in events if isinstance(event, ev.DecisionClosed)
        }
        for task in self._run_state.tasks.values():
            self._children.setdefault(task.parent, []).append(task)
        for event in events:
            if isinstance(event, _Step):
                self._steps.setdefault(event.task, []).append(event)

    def spans(self, owner: str | None = None, depth: int = 0) -> Iterator[_Span]:
        """Of a task, or of the run itself."""
        yield from (self._step(event, depth) for event in self._steps.get(owner, ()))
        for task in self._children.get(owner, ()):
            yield _task(task, depth)
            yield from self.spans(task.id, depth + 1)

    def _step(self, event: _Step, depth: int) -> _Span:
        match event:
            case ev.TaskTainted():
                return _Span(
                    "untrusted", depth, None, None, "yellow", "", (one_line(event.data["source"], 500),)
                )
            case ev.AlertRaised(data=data):
                return _Span(
                    f"alert {data['kind']}",
                    depth,
                    None,
                    None,
                    "yellow",
                    "",
                    (one_line(data["message"], 500),),
                )
            case ev.DecisionOpened():
                return self._decision(event, depth)
            case ev.ToolRequested():
                return self._call(event, depth)
            case _:
                return _model_step(event, depth)

    def _decision(self, event: ev.DecisionOpened, depth: int) -> _Span:
        data, closing = event.data, self._closings.get(event.data["decision"])
        end, note = (closing.at, closing.data["answer"]) if closing else (None, "open")
        if closing and data["kind"] == "approval" and "by" in closing.data:
            note += f", by {one_line(closing.data['by'], 40)}"
        remarks = (one_line(data["reason"], 500),) if data["kind"] in ("question", "approval") else ()
        return _Span(f"decision {data['kind']}", depth, event.at, end, "yellow", note, remarks)

    def _call(self, event: ev.ToolRequested, depth: int) -> _Span:
        call = self._run_state.call(event)
        label, start = f"tool {call_text(call)}", call.started_at or event.at
        if is_for_a_person(call):
            label = "person"
        if call.error:
            return _Span(
                label, depth, start, call.finished_at, "red", "failed", (one_line(call.error.message),)
            )
        note = "inherited" if "inherited" in event.data else "" if call.status == "succeeded" else call.status
        return _Span(label, depth, start, call.finished_at, "green", note)


def _model_step(event: ModelEvent, depth: int) -> _Span:
    start = event.at - timedelta(milliseconds=event.data["ms"])
    match event:
        case ev.ModelFailed(data=data):
            note = "passed over" if data["error"]["code"] == "breaker_open" else "failed"
            return _Span(speaker_of(event), depth, start, event.at, "red", note, (error_text(data["error"]),))
        case ev.ContextCompacted(data=data):
            label = f"context {data['strategy']}" + (f", {speaker_of(event)}" if "model" in data else "")
            if "error" in data:
                return _Span(
                    label, depth, start, event.at, "cyan", "not written", (error_text(data["error"]),)
                )
            written = (one_line(data["summary"], 500),) if "model" in data else ()
            return _Span(label, depth, start, event.at, "cyan", tokens_of(event), written)
        case ev.ModelReplied(data=data):
            if "inherited" in data:
                return _Span(speaker_of(event), depth, None, None, "magenta", "inherited")
            note = "cut short" if data.get("cut_short") else tokens_of(event)
            return _Span(speaker_of(event), depth, start, event.at, "magenta", note)


def _task(task: TaskView, depth: int) -> _Span:
    label = task.id if task.role != "execute" or task.id == task.agent else f"{task.id} ({task.agent})"
    notes = [task.status if task.error else note_on(task) or task.status]
    if task.attempts > 1:
        notes.append(f"started {task.attempts} times")
    if task.superseded:
        notes.append("replaced")
    remarks = [note_on(task)] if task.error else [f"gap: {one_line(gap, 500)}" for gap in gaps_of(task)]
    colour = "red" if task.error else "blue"
    return _Span(label, depth, task.started_at, task.finished_at, colour, ", ".join(notes), tuple(remarks))
