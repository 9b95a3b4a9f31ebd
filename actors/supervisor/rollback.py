"""Rolls back a candidate version once canary analysis shows it to be worse than the current one."""

from ...control_plane.canary_analysis import measures_of, reason_to_roll_back
from ...runtime.store.redis.releases import Releases


class Rollback:
    every = 1.0

    def __init__(self, releases: Releases) -> None:
        self._releases = releases

    async def tick(self) -> None:
        rollout = await self._releases.rollout()
        if not rollout or rollout.state != "active":
            return
        if reason := reason_to_roll_back(measures_of(rollout)):
            await self._releases.change_rollout("roll_back", rollout, reason=reason, alert=True)
