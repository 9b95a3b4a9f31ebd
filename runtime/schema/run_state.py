"""A run's tasks, folded from its events. The API, the live tree and the Inspector all read this one fold."""

import bisect
from collections.abc import Iterable
from typing import assert_never

from . import events as ev
from .events import AnyEvent
from .runs import CallView, Failure, TaskView

TaskEvent = (
    ev.TaskQueued | ev.TaskStarted | ev.TaskParked | ev.TaskPostponed | ev.TaskFannedOut | ev.TaskTainted
    | ev.TaskFinished | ev.ModelReplied
)  # fmt: skip
CallEvent = (
    ev.ToolRequested | ev.ToolStarted | ev.ToolReconciling | ev.ToolProgressed
    | ev.ToolFinished | ev.ToolSettled
)  # fmt: skip


class RunState:
    """The present state of each task of a run, and of each of its calls."""

    def __init__(self, events: Iterable[AnyEvent] = ()) -> None:
        self.tasks: dict[str, TaskView] = {}
        self._calls: dict[tuple[str | None, str], CallView] = {}
        self._approvals: dict[str, CallView] = {}
        for event in events:
            self.apply(event)

    def apply(self, event: AnyEvent) -> None:
        match event:
            case ev.TaskCreated():
                task = TaskView(**event.data, created_at=event.at)
                self.tasks[task.id] = task
                for earlier in task.supersedes:
                    self.tasks[earlier].superseded = True
            case (
                ev.TaskQueued() | ev.TaskStarted() | ev.TaskParked() | ev.TaskPostponed() | ev.TaskFannedOut()
                | ev.TaskTainted() | ev.TaskFinished() | ev.ModelReplied()
            ):  # fmt: skip
                _update_task(self.tasks[event.task or ""], event)
            case ev.ToolRequested():
                _update_call(self._add_call(event), event)
            case (
                ev.ToolStarted() | ev.ToolReconciling() | ev.ToolProgressed() | ev.ToolFinished()
                | ev.ToolSettled()
            ):  # fmt: skip
                _update_call(self.call(event), event)
            case ev.DecisionOpened():
                self._open_decision(event)
            case ev.DecisionClosed():
                call, changes = self._approvals.pop(event.data["decision"], None), event.data.get("value")
                if call and event.data["answer"] == "approve" and changes and isinstance(call.args, dict):
                    call.edited = call.edited or call.args | changes != call.args
            case ev.ApprovalVoided():
                if "call" in event.data:
                    self._calls[event.task, event.data["call"]].edited = False
            case (
                ev.SignalReceived() | ev.MessageSent()
                | ev.RunSubmitted() | ev.FilesAdded() | ev.RunFinished() | ev.SessionJoined()
                | ev.MessageAdded() | ev.TextDelta() | ev.ModelFailed() | ev.ContextCompacted()
                | ev.TaskInstructed()
                | ev.ContextErased() | ev.CallPlanned() | ev.CallRewritten() | ev.AlertRaised() | ev.Unknown()
            ):  # fmt: skip
                pass
            case _:
                assert_never(event)

    def call(self, event: CallEvent) -> CallView:
        """Returns the call that an event is about."""
        return self._calls[event.task, event.data["call"]]

    def _add_call(self, event: ev.ToolRequested | ev.DecisionOpened) -> CallView:
        """Returns the event's call. A call first appears when it is requested or put to an approver."""
        data, id = event.data, event.data.get("call", "")
        if (event.task, id) not in self._calls:
            call = CallView(id=id, tool=data.get("tool", ""), args=data.get("args", {}))
            self._calls[event.task, id] = call
            # Calls are listed in the model's order, though a refused one is journaled ahead of the others.
            bisect.insort(self.tasks[event.task or ""].calls, call, key=lambda each: each.id)
        return self._calls[event.task, id]

    def _open_decision(self, event: ev.DecisionOpened) -> None:
        if "call" not in event.data:
            return
        call, kind = self._add_call(event), event.data["kind"]
        call.status = "unknown" if kind == "unknown_outcome" else "waiting"
        if kind == "approval":
            self._approvals[event.data["decision"]] = call


def _update_task(task: TaskView, event: TaskEvent) -> None:
    match event:
        case ev.TaskQueued():
            task.status = "queued"
        case ev.TaskFannedOut():
            task.items = (task.items or 0) + event.data["items"]
        case ev.TaskTainted():
            task.untrusted = event.data["source"]
        case ev.TaskPostponed():
            task.outage = _failure(event.data["error"])
        case ev.ModelReplied():
            task.outage = None
        case ev.TaskParked():
            task.status = "waiting"
        case ev.TaskStarted():
            task.status, task.attempts = "running", event.data["attempt"]
            task.started_at = task.started_at or event.at
        case ev.TaskFinished():
            task.status, task.finished_at = event.data["status"], event.at
            task.output, task.error = event.data.get("output"), _failure(event.data.get("error"))
            task.outage = None
            for call in (call for call in task.calls if call.status == "waiting"):
                call.status, call.finished_at = "failed", event.at
                call.error = Failure(code="cancelled", message="The run was stopped before it was made.")
        case _:
            assert_never(event)


def _update_call(call: CallView, event: CallEvent) -> None:
    match event:
        case ev.ToolRequested():
            call.status, call.args = "queued", event.data["args"]
            call.replaced = event.data.get("replaced", [])
        case ev.ToolStarted():
            if not call.finished_at:
                call.status, call.started_at = "running", call.started_at or event.at
        case ev.ToolReconciling():
            pass
        case ev.ToolProgressed():
            call.progress = event.data["message"]
        case ev.ToolFinished() | ev.ToolSettled():
            data = event.data
            call.result, call.error = data.get("result"), _failure(data.get("error"))
            call.finished_at = event.at
            call.status = "failed" if call.error else "succeeded"
            call.reused, call.edited = data.get("reused"), call.edited or "edited_args" in data
        case _:
            assert_never(event)


def _failure(error: ev.Error | None) -> Failure | None:
    return Failure(code=error["code"], message=error["message"]) if error else None
