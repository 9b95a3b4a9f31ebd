"""Keys, audit rows, usage, rates and alerts, as operators see them."""

from datetime import date, datetime
from typing import Any, Literal

from pydantic import BaseModel

from ...tools.identity import Identity

AuditKind = Literal["call", "denial", "decision", "action"]
UsageGroup = Literal["day", "tenant", "label", "agent", "model"]


class ApiKey(BaseModel):
    id: str
    user: str
    tenant: str
    scopes: list[str]
    created_at: datetime
    expires_at: datetime | None = None
    revoked_at: datetime | None = None

    @property
    def identity(self) -> Identity:
        return Identity(user=self.user, tenant=self.tenant, scopes=tuple(self.scopes), key_id=self.id)


class NewApiKey(ApiKey):
    token: str
    """The secret. It is shown once, and only its hash is stored."""


class AuditRow(BaseModel):
    seq: int
    at: datetime
    kind: AuditKind
    user: str
    """Who acted: the run's user for a call, and whoever answered for a decision."""
    tenant: str
    action: str
    """A tool's name, or what a person did, such as `key.create`."""
    outcome: str
    args: Any = None
    reason: str | None = None
    ms: int | None = None
    agent: str | None = None
    run_id: str | None = None
    trace_id: str | None = None
    task: str | None = None
    call: str | None = None
    hash: str


class AuditCheck(BaseModel):
    intact: bool
    rows: int
    """The number of rows that were verified."""
    fault: str | None = None
    last_seq: int
    last_hash: str


class UsageRow(BaseModel):
    """The usage of one group. The fields that it is not grouped by are null."""

    day: date | None = None
    tenant: str | None = None
    label: str | None = None
    agent: str | None = None
    model: str | None = None
    model_calls: int
    input_tokens: int
    output_tokens: int
    cost_usd: float
    estimated_calls: int
    uncharged_calls: int = 0
    """Calls of hosted models that used tokens and added nothing to `cost_usd`, as those with no price do."""


class RateView(BaseModel):
    name: str
    declared: str | None
    rate: str | None
    """The rate in force: an operator's override, or else the declared one."""
    share: float
    """The fraction of the rate that is used. It is below 1 while Triga backs off from a slow tool."""
    waiting: int


class Alert(BaseModel):
    id: str
    at: datetime
    kind: str
    message: str
    tenant: str
    run_id: str | None
    trace_id: str | None
    link: str | None
