"""The versions that take new goals. The API knows them as data, so a deploy restarts no replica."""

from ..errors import RequestError, Unavailable
from ..runtime.store.redis.releases import Releases
from .release import Release
from .version_router import VersionRouter
from .versions.blueprint import Blueprint


class ServedApp:
    def __init__(self, releases: Releases, blueprint: Blueprint | None, *, follows_deploys: bool) -> None:
        self.follows_deploys = follows_deploys
        self.launched = blueprint.version if blueprint else None
        self._releases = releases
        self._blueprint = blueprint
        self.last_known: VersionRouter | None = None
        """Enough for a submit, which the store refuses if it is out of date."""

    async def router(self) -> VersionRouter:
        target = await self._releases.target() if self.follows_deploys else None
        version, revision = (target and target.current) or self.launched, target and target.revision
        known = self.last_known
        if known and (known.current.version, known.revision) == (version, revision):
            return known
        rollout = await self._releases.rollout() if revision else None
        current = await self._find(version) or (self._blueprint and Release.of(self._blueprint))
        if not current:
            raise Unavailable("No service is running. Start one with `triga serve APP`, or pass --url.")
        candidate = await self._find(rollout.version) if rollout and rollout.state == "active" else None
        self.last_known = VersionRouter(current, candidate, rollout if candidate else None)
        return self.last_known

    async def current(self) -> Release:
        return (await self.router()).current

    async def release(self, version: str) -> Release:
        if (current := await self.current()).version == version:
            return current
        if release := await self._find(version):
            return release
        raise RequestError(
            f"Version {version!r:.40} is not served. `triga status` lists those that are.",
            code="unknown_version",
        )

    async def _find(self, version: str | None) -> Release | None:
        body = await self._releases.release(version) if version and self.follows_deploys else None
        return Release.model_validate_json(body) if body else None
