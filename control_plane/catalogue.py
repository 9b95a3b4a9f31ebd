"""The facts about an app that accepting and planning its goals needs, as plain data without its code."""

from typing import Annotated, Any

from pydantic import BaseModel, Field

from ..collaboration.plans import TeamInfo
from ..errors import RequestError
from ..runtime.limits import Limits, Quota
from ..tools.rate import Rate
from .triggers import GoalStream, Schedule


class EntryInfo(BaseModel):
    name: str
    requires: str | None
    rate: Rate | None
    limits: Limits
    team: TeamInfo | None
    description: str = ""
    answers_in_text: bool = True
    parameters: dict[str, Any] | None = None
    """The schema of a workflow's input. Only a workflow has one."""


class Catalogue(BaseModel):
    version: Annotated[str, Field(pattern=r"^[0-9a-f]{12}$")]
    entries: Annotated[list[EntryInfo], Field(min_length=1)]
    quotas: dict[str, Quota]
    """The quota of each tenant, with the defaults filled in."""
    rates: dict[str, Rate | None]
    """Everything that can be rate-limited, by name, with the rate that the app declares for it."""
    unpriced: str | None
    """Why a cost limit cannot be enforced, or None if it can."""
    schedules: list[Schedule] = []
    streams: list[GoalStream] = []

    def entry(self, name: str | None) -> EntryInfo:
        for entry in self.entries:
            if name in (None, entry.name):
                return entry
        names = ", ".join(entry.name for entry in self.entries)
        raise RequestError(f"There is no entry {name!r:.80}. This app has: {names}.", code="unknown_entry")

    def quota_of(self, tenant: str) -> Quota:
        return self.quotas.get(tenant) or self.quotas["*"]
