"""Folds a run's journal and log lines into the rows that Ray's dashboard shows for it."""

from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import datetime
from typing import assert_never

from ...runtime.schema import events as ev
from ...runtime.schema.dashboard import LogLines
from ...runtime.schema.events import AnyEvent

_NO_RESULT: ev.Error = {"code": "lost", "message": "It was cut off before it gave a result."}
_TASK_KINDS = {"undoes": "undo", "code": "program", "is_workflow": "workflow"}  # by a field of the task


@dataclass(eq=False)
class Row:
    """The run, one of its tasks, or one attempt at a tool call. Once it has ended, its state is final."""

    name: str
    kind: str
    """Ray groups by it: `run`, a role, `workflow`, `undo`, `program`, `tool NAME` or `reconcile NAME`."""
    parent: "Row | None"
    created_at: datetime
    queued_at: datetime | None = None
    started_at: datetime | None = None
    ended_at: datetime | None = None
    error: ev.Error | None = None
    lines: list[str] = field(default_factory=list)
    """The log lines that have not been written out yet."""

    def end(self, at: datetime, error: ev.Error | None = None) -> None:
        if not self.ended_at:
            self.ended_at, self.error = at, error


class RunRows:
    """The rows of one run. The run's own row logs every line, and each other row logs its own."""

    def __init__(self, run_id: str, trace_id: str, redact: Callable[[str], str]) -> None:
        self._redact = redact
        self.changed: dict[Row, None] = {}
        """The rows that have news, parents first. Whoever sends them on clears this."""
        self.count = 0
        self._run_id, self._trace_id = run_id, trace_id
        self._rows: dict[tuple[str | None, str | None], Row] = {}
        """The latest row of each task and call ID. The run's has neither."""
        self._attempts: dict[tuple[str | None, str | None, int], Row] = {}
        self._writes: set[tuple[str | None, str]] = set()

    @property
    def has_ended(self) -> bool:
        return not self._rows or bool(self._rows[None, None].ended_at)

    def apply(self, event: AnyEvent) -> None:
        match event:
            case ev.RunSubmitted():
                row = self._add("run", event.data["entry"], event.at)
                row.started_at = event.at
                self._log(row, event.at, f"{self._run_id} was submitted")
            case ev.RunFinished() | ev.TaskFinished():
                self._end(self._rows[event.task, None], event.at, _error_of(event.data))
            case ev.TaskCreated():
                task = event.data["id"]
                kind = next((kind for field, kind in _TASK_KINDS.items() if field in event.data), None)
                self._add(kind or event.data.get("role", "execute"), task, event.at, task)
            case ev.TaskQueued():
                row = self._rows[event.task, None]
                row.queued_at, self.changed[row] = row.queued_at or event.at, None
            case ev.TaskStarted():
                row = self._rows[event.task, None]
                row.started_at = row.started_at or event.at
                self._log(row, event.at, f"started on {event.data['worker']}")
            case ev.TaskParked():
                self._note(event, "waits, and holds no worker")
            case ev.ModelReplied():
                self._note(event, f"{event.data['model']} replied in {event.data['ms']} ms")
            case ev.ModelFailed() | ev.TaskPostponed():
                why = self._redact(event.data["error"]["message"])
                self._note(event, f"{event.data['model']} failed: {why}")
            case ev.AlertRaised():
                self._note(event, f"alert: {event.data['message']}")
            case ev.ToolRequested():
                self._request(event)
            case ev.ToolStarted() | ev.ToolReconciling():
                self._start_call(event)
            case ev.ToolProgressed():
                row = self._rows[event.task, event.data["call"]]
                self._log(row, event.at, self._redact(event.data["message"]))
            case ev.ToolFinished() | ev.ToolSettled():
                self._end_call(event)
            case ev.DecisionOpened():
                if event.data["kind"] == "unknown_outcome":
                    error: ev.Error = {"code": "unknown_outcome", "message": event.data["reason"]}
                    self._end(self._rows[event.task, event.data.get("call")], event.at, error)
                self._note(event, f"waits for a person: {event.data['kind']}")
            case ev.SignalReceived():
                self._note(event, f"got the signal {self._redact(event.data['name'])}")
            case ev.MessageSent():
                self._note(event, "was sent a message")
            case ev.DecisionClosed():
                self._note(event, f"the decision was closed: {event.data['answer']}")
            case (
                ev.FilesAdded() | ev.TaskFannedOut() | ev.TaskTainted() | ev.SessionJoined()
                | ev.MessageAdded() | ev.TextDelta() | ev.ContextCompacted() | ev.ContextErased()
                | ev.TaskInstructed() | ev.CallPlanned() | ev.CallRewritten() | ev.ApprovalVoided()
                | ev.Unknown()
            ):  # fmt: skip
                pass
            case _:
                assert_never(event)

    def add_lines(self, lines: LogLines) -> None:
        """Adds output, which its worker has redacted."""
        row = self._attempts.get((lines.task, lines.call, lines.attempt)) or self._rows[lines.task, None]
        self._log(row, lines.at, lines.text)
        if lines.is_lost and lines.call:  # a task goes on elsewhere, but an attempt at a call is over
            row.end(lines.at, {"code": "worker_died", "message": lines.text})

    def _request(self, event: ev.ToolRequested) -> None:
        call = event.data["call"]
        if "effect" in event.data:
            self._writes.add((event.task, call))
        row = self._rows.get((event.task, call))
        if not row or row.ended_at:  # or it was withdrawn from its queue, and is now requested anew
            row = self._add(f"tool {event.data['tool']}", event.task or "", event.at, event.task, call)
            row.queued_at = event.at

    def _start_call(self, event: ev.ToolStarted | ev.ToolReconciling) -> None:
        call, row = event.data["call"], self._rows[event.task, event.data["call"]]
        if row.started_at or row.ended_at:
            self._end(row, event.at, None if row.kind.startswith("reconcile") else _NO_RESULT)
            verb = "tool" if isinstance(event, ev.ToolStarted) else "reconcile"
            row = self._add(f"{verb} {event.data['tool']}", event.task or "", event.at, event.task, call)
        row.started_at = event.at
        self._attempts[event.task, call, event.data["attempt"]] = row
        self._log(row, event.at, f"attempt {event.data['attempt']} started on {event.data['worker']}")

    def _end_call(self, event: ev.ToolFinished | ev.ToolSettled) -> None:
        call, error = (event.task, event.data["call"]), event.data.get("error")
        row = self._rows[call]
        is_cancel = isinstance(event, ev.ToolFinished) and error and error["code"] == "cancelled"
        if is_cancel and row.started_at and call in self._writes:  # it runs on until `tool.settled`
            self._log(row, event.at, "was told to stop")
        elif row.ended_at:
            told = self._redact(error["message"]) if error else "it happened"
            self._log(row, event.at, f"the model was told: {told}")
        else:
            if not error:  # a sub-agent, a question or a reused result has no start of its own
                row.started_at = row.started_at or row.created_at
            self._end(row, event.at, error)

    def _add(
        self, kind: str, subject: str, at: datetime, task: str | None = None, call: str | None = None
    ) -> Row:
        parent = self._rows.get((task if call else None, None))
        row = self._rows[task, call] = Row(f"{kind} {subject} {self._trace_id}", kind, parent, at)
        self.changed[row] = None
        self.count += 1
        return row

    def _end(self, row: Row, at: datetime, error: ev.Error | None) -> None:
        if not row.ended_at:
            error = error and {"code": error["code"], "message": self._redact(error["message"])}
            row.end(at, error)
            self._log(row, at, f"{error['code']}: {error['message']}" if error else "succeeded")

    def _note(self, event: AnyEvent, text: str) -> None:
        self._log(self._rows[event.task, None], event.at, text)

    def _log(self, row: Row, at: datetime, text: str) -> None:
        run, time = self._rows[None, None], at.isoformat(timespec="milliseconds")
        run.lines.append(f"{time} [{row.name.rpartition(' ')[0]}] {text}\n")
        if row is not run:
            row.lines.append(f"{time} {text}\n")
        self.changed[run] = self.changed[row] = None


def _error_of(result: ev.Result) -> ev.Error | None:
    """Returns the error of a task or run. Ray has no state for one that was cancelled or skipped."""
    status = result["status"]
    if status == "succeeded":
        return None
    error = result.get("error")
    return error if error and status == "failed" else {"code": "cancelled", "message": f"It was {status}."}
