"""The Inspector's verdict on a short plan: how a small model is asked for it, and what is checked by rule.

Asked for gaps, such a model names none, and makes up the missing fact. It can tell afterwards that it did.
"""

import re
from decimal import Decimal
from typing import Any

from ..runtime.agent import polls
from ..runtime.output import Output, UnusableReply, object_schema
from ..runtime.schema.run_state import RunState
from ..tools.results import to_text
from ..utils.threads import in_thread
from .short_plans import findings_of, tool_of
from .task_context import TaskContext, planned_tasks

INSTRUCTIONS = """\
You are the Inspector. Answer the goal from the recorded results alone, in a full sentence that covers every \
part of it. Then, in "all_from_results", say whether the results state all that the goal asks for."""
_UNSOURCED = "No result gives the number"
_NUMBER = re.compile(r"[0-9]{1,20}(?:,[0-9]{3}(?![0-9])){0,6}(?:\.[0-9]{1,20})?")
_COUNTED = 10  # a model may count this far by itself


def schema(output: Output) -> dict[str, Any]:
    return object_schema(answer=dict(output.schema), all_from_results={"type": "boolean"})


def gaps_in(verdict: dict[str, Any]) -> list[str]:
    """Returns the gap that a verdict admits to. One in the form for a full plan has its own `gaps`."""
    is_met = verdict.get("all_from_results", True if "gaps" in verdict else None)
    if not isinstance(is_met, bool):
        raise UnusableReply('Its "all_from_results" must be true or false.')
    if is_met:
        return []
    return [
        f"The results do not give all that the goal asks for. {to_text(verdict.get('answer') or '')}".strip()
    ]


def unsourced_numbers(answer: str, sources: str) -> list[str]:
    """Returns a gap for each number in the answer that is not in `sources`, even if rounded."""
    known = set(_numbers(sources)) | set(map(Decimal, re.findall(r"[0-9]{1,20}", sources)))
    unknown = [number for number in dict.fromkeys(_numbers(answer)) if number not in known]
    unknown = [number for number in unknown if number not in range(_COUNTED + 1)]
    return [
        f"{_UNSOURCED} {number}. Find it or work it out with a tool."
        for number in unknown[:_COUNTED]
        if not any(abs(each - number) * 2 <= Decimal(1).scaleb(-_places(number)) for each in known)
    ]


async def gaps_in_numbers(context: TaskContext, run_state: RunState, answer: Any) -> list[str]:
    """Returns gaps for the numbers that the Inspector has made up or worked out by itself.

    They may be right, so they are raised once in a run, and only if a replan is left and nothing was written.
    """
    claim, tasks = context.claim, run_state.tasks.values()
    is_repeat = any(_UNSOURCED in task.instruction for task in tasks if task.role == "plan")
    if is_repeat or claim.spec.round > context.limits().replans or claim.submission.files:
        return []
    ledger = await context.ledger()
    if ledger.writes or ledger.denials:
        return []
    given = [
        await context.goal(),
        *context.attachments(),
        context.today(),
        context.team.inspector.instructions,
    ]
    sources = [given, [task.output for task in planned_tasks(run_state).values()]]
    return await in_thread(lambda: unsourced_numbers(to_text(answer), to_text(sources)))


def is_stuck(context: TaskContext, run_state: RunState) -> bool:
    """Returns whether a replan's steps only found again what earlier ones had, with no hope of a change."""
    round, tasks = context.claim.spec.round, planned_tasks(run_state).values()
    latest = [task for task in tasks if task.round == round]
    if context.claim.submission.fork or not all(map(tool_of, latest)):  # a retry is meant to try again
        return False
    agents = context.team.agents
    for task in latest:
        tools = agents[task.agent].tools if task.agent in agents else {}
        if any(call.error or polls(tools.get(call.tool)) for call in task.calls):
            return False
    known = {line for task in tasks if task.round < round for line in findings_of(task).splitlines()}
    found = {line for task in latest for line in findings_of(task).splitlines()}
    return bool(found) and found <= known


def _numbers(text: str) -> list[Decimal]:
    return [Decimal(found.replace(",", "")) for found in _NUMBER.findall(text)]


def _places(number: Decimal) -> int:
    return len(str(number).partition(".")[2])
