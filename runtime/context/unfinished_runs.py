"""What a model is told of a run of its session that has begun and not ended. It has no I/O."""

from collections.abc import Sequence
from typing import Any

from ...tools.results import to_text
from ..schema.run_state import RunState
from ..schema.runs import REFUSALS, CallView, Event

_MOST_LINES = 20
_LONGEST_LINE = 1000


def note_on(journal: Sequence[Event]) -> str:
    """Its goal, the writes that it has asked for, and what it waits for."""
    run_state = RunState(journal)
    writes = [
        run_state.call(event)
        for event in journal
        if event.type == "tool.requested" and event.data.get("effect", "read") != "read"
    ]
    lines = [
        "[An earlier request in this conversation is not finished. It goes on by itself, so do not do its "
        "work or ask for its calls again.",
        _clipped(f"The request: {journal[0].data['goal']}"),
        *_some([_wait(decision) for decision in _pending(journal)]),
        *_some([_write(call) for call in writes if not (call.error and call.error.code in REFUSALS)]),
    ]
    return "\n".join(lines) + "]"


def _pending(journal: Sequence[Event]) -> list[dict[str, Any]]:
    """The open decisions, and approvals whose calls wait for the run to have its turn again."""
    undecided: dict[str, dict[str, Any]] = {}
    approved: dict[tuple[str | None, str], dict[str, Any]] = {}
    for event in journal:
        data = event.data
        if event.type == "decision.opened":
            undecided[data["decision"]] = data
            approved.pop((event.task, data.get("call", "")), None)  # it has gone on to a second approver
        elif event.type == "decision.closed":
            opened = undecided.pop(data["decision"])
            if data["answer"] == "approve":
                args = opened["args"] | (data.get("value") or {})
                approved[event.task, opened["call"]] = opened | {"kind": "approved", "args": args}
        elif event.type in ("tool.requested", "tool.finished"):
            approved.pop((event.task, data["call"]), None)
    return [*undecided.values(), *approved.values()]


def _wait(decision: dict[str, Any]) -> str:
    if decision["kind"] == "approval":
        return f"It waits for a person to approve {decision['tool']}({to_text(decision['args'])})"
    if decision["kind"] == "approved":
        return f"It has approval, and will call {decision['tool']}({to_text(decision['args'])})"
    return f"It waits for a person: {decision['reason']}"


def _write(call: CallView) -> str:
    return f"It has called {call.tool}({to_text(call.args)}): {call.status}"


def _some(lines: list[str]) -> list[str]:
    left_out = len(lines) - _MOST_LINES
    return [*map(_clipped, lines[:_MOST_LINES]), *[f"And {left_out:,} more like these."] * (left_out > 0)]


def _clipped(line: str) -> str:
    return line if len(line) <= _LONGEST_LINE else f"{line[:_LONGEST_LINE]}… (cut)"
