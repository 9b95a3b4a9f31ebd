"""Describes to a model another run of its session that is still in progress. It has no I/O."""

from collections.abc import Sequence

from ...tools.results import to_text
from ..journal.approvals import OpenApprovals
from ..schema import events as ev
from ..schema.commands import Submission
from ..schema.events import AnyEvent
from ..schema.run_state import RunState
from ..schema.runs import REFUSALS, CallView

_MOST_LINES = 20
_LONGEST_LINE = 1000


def describe_unfinished_run(journal: Sequence[AnyEvent]) -> str:
    """Returns a note with the run's goal, what it waits for, and the writes that it has requested."""
    run_state = RunState(journal)
    writes = [
        run_state.call(event)
        for event in journal
        if isinstance(event, ev.ToolRequested) and "effect" in event.data
    ]
    lines = [
        "[An earlier request in this conversation is not finished. It goes on by itself, so do not do its "
        "work or ask for its calls again.",
        _clipped(f"The request: {Submission.of(journal).goal}"),
        *_capped(_describe_waits(journal)),
        *_capped(
            [_describe_write(call) for call in writes if not (call.error and call.error.code in REFUSALS)]
        ),
    ]
    return "\n".join(lines) + "]"


def _describe_waits(journal: Sequence[AnyEvent]) -> list[str]:
    """Describes the open decisions, and the approved calls that wait for the run's turn in its session."""
    approvals = OpenApprovals()
    undecided: dict[str, str] = {}
    approved: dict[tuple[str | None, str | None], str] = {}
    for event in journal:
        match event:
            case ev.DecisionOpened():
                approvals.apply(event)
                undecided[event.data["decision"]] = _describe_decision(event.data)
                approved.pop((event.task, event.data.get("call")), None)  # it went on to a second approver
            case ev.DecisionClosed():
                del undecided[event.data["decision"]]
                answer = approvals.apply(event)
                if answer and not answer.denial:
                    call = f"{answer.tool}({to_text(answer.args)})"
                    approved[event.task, answer.call] = f"It has approval, and will call {call}"
            case ev.ToolRequested() | ev.ToolFinished():
                approved.pop((event.task, event.data["call"]), None)
    return [*undecided.values(), *approved.values()]


def _describe_decision(decision: ev.DecisionOpened.Data) -> str:
    if decision["kind"] == "approval":
        return f"It waits for a person to approve {decision.get('tool')}({to_text(decision.get('args'))})"
    return f"It waits for a person: {decision['reason']}"


def _describe_write(call: CallView) -> str:
    return f"It has called {call.tool}({to_text(call.args)}): {call.status}"


def _capped(lines: list[str]) -> list[str]:
    shown, left_out = list(map(_clipped, lines[:_MOST_LINES])), len(lines) - _MOST_LINES
    return [*shown, f"And {left_out:,} more like these."] if left_out > 0 else shown


def _clipped(line: str) -> str:
    return line if len(line) <= _LONGEST_LINE else f"{line[:_LONGEST_LINE]}… (cut)"
