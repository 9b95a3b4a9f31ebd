"""Describes events, tasks and tool calls in one line each."""

from collections.abc import Iterator
from typing import Any, assert_never

from ...client.sync_client import Run
from ...runtime.schema import events as ev
from ...runtime.schema.events import AnyEvent
from ...runtime.schema.run_state import RunState
from ...runtime.schema.runs import SLEEP, STEP, WAIT_FOR, CallView, RunSummary, TaskView
from .terminal import count, duration, elapsed, one_line

_RULE = "rule:"

ModelEvent = ev.ModelReplied | ev.ModelFailed | ev.ContextCompacted


def lines_for(event: AnyEvent, run_state: RunState) -> Iterator[str]:
    """Yields the log lines for an event that `run_state` has already applied. Most events have none."""
    if not _is_omitted(event, run_state):
        remark = remark_on(event)
        for text in [remark] if remark else _texts_for(event, run_state):
            yield f"{event.task or 'run'}: {text}"


def _texts_for(event: AnyEvent, run_state: RunState) -> Iterator[str]:
    match event:
        case ev.TaskFannedOut():
            unit = "item" if run_state.tasks[event.task or ""].each else "group"
            yield f"spread over {count(event.data['items'], unit)}"
        case ev.TaskStarted():
            task = run_state.tasks[event.task or ""]
            again = f" again (attempt {task.attempts})" if task.attempts > 1 else ""
            if not (again and task.is_workflow):  # it does so after each wait
                yield f"started{again}, {purpose_of(task)}"
        case ev.TaskFinished():
            task = run_state.tasks[event.task or ""]
            if gaps := gaps_of(task):
                yield from (f"gap: {one_line(gap, 500)}" for gap in gaps)
            else:
                yield ", ".join(filter(None, [task.status, result_summary(task)]))
        case ev.ToolRequested():
            call = run_state.call(event)
            if "inherited" in event.data:
                yield f"inherits {call_text(call)}"
            elif call.tool in (SLEEP, WAIT_FOR):
                yield f"begins a {call_text(call)}"
            elif not (call.tool == STEP or is_human_fallback(call)):
                yield f"calls {call_text(call)}"
        case ev.ToolProgressed():
            yield f"{one_line(run_state.call(event).tool)}: {one_line(event.data['message'])}"
        case ev.ToolReconciling():
            yield f"checking whether {one_line(run_state.call(event).tool)} happened"
        case ev.ToolFinished() | ev.ToolSettled():
            yield from _outcome_of(run_state.call(event))
        case ev.DecisionOpened():
            lead = "asks:" if event.data["kind"] == "question" else "waits for a person."
            yield f"{lead} {one_line(event.data['reason'])}"
        case ev.SignalReceived():
            yield f"got the signal {one_line(event.data['name'])}: {one_line(event.data['value'], 80)}"
        case ev.MessageSent():
            yield f"was sent a message: {one_line(event.data['text'])}"
        case ev.DecisionClosed():
            if event.data["answer"] != "reply":  # a reply is shown as the call's result
                yield f"decided: {event.data['answer']}"
        case (
            ev.RunSubmitted() | ev.FilesAdded() | ev.RunFinished() | ev.TaskCreated() | ev.TaskQueued()
            | ev.TaskParked() | ev.TaskPostponed() | ev.TaskTainted() | ev.SessionJoined() | ev.MessageAdded()
            | ev.TaskInstructed()
            | ev.TextDelta() | ev.ModelReplied() | ev.ModelFailed() | ev.ContextCompacted()
            | ev.ContextErased() | ev.CallPlanned() | ev.CallRewritten() | ev.ToolStarted()
            | ev.ApprovalVoided() | ev.AlertRaised() | ev.Unknown()
        ):  # fmt: skip
            pass
        case _:
            assert_never(event)


def fork_points(journal: list[AnyEvent]) -> Iterator[list[Any]]:
    """Yields the number, task and description of each event that `triga fork` offers to fork from."""
    run_state = RunState(journal)
    for event in journal:
        match event:
            case ev.RunSubmitted():
                step = f"the goal: {one_line(event.data['goal'] or event.data.get('input', ''), 80)}"
            case ev.ModelReplied():
                tools = ", ".join(call["name"] for call in event.data.get("calls", ()))
                verb, what = ("asks for", tools) if tools else ("says", event.data.get("text", ""))
                step = f"{model_label(event)} {verb} {one_line(what, 80)}"
            case ev.ToolFinished():
                call = run_state.call(event)
                verb, what = ("fails:", call.error.message) if call.error else ("returns", call.result)
                step = f"{call_text(call, 60)} {verb} {one_line(what, 60)}"
            case ev.TaskFinished():
                step = f"ends as {event.data['status']}"
            case _:
                continue
        yield [event.seq, event.task, step]


def _outcome_of(call: CallView) -> Iterator[str]:
    if is_human_fallback(call):
        if not call.error:
            yield f"a person replied in the model's place: {one_line(call.result)}"
        return
    if call.tool in (SLEEP, WAIT_FOR, STEP):
        if call.error or call.tool != SLEEP:
            outcome = (
                f"failed: {one_line(call.error.message)}"
                if call.error
                else f"gave {one_line(call.result, 80)}"
            )
            yield f"{call_text(call)} {outcome}"
        return
    how = f"failed: {one_line(call.error.message)}" if call.error else f"returned {one_line(call.result, 80)}"
    again = f"was not run again: in task {call.reused} it " if call.reused else ""
    yield f"{one_line(call.tool)} {again}{how}"


def _is_omitted(event: AnyEvent, run_state: RunState) -> bool:
    """Returns whether to skip the event of a map item. Only the first few items and failures get lines."""
    if not isinstance(event, ev.TaskStarted | ev.TaskFinished | ev.ToolRequested | ev.ToolFinished):
        return False
    task = run_state.tasks[event.task or ""]
    number = task.id.rpartition(":")[2].rpartition("-")[2]
    return task.is_item and len(number) > 1 and not event.data.get("error")


def remark_on(event: AnyEvent) -> str:
    """Describes an event that bears on a task's model: a failure, a compaction, a taint or a rule's reply."""
    match event:
        case ev.ModelFailed(data=data) if data["error"]["code"] == "breaker_open":
            return f"{model_label(event)} was passed over, since its breaker is open"
        case ev.ModelFailed(data=data):
            took = duration(data["ms"] / 1000)
            return f"{model_label(event)} failed after {took}: {error_text(data['error'])}"
        case ev.ContextCompacted(data=data):
            how = f"context compacted ({data['strategy']})"
            if "error" in data:
                return f"{how} with nothing written for it: {error_text(data['error'])}"
            if "model" not in data:
                return how
            cost = ", ".join(filter(None, [duration(data["ms"] / 1000), tokens_of(event)]))
            return f"{how} by {model_label(event)} in {cost}: {one_line(data['summary'])}"
        case ev.TaskPostponed(data=data):
            return f"waits {duration(data['seconds'])} for its model: {error_text(data['error'])}"
        case ev.ApprovalVoided(data=data) if "reason" in data:
            return one_line(data["reason"], 300)
        case ev.TaskTainted(data=data):
            return f"marked as untrusted, by {one_line(data['source'])}"
        case ev.ModelReplied(data=data) if data["model"].startswith(_RULE):
            return f"{model_label(event)} replied in the model's place"
    return ""


def model_label(event: ModelEvent) -> str:
    name = one_line(event.data.get("model", ""), 60)
    return f"rule {name.removeprefix(_RULE)}" if name.startswith(_RULE) else f"model {name}"


def error_text(error: ev.Error) -> str:
    return f"{one_line(error['message'], 300)} ({one_line(error['code'])})"


def tokens_of(event: ev.ModelReplied | ev.ContextCompacted) -> str:
    tokens = event.data.get("tokens", {})
    used = tokens.get("input", 0) + tokens.get("output", 0)
    return count(used, "token") if used else ""


def is_human_fallback(call: CallView) -> bool:
    """Returns whether the call asks a person to reply at the end of a fallback chain, which its ID shows."""
    return call.id.startswith("person")


def purpose_of(task: TaskView) -> str:
    if task.role != "execute" and not task.started_at:
        return ""
    if task.code:
        return f"a program of {task.agent}"
    if task.is_workflow:
        return f"undoing the writes of {task.undoes}" if task.undoes else f"workflow {task.agent}"
    if task.continues:
        return f"agent {task.agent}, handed the conversation"
    if task.role == "plan":
        return "planning" if task.round == 1 else "replanning"
    if task.role == "inspect":
        return "inspecting"
    if task.tool:
        return f"{task.agent}: {one_line(task.tool)}"
    return f"{task.agent}: {one_line(task.instruction, 120)}" if task.instruction else f"agent {task.agent}"


def result_summary(task: TaskView) -> str:
    """Describes an ended task's error, plan or gaps. Returns "" if its status says everything."""
    if task.error:
        return one_line(task.error.message, 300)
    if task.role == "plan" and task.output:
        return f"{'planned' if task.round == 1 else 'replanned'} {count(len(task.output['tasks']), 'task')}"
    if task.role == "inspect" and task.status == "succeeded":
        gaps = gaps_of(task)
        return f"found {count(len(gaps), 'gap')}" if gaps else "found no gap"
    return ""


def gaps_of(task: TaskView) -> list[str]:
    if task.role != "inspect" or not isinstance(task.output, dict) or list(task.output) != ["gaps"]:
        return []
    return task.output["gaps"] if isinstance(task.output["gaps"], list) else []


def call_text(call: CallView, limit: int = 100) -> str:
    if isinstance(call.args, str):
        return f"{one_line(call.tool, 64)}({one_line(call.args, limit)})"
    if call.tool == SLEEP:
        return f"sleep of {duration(call.args['seconds'])}"
    if call.tool == WAIT_FOR:
        return f"wait for the signal {one_line(call.args['name'], 64)}"
    if call.tool == STEP:
        return f"step {one_line(call.args['function'], 64)}"
    arguments = ", ".join(f"{name}={one_line(value, 40)}" for name, value in call.args.items())
    return f"{one_line(call.tool, 64)}({one_line(arguments, limit)})"


def summary(run: Run) -> str:
    view, usage = RunSummary(**run.to_dict()), run.usage
    used = [count(usage.model_calls, "model call"), count(usage.tool_calls, "tool call")]
    if tokens := usage.input_tokens + usage.output_tokens:
        used.append(count(tokens, "token"))
    if usage.cost_usd:
        used.append(f"${usage.cost_usd:.4f}")
    if usage.unpriced_calls:
        used.append(f"{count(usage.unpriced_calls, 'call')} of unknown cost")
    took = duration(elapsed(view.created_at, view.finished_at))
    return f"{run.status.capitalize()} after {took}: {', '.join(used)}."
