"""`Limits` on a run and its tasks (turns, timeout, replans, budgets), and a tenant's `Quota`."""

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
    """How deeply sub-agents may be nested."""
    tokens: int | None = Field(default=None, ge=1, le=10**13)
    """Input and output tokens per run."""
    cost_usd: float | None = Field(default=None, gt=0, le=10**9)
    """US dollars per run."""
    failures: int = Field(default=3, ge=1, le=10_000)
    """Consecutive failures of one tool, after which it is cut off until the next replan."""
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
    """Merges limits. Each layer overrides those before it, and the request's `asked` can only lower them."""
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
    """The tenant's share of a queue, relative to a tenant of weight 1."""
    queued: int = Field(default=20_000, ge=1)
    """How many runs may wait to start. Further goals are refused."""
    daily_tokens: int | None = Field(default=None, ge=0)
    daily_cost_usd: float | None = Field(default=None, ge=0)

    def __init__(self, **quota: Any) -> None:
        try:
            super().__init__(**quota)
        except ValidationError as error:
            raise DefinitionError(f"Quota: {explain(error)}") from None
