"""The routes that show and steer a staged release."""

from typing import Literal

from fastapi import FastAPI
from pydantic import BaseModel, Field

from ...control_plane.canary_analysis import measures_of
from ...errors import Conflict
from ...runtime.schema.rollouts import Audience, Rollout, Staging
from ...runtime.schema.status import RolloutView, RunCounts
from ...tools.identity import Name
from ..auth.middleware import Served
from ..service import Service


class RolloutRequest(BaseModel, extra="forbid"):
    version: Name | None = Field(default=None, description="If given, it must be the candidate.")


class WidenRequest(RolloutRequest):
    audience: Audience = Field(description="Its names are added, and its percent replaces a lower one.")


class RollbackRequest(RolloutRequest):
    reason: str | None = Field(default=None, max_length=1000)


def add_rollout_routes(api: FastAPI) -> None:
    @api.get("/v1/rollout", tags=["operations"])
    async def get_rollout(service: Served) -> RolloutView | None:
        """The one that is under way, or else the last. Null if there has been none."""
        rollout = await service.ask(service.store.releases.rollout())
        return rollout and _view(rollout)

    @api.post("/v1/rollout/widen", tags=["operations"])
    async def widen_rollout(service: Served, body: WidenRequest) -> RolloutView:
        """Sessions that have begun stay on their version."""
        rollout = await _under_way(service, body)
        staging = Staging(audience=rollout.audience.widened(body.audience), thresholds=rollout.thresholds)
        added = body.audience.model_dump(exclude_defaults=True)
        await service.note("rollout.widen", {"version": rollout.version} | added)
        return await _steer(service, "widen", rollout, staging=staging)

    @api.post("/v1/rollout/promote", tags=["operations"])
    async def promote_rollout(service: Served, body: RolloutRequest | None = None) -> RolloutView:
        """The candidate becomes the current version."""
        rollout = await _under_way(service, body)
        await service.note("rollout.promote", {"version": rollout.version})
        return await _steer(service, "promote", rollout)

    @api.post("/v1/rollout/rollback", tags=["operations"])
    async def roll_back(service: Served, body: RollbackRequest | None = None) -> RolloutView:
        """The candidate takes no more goals, and finishes those that it has."""
        rollout = await _under_way(service, body)
        reason = (body and body.reason) or f"{service.caller.user} asked for it."
        await service.note("rollout.rollback", {"version": rollout.version, "reason": reason})
        return await _steer(service, "roll_back", rollout, reason=reason)


async def _under_way(service: Service, body: RolloutRequest | None) -> Rollout:
    rollout = await service.ask(service.store.releases.rollout())
    if not rollout or rollout.state != "active":
        last = f"Version {rollout.version} was {rollout.state.replace('_', ' ')}. " if rollout else ""
        raise Conflict(
            f"No rollout is under way. {last}Start one with `triga deploy APP --percent N`.",
            code="no_rollout",
        )
    if body and body.version not in (None, rollout.version):
        raise Conflict(
            f"The candidate is {rollout.version}, not {body.version!r:.40}.", code="rollout_changed"
        )
    return rollout


async def _steer(
    service: Service,
    action: Literal["widen", "promote", "roll_back"],
    rollout: Rollout,
    *,
    staging: Staging | None = None,
    reason: str | None = None,
) -> RolloutView:
    releases = service.store.releases
    if not await service.ask(releases.change_rollout(action, rollout, staging=staging, reason=reason)):
        raise Conflict("The rollout has just changed. Look at it, and ask again.", code="rollout_changed")
    return _view(await service.ask(releases.rollout()) or rollout)


def _view(rollout: Rollout) -> RolloutView:
    old, new = (RunCounts(**dict(rollout.tallies[each])) for each in (rollout.baseline, rollout.version))
    return RolloutView(**dict(rollout), baseline_runs=old, candidate_runs=new, measures=measures_of(rollout))
