"""The bodies of requests and responses that are the API's own."""

from typing import Self

from pydantic import AwareDatetime, BaseModel, Field, model_validator

from ..control_plane.requests import MAX_GOAL, AnyJson
from ..runtime.schema.admin import AuditKind
from ..tools.identity import Name, Scope

MAX_WORKERS = 2000


class Answer(BaseModel, extra="forbid"):
    answer: str
    value: AnyJson = None


class Resumption(BaseModel, extra="forbid"):
    text: str | None = Field(default=None, max_length=MAX_GOAL, description="What the model is to be told.")


class ForkRequest(BaseModel, extra="forbid"):
    at: int = Field(ge=1, lt=2**31, description="The number of the last event that is taken over.")
    model: Name | None = Field(default=None, description="It stands in for every model of the app.")
    version: Name | None = Field(default=None, description="One that is served. By default, the current one.")
    result: AnyJson = Field(default=None, description="Replaces the result of the tool call at that event.")


class KeyRequest(BaseModel, extra="forbid"):
    user: Name
    tenant: Name | None = Field(default=None, description="By default an operator's own, or else `default`.")
    scopes: list[Scope] = Field(default=[], max_length=1000)
    days: float | None = Field(default=None, gt=0, le=36_500, description="How long it is valid.")


class RateRequest(BaseModel, extra="forbid"):
    rate: str = Field(max_length=100, examples=["10/s"])


class AuditQuery(BaseModel, extra="forbid"):
    kind: AuditKind | None = None
    user: Name | None = None
    tenant: Name | None = None
    agent: Name | None = None
    action: Name | None = None
    outcome: Name | None = None
    run_id: Name | None = None
    text: Name | None = Field(default=None, description="Within the arguments or the reason.")
    since: AwareDatetime | None = None
    until: AwareDatetime | None = None
    after: int | None = Field(default=None, ge=1, lt=2**53, description="The `next` of the page before.")
    limit: int = Field(default=100, ge=1, le=1000)


class Deleted(BaseModel):
    deleted: int


class ScaleRequest(BaseModel, extra="forbid"):
    workers: int = Field(ge=1, le=MAX_WORKERS, description="The number, or with `max_workers` the least.")
    max_workers: int | None = Field(default=None, le=MAX_WORKERS, description="Turns autoscaling on.")

    @model_validator(mode="after")
    def _is_a_range(self) -> Self:
        if self.max_workers is not None and self.max_workers < self.workers:
            raise ValueError("max_workers must be at least workers")
        return self


class Problem(BaseModel):
    """RFC 9457, with a `code` for programs."""

    title: str
    status: int
    detail: str
    code: str
