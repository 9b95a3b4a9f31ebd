"""What must be known of an app to accept and plan its goals. It is plain data, and needs none of its code."""

from typing import Annotated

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


class Catalogue(BaseModel):
    version: Annotated[str, Field(pattern=r"^[0-9a-f]{12}$")]
    entries: Annotated[list[EntryInfo], Field(min_length=1)]
    quotas: dict[str, Quota]
    """Each is complete."""
    rates: dict[str, Rate | None]
    """All that can be given a rate, with what the app declares."""
    unpriced: str | None
    """Why a limit on cost could not be kept, if it could not."""
    schedules: list[Schedule] = []
    streams: list[GoalStream] = []

    def entry(self, name: str | None) -> EntryInfo:
        if found := next((entry for entry in self.entries if name in (None, entry.name)), None):
            return found
        names = ", ".join(entry.name for entry in self.entries)
        raise RequestError(f"There is no entry {name!r:.80}. This app has: {names}.", code="unknown_entry")

    def quota_of(self, tenant: str) -> Quota:
        return self.quotas.get(tenant) or self.quotas["*"]
