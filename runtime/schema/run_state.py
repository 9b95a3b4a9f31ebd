"""A run's tasks, folded from its events. The API, the live tree and the Inspector all read this one fold."""

import bisect
from collections.abc import Iterable

from .runs import CallView, Event, Failure, TaskView


class RunState:
    def __init__(self, events: Iterable[Event] = ()) -> None:
        self.tasks: dict[str, TaskView] = {}
        self._calls: dict[tuple[str, str], CallView] = {}
        self._approvals: dict[str, CallView] = {}
        for event in events:
            self.apply(event)

    def apply(self, event: Event) -> None:
        if event.type == "task.created":
            task = TaskView(**event.data, created_at=event.at)
            self.tasks[task.id] = task
            for earlier in task.supersedes:
                self.tasks[earlier].superseded = True
        elif event.task and event.type.startswith("task."):
            self._move_task(self.tasks[event.task], event)
        elif event.task and "call" in event.data:
            self._move_call(self.tasks[event.task], event)
        elif event.type == "decision.closed" and event.data["decision"] in self._approvals:
            call, changes = self._approvals.pop(event.data["decision"]), event.data.get("value")
            if event.data["answer"] == "approve" and changes and isinstance(call.args, dict):
                call.edited = call.edited or call.args | changes != call.args
        elif event.type == "model.replied":
            self.tasks[event.task or ""].outage = None

    def call(self, event: Event) -> CallView:
        return self._calls[event.task or "", event.data["call"]]

    def _move_task(self, task: TaskView, event: Event) -> None:
        match event.type:
            case "task.queued":
                task.status = "queued"
            case "task.spread":
                task.items = (task.items or 0) + event.data["items"]
            case "task.marked":
                task.untrusted = event.data["source"]
            case "task.postponed":
                task.outage = _failure(event)
            case "task.parked":
                task.status = "waiting"
            case "task.started":
                task.status, task.attempts = "running", event.data["attempt"]
                task.started_at = task.started_at or event.at
            case "task.finished":
                task.status, task.finished_at = event.data["status"], event.at
                task.output, task.error = event.data.get("output"), _failure(event)
                task.outage = None
                for call in (call for call in task.calls if call.status == "waiting"):
                    call.status, call.finished_at = "failed", event.at
                    call.error = Failure(code="cancelled", message="The run was stopped before it was made.")

    def _move_call(self, task: TaskView, event: Event) -> None:
        data = event.data
        if (task.id, data["call"]) not in self._calls:  # it is requested, or first put to an approver
            new = CallView(id=data["call"], tool=data["tool"], args=data["args"])
            self._calls[task.id, new.id] = new
            # In the model's order: a refused call is journaled ahead of its neighbours.
            bisect.insort(task.calls, new, key=lambda call: call.id)
        call = self.call(event)
        match event.type:
            case "tool.requested":
                call.status, call.args = "queued", data["args"]
                call.replaced = data.get("replaced", [])
            case "tool.started" if not call.finished_at:
                call.status, call.started_at = "running", call.started_at or event.at
            case "approval.voided":
                call.edited = False
            case "tool.progress":
                call.progress = data["message"]
            case "decision.opened":
                call.status = "unknown" if data["kind"] == "unknown_outcome" else "waiting"
                if data["kind"] == "approval":
                    self._approvals[data["decision"]] = call
            case "tool.finished" | "tool.settled":
                call.result, call.error, call.finished_at = data.get("result"), _failure(event), event.at
                call.status = "failed" if call.error else "succeeded"
                call.reused, call.edited = data.get("reused"), call.edited or "edited_args" in data


def _failure(event: Event) -> Failure | None:
    return Failure(**event.data["error"]) if event.data.get("error") else None
