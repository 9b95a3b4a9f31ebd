"""The Inspector's verdict on a short plan: how a small model is asked for it, and what is checked by rule.

Asked for gaps, such a model names none, and makes up the missing fact. It can tell afterwards that it did.
"""

import re
from collections.abc import Sequence
from decimal import Decimal
from typing import Any

from ..runtime.output import Output, object_schema
from ..runtime.schema.runs import TaskView
from ..tools.results import to_text
from .short_plans import findings_of, tool_of

INSTRUCTIONS = """\
You are the Inspector. Answer the goal from the recorded results alone, in a full sentence that covers every \
part of it. Then, in "all_from_results", say whether the results state all that the goal asks for."""
UNSOURCED = "No result gives the number"
_NUMBER = re.compile(r"[0-9]{1,20}(?:,[0-9]{3}(?![0-9])){0,6}(?:\.[0-9]{1,20})?")
_COUNTED = 10  # a model may count this far by itself


def schema(output: Output) -> dict[str, Any]:
    return object_schema(answer=dict(output.schema), all_from_results={"type": "boolean"})


def gaps_in(verdict: dict[str, Any]) -> list[str]:
    if verdict.get("all_from_results") is not False:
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
        f"{UNSOURCED} {number}. Find it or work it out with a tool."
        for number in unknown[:_COUNTED]
        if not any(abs(each - number) * 2 <= Decimal(1).scaleb(-_places(number)) for each in known)
    ]


def found_nothing_new(tasks: Sequence[TaskView], round: int) -> bool:
    """Returns whether a replan's steps only did again what earlier steps had done."""
    latest = [task for task in tasks if task.round == round]
    known = {line for task in tasks if task.round < round for line in findings_of(task).splitlines()}
    found = {line for task in latest for line in findings_of(task).splitlines()}
    return round > 1 and bool(found) and all(map(tool_of, latest)) and found <= known


def _numbers(text: str) -> list[Decimal]:
    return [Decimal(found.replace(",", "")) for found in _NUMBER.findall(text)]


def _places(number: Decimal) -> int:
    return len(str(number).partition(".")[2])
