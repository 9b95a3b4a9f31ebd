"""`RunRequest`, which every way of submitting a goal builds, and the limits on its size."""

import math
import re
from contextlib import suppress
from typing import Annotated, Any, Self

from pydantic import AfterValidator, BeforeValidator, Field, HttpUrl, model_validator

from ..collaboration.plans import MAX_TASKS, Plan
from ..runtime.limits import Limits
from ..runtime.output import UnusableReply, read_object
from ..runtime.schema.runs import Said
from .json_limits import MAX_VALUES, RequestBody, too_many_values

MAX_BODY = 8 * 2**20
MAX_GOAL = 1_000_000
MAX_FILES = 1000
MAX_NESTING = 64
SESSION_ID = r"^[A-Za-z0-9_][A-Za-z0-9_.:@+=-]{0,199}$"
LABEL = r"^[\w][\w .:/-]{0,63}$"
WAITING_AT_END = re.compile(r"\[Waiting: (run_[0-9a-fp]{1,60}\.\d{1,9})\]\s*$")
"""Matches the end of an answer to a chat or MCP client whose run is waiting for a person."""
TO_THE_INBOX = "A person must decide this in the console's inbox. Ask again then, for the outcome."
_SURROGATE = re.compile("[\ud800-\udfff]")


def _storable(value: Any, depth: int = 0) -> Any:
    """Rejects values that Python's JSON parser accepts, but that the journal cannot store exactly."""
    if isinstance(value, dict | list):
        if depth == MAX_NESTING:
            raise ValueError(f"It is nested more than {MAX_NESTING} deep")
        for inner in (*value, *value.values()) if isinstance(value, dict) else value:
            _storable(inner, depth + 1)
    elif isinstance(value, float) and not math.isfinite(value):
        raise ValueError("It holds NaN or an infinite number")
    elif isinstance(value, str) and _SURROGATE.search(value):
        raise ValueError("It holds half of a surrogate pair")
    return value


def _storable_plan(plan: Any) -> Any:
    """Checks a plan, and any `args` that it has as text: the JSON in those has not been measured yet."""
    tasks = plan.get("tasks") if isinstance(plan, dict) else None
    args = [task.get("args") for task in tasks if isinstance(task, dict)] if isinstance(tasks, list) else []
    texts = [each for each in args if isinstance(each, str)]
    if sum(map("".join(texts).count, ",[{")) > MAX_VALUES:
        raise ValueError(too_many_values("It"))
    for text in texts[:MAX_TASKS]:
        with suppress(UnusableReply):
            _storable(read_object(text))
    return _storable(plan)


AnyJson = Annotated[Any, AfterValidator(lambda value: _storable(value))]


class RunRequest(RequestBody, extra="forbid"):
    goal: str = Field(default="", max_length=MAX_GOAL, description="Only a workflow can do without one.")
    entry: str | None = Field(default=None, description="The agent, team or workflow. By default, the first.")
    input: AnyJson = Field(
        default=None, description="A workflow's parameters, or any JSON to go with a goal."
    )
    files: list[str] = Field(default=[], max_length=MAX_FILES, description="IDs from POST /v1/files.")
    session: str | None = Field(
        default=None, pattern=SESSION_ID, description="Runs that share one are one conversation."
    )
    plan: Annotated[Plan | None, BeforeValidator(_storable_plan)] = Field(
        default=None, description="Tasks for a team, in place of its Planner's."
    )
    limits: Limits | None = Field(default=None, description="These can only lower the app's.")
    label: str | None = Field(
        default=None, pattern=LABEL, description="The business line that it is billed to."
    )
    untrusted: bool = Field(default=False, description="The goal or the input holds a stranger's words.")
    history: list[Said] = Field(
        default=[], max_length=10_000, description="Earlier messages, for a caller that keeps them itself."
    )
    webhook: HttpUrl | None = Field(default=None, description="It is told when the run ends or waits.")

    @model_validator(mode="after")
    def _has_one_history(self) -> Self:
        if self.session and self.history:
            raise ValueError("A session has a history of its own. Give session or history, not both")
        return self
