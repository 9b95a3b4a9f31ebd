"""A staged release as plain data: its audience, its rollback thresholds, and its two versions' results."""

import hashlib
from datetime import datetime
from typing import Annotated, Literal, Self

from pydantic import BaseModel, Field, model_validator

from ...errors import RequestError
from ...tools.identity import DEFAULT_TENANT, LOCAL, Identity, Name, Scope

_MAX_NAMES = 1000

Points = Annotated[float, Field(ge=0, lt=100)]


def _names_of(caller: Identity) -> list[str]:
    """Returns the names that match a caller. A tenant ends at the first slash, so that none can be forged."""
    names = [] if "/" in caller.tenant else [f"{caller.tenant}/{caller.user}"]
    is_of_no_tenant = caller.tenant in (DEFAULT_TENANT, LOCAL.tenant)
    return [*names, caller.user] if is_of_no_tenant and "/" not in caller.user else names


class Audience(BaseModel, extra="forbid"):
    """The callers that get the candidate version: those who match any one of these fields."""

    users: list[Name] = Field(default=[], max_length=_MAX_NAMES, description="USER, or TENANT/USER.")
    scopes: list[Scope] = Field(default=[], max_length=_MAX_NAMES, description="A group is a scope.")
    tenants: list[Name] = Field(default=[], max_length=_MAX_NAMES)
    percent: float = Field(default=0, ge=0, le=100, description="Of sessions, and of runs that have none.")

    @model_validator(mode="after")
    def _require_somebody(self) -> Self:
        if not (self.users or self.scopes or self.tenants or self.percent):
            raise ValueError("An audience needs a user, a scope, a tenant or a percent above 0")
        return self

    def admits(self, caller: Identity, sticky_key: str) -> bool:
        """Returns whether a caller is in. A key always hashes alike, so a wider percentage loses nobody."""
        return (
            int.from_bytes(hashlib.sha256(sticky_key.encode()).digest()[:6]) < self.percent / 100 * 2**48
            or caller.tenant in self.tenants
            or any(name in self.users for name in _names_of(caller))
            or not set(caller.scopes).isdisjoint(self.scopes)  # the wildcard scope is in no group
        )

    def widened(self, more: "Audience") -> "Audience":
        if 0 < more.percent < self.percent:
            raise RequestError(f"The rollout is at {self.percent:g}%, and only widens. Or roll it back.")
        named = {
            field: list(dict.fromkeys(getattr(self, field) + getattr(more, field)))
            for field in ("users", "scopes", "tenants")
        }
        if any(len(names) > _MAX_NAMES for names in named.values()):
            raise RequestError(f"An audience names at most {_MAX_NAMES:,} of each kind. Give them a scope.")
        return Audience(**named, percent=max(self.percent, more.percent))

    def __str__(self) -> str:
        named = {"user": self.users, "scope": self.scopes, "tenant": self.tenants}
        parts = [f"{kind} {name}" for kind, names in named.items() for name in names]
        if self.percent:
            parts.insert(0, f"{self.percent:g}% of sessions")
        return ", ".join(parts)


class Thresholds(BaseModel, extra="forbid"):
    """How much worse than the current version the candidate may be. None turns a check off."""

    failures: Points | None = Field(default=5, description="Percentage points of runs that fail.")
    denials: Points | None = Field(default=5, description="Points of runs with a denied call.")
    fuses: Points | None = Field(default=5, description="Points of runs with a blown fuse.")
    tools: Points | None = Field(default=None, description="Points of runs that call a tool, either way.")
    cost: float | None = Field(default=50, ge=0, le=1e6, description="Percent of the cost per run.")
    min_runs: int = Field(default=20, ge=1, le=10**9, description="Of each version. A session counts once.")


class Staging(BaseModel, extra="forbid"):
    audience: Audience
    thresholds: Thresholds = Thresholds()


class Tally(BaseModel):
    """The totals of one version's runs during a rollout. A run with no session counts as a session."""

    runs: int = 0
    """The runs that began and ended in the rollout. Cancelled runs count only in `cancelled`."""
    cancelled: int = 0
    sessions: int = 0
    runs_with: dict[str, int] = {}
    """The number of runs with each trait: `failures`, `denials`, `fuses` or `tool:NAME`."""
    sessions_with: dict[str, int] = {}
    cost: float = 0
    unpriced: int = 0
    """The number of runs with a model call whose cost is not known."""
    cost_by_cost: float = 0
    """This and the next two sum products of each session's totals, from which the variance is computed."""
    cost_by_runs: float = 0
    runs_by_runs: float = 0


class Rollout(BaseModel):
    id: str
    revision: str
    """A token that changes with the audience, so that a change based on a stale read is refused."""
    version: str
    baseline: str
    state: Literal["active", "promoted", "rolled_back"]
    reason: str | None = None
    started_at: datetime
    ended_at: datetime | None = None
    audience: Audience
    thresholds: Thresholds
    tallies: dict[str, Tally]


class Measure(BaseModel):
    name: str
    """`failures`, `denials`, `fuses` or `tool:NAME`, in percent of runs; or `cost`, in dollars per run."""
    baseline: float | None
    candidate: float | None
    threshold: float | None
    verdict: Literal["unwatched", "too_few", "within", "unsure", "past"]
    """`unsure` means past the threshold, but by no more than chance could explain."""
