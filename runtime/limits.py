"""`Limits`, and how an app's, a team's, an agent's and a request's combine."""

from typing import Annotated, Any

from pydantic import BaseModel, Field, ValidationError

from ..errors import DefinitionError, explain

Seconds = Annotated[float, Field(gt=0, le=366 * 86400)]


class Limits(BaseModel, frozen=True, extra="forbid"):
    turns: int = Field(default=10, ge=1, le=10_000)
    """Model calls per task."""
    tool_calls: int = Field(default=20, ge=0, le=10_000)
    """Tool calls per task."""
    timeout: Seconds = 600
    """Seconds of execution per task. Queueing and waiting do not count."""
    replans: int = Field(default=3, ge=0, le=100)
    """New plans per run, after the first."""
    deadline: Seconds = 7200
    """Seconds per run. The clock stands still while the run waits for a person."""
    depth: int = Field(default=3, ge=0, le=20)
    """How many sub-agents may lie beneath one another."""
    tokens: int | None = Field(default=None, ge=1, le=10**13)
    """Input and output tokens per run."""
    cost_usd: float | None = Field(default=None, gt=0, le=10**9)
    """US dollars per run."""
    failures: int = Field(default=3, ge=1, le=10_000)
    """Failures of one tool in a row, after which it is cut off for the run's plan."""
    repeats: int = Field(default=3, ge=1, le=10_000)
    """How often one call may give a task the same result."""

    def __init__(self, **limits: Any) -> None:
        try:
            super().__init__(**limits)
        except ValidationError as error:
            raise DefinitionError(f"Limits: {explain(error)}") from None

    # Tells pydantic to bypass this method when it validates a request, whose faults are the caller's.
    __init__.__pydantic_base_init__ = True  # pyright: ignore[reportFunctionMemberAccess]


def combine(*layers: Limits | None, asked: dict[str, Any] | None = None) -> Limits:
    """What a layer sets overrides the layers before it. What a request asks for can only lower that."""
    limits = Limits()
    for layer in filter(None, layers):
        limits = limits.model_copy(update=layer.model_dump(exclude_unset=True))
    lowered = {
        name: value
        for name, value in (asked or {}).items()
        if value is not None and (getattr(limits, name) is None or value < getattr(limits, name))
    }
    return limits.model_copy(update=lowered)


class Quota(BaseModel, frozen=True, extra="forbid", allow_inf_nan=False):
    """One tenant's share of an installation."""

    weight: float = Field(default=1, ge=0.01, le=1000)
    """The turns that it takes in a queue for each turn of a tenant of weight 1."""
    queued: int = Field(default=20_000, ge=1)
    """Runs that may wait to start, after which its goals are refused."""
    daily_tokens: int | None = Field(default=None, ge=0)
    daily_cost_usd: float | None = Field(default=None, ge=0)

    def __init__(self, **quota: Any) -> None:
        try:
            super().__init__(**quota)
        except ValidationError as error:
            raise DefinitionError(f"Quota: {explain(error)}") from None
