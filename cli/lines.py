"""Events, tasks and calls in words, one line each."""

from collections.abc import Iterator
from datetime import UTC, datetime

from ..client.sync_client import Run
from ..runtime.schema.run_state import RunState
from ..runtime.schema.runs import CallView, Event, RunSummary, TaskView
from .terminal import count, duration, one_line

_RULE = "rule:"


def lines_for(event: Event, run_state: RunState) -> Iterator[str]:
    """What a log should say of an event that the board has taken in. For most, nothing."""
    who, data = event.task or "run", event.data
    if remark := remark_on(event):
        yield f"{who}: {remark}"
        return
    match event.type:
        case "task.started" | "task.finished" | "tool.requested" | "tool.finished" if _is_routine(
            event, run_state
        ):
            return
        case "tool.requested" if "inherited" in data:
            yield f"{who}: inherits {call_text(run_state.call(event))}"
        case "task.spread":
            unit = "item" if run_state.tasks[who].each else "group"
            yield f"{who}: spread over {count(data['items'], unit)}"
        case "task.started":
            task = run_state.tasks[who]
            again = f" again (attempt {task.attempts})" if task.attempts > 1 else ""
            yield f"{who}: started{again}, {purpose_of(task)}"
        case "task.finished":
            task = run_state.tasks[who]
            if gaps := gaps_of(task):
                yield from (f"{who}: gap: {one_line(gap, 500)}" for gap in gaps)
            else:
                yield f"{who}: {task.status}" + (f", {note}" if (note := note_on(task)) else "")
        case "tool.requested" if not is_for_a_person(run_state.call(event)):
            yield f"{who}: calls {call_text(run_state.call(event))}"
        case "tool.progress":
            yield f"{who}: {one_line(run_state.call(event).tool)}: {one_line(data['message'])}"
        case "tool.reconciling":
            yield f"{who}: checking whether {one_line(run_state.call(event).tool)} happened"
        case "tool.finished" if is_for_a_person(call := run_state.call(event)):
            if not call.error:
                yield f"{who}: a person replied in the model's place: {one_line(call.result)}"
        case "tool.finished" | "tool.settled":
            call = run_state.call(event)
            how = (
                f"failed: {one_line(call.error.message)}"
                if call.error
                else f"returned {one_line(call.result, 80)}"
            )
            again = f"was not run again: in task {call.reused} it " if call.reused else ""
            yield f"{who}: {one_line(call.tool)} {again}{how}"
        case "decision.opened" if data["kind"] == "question":
            yield f"{who}: asks: {one_line(data['reason'])}"
        case "decision.opened":
            yield f"{who}: waits for a person. {one_line(data['reason'])}"
        case "decision.closed" if data["answer"] != "reply":  # the call's result says more
            yield f"{who}: decided: {data['answer']}"


def _is_routine(event: Event, run_state: RunState) -> bool:
    """Of thousands of items, only the first few and those that fail are worth a line."""
    task = run_state.tasks[event.task or ""]
    return (
        task.is_item
        and len(task.id.rpartition(":")[2].rpartition("-")[2]) > 1
        and not event.data.get("error")
    )


def remark_on(event: Event) -> str:
    """For an event that bears on a task's model: a failure, a compaction, a mark, or a rule's reply."""
    data = event.data
    match event.type:
        case "model.failed" if data["error"]["code"] == "breaker_open":
            return f"{speaker_of(event)} was passed over, since its breaker is open"
        case "model.failed":
            return f"{speaker_of(event)} failed after {duration(data['ms'] / 1000)}: {error_in(event)}"
        case "context.compacted":
            how = f"context compacted ({data['strategy']})"
            if "error" in data:
                return f"{how} with nothing written for it: {error_in(event)}"
            if "model" not in data:
                return how
            cost = ", ".join(filter(None, [duration(data["ms"] / 1000), tokens_of(event)]))
            return f"{how} by {speaker_of(event)} in {cost}: {one_line(data['summary'])}"
        case "task.postponed":
            return f"waits {duration(data['seconds'])} for its model: {error_in(event)}"
        case "approval.voided" if "reason" in data:
            return one_line(data["reason"], 300)
        case "task.marked":
            return f"marked as untrusted, by {one_line(data['source'])}"
        case "model.replied" if data.get("model", "").startswith(_RULE):
            return f"{speaker_of(event)} replied in the model's place"
    return ""


def speaker_of(event: Event) -> str:
    name = one_line(event.data.get("model", ""), 60)
    return f"rule {name.removeprefix(_RULE)}" if name.startswith(_RULE) else f"model {name}"


def error_in(event: Event) -> str:
    return f"{one_line(event.data['error']['message'], 300)} ({one_line(event.data['error']['code'])})"


def tokens_of(event: Event) -> str:
    tokens = event.data.get("tokens", {})
    return count(used, "token") if (used := tokens.get("input", 0) + tokens.get("output", 0)) else ""


def is_for_a_person(call: CallView) -> bool:
    """Whether it is the end of a fallback chain. No model made it, so its ID is unlike theirs."""
    return call.id.startswith("person")


def purpose_of(task: TaskView) -> str:
    if task.role != "execute" and not task.started_at:
        return ""
    if task.role == "plan":
        return "planning" if task.round == 1 else "replanning"
    if task.role == "inspect":
        return "inspecting"
    if task.tool:
        return f"{task.agent}: {one_line(task.tool)}"
    return f"{task.agent}: {one_line(task.instruction, 120)}" if task.instruction else f"agent {task.agent}"


def note_on(task: TaskView) -> str:
    """What there is to say of a task that has ended, beyond its status."""
    if task.error:
        return one_line(task.error.message, 300)
    if task.role == "plan" and task.output:
        return f"{'planned' if task.round == 1 else 'replanned'} {count(len(task.output['tasks']), 'task')}"
    if task.role == "inspect" and task.status == "succeeded":
        return f"found {count(len(gaps), 'gap')}" if (gaps := gaps_of(task)) else "found no gap"
    return ""


def gaps_of(task: TaskView) -> list[str]:
    if task.role != "inspect" or not isinstance(task.output, dict) or list(task.output) != ["gaps"]:
        return []
    return task.output["gaps"] if isinstance(task.output["gaps"], list) else []


def call_text(call: CallView, limit: int = 100) -> str:
    if isinstance(call.args, str):
        return f"{one_line(call.tool, 64)}({one_line(call.args, limit)})"
    arguments = ", ".join(f"{name}={one_line(value, 40)}" for name, value in call.args.items())
    return f"{one_line(call.tool, 64)}({one_line(arguments, limit)})"


def seconds_between(start: datetime, end: datetime | None) -> float:
    return ((end or datetime.now(UTC)) - start).total_seconds()


def summary(run: Run) -> str:
    view, usage = RunSummary(**run.to_dict()), run.usage
    used = [count(usage.model_calls, "model call"), count(usage.tool_calls, "tool call")]
    if tokens := usage.input_tokens + usage.output_tokens:
        used.append(count(tokens, "token"))
    if usage.cost_usd:
        used.append(f"${usage.cost_usd:.4f}")
    if usage.unpriced_calls:
        used.append(f"{count(usage.unpriced_calls, 'call')} of unknown cost")
    took = duration(seconds_between(view.created_at, view.finished_at))
    return f"{run.status.capitalize()} after {took}: {', '.join(used)}."
