"""Asks a person about each run whose version cannot be served, since new code must not finish it unasked."""

import asyncio
import math
import time

from ...control_plane.release import Release
from ...runtime.schema.runs import ENDED, RunSummary
from ...runtime.store.store import Store
from ..launch_config import LaunchConfig
from .reconciler import Reconciler

_TIDY_EVERY = 3600
_LOOK_AGAIN_AFTER = 30  # seconds, since a run can come to a version as another leaves it


class StrandedRuns:
    every = 0.5

    def __init__(self, store: Store, launch: LaunchConfig, reconciler: Reconciler) -> None:
        self._store = store
        self._launch = launch
        self._reconciler = reconciler
        self._tidied_at = -math.inf
        self._looked_at = -math.inf
        self._faults: dict[str, tuple[str, int]] = {}
        """Why each version could not be served at the last look, and how many runs it had in Redis."""
        self._working: set[str] = set()
        self._stranded: set[str] = set()

    def report(self) -> dict[str, str]:
        """The versions whose runs wait for a decision, and why."""
        return {name: self._faults[name][0] for name in self._stranded}

    async def tick(self) -> None:
        await self.look()
        if time.monotonic() - self._tidied_at > _TIDY_EVERY:
            self._tidied_at = time.monotonic()
            await self._tidy()

    async def look(self) -> None:
        """Opens the decisions that are needed, and withdraws those of versions that can be served again."""
        runs = (await self._store.releases.target()).runs
        faults = {name: (why, runs[name]) for name, why in self._reconciler.faults().items() if name in runs}
        working = self._reconciler.working()
        mended = (working - self._working) & runs.keys()
        is_due = faults and time.monotonic() - self._looked_at > _LOOK_AGAIN_AFTER
        if mended or is_due or faults != self._faults:
            live = [run for run in await self._store.lister.live_runs() if self._is_ours(run)]
            stranded = [run for run in live if run.version in faults]
            await self._ask(stranded, faults)
            for run in live:
                if run.version in mended and run.status == "waiting":
                    await self._store.control.withdraw_version(run.id)
            self._faults, self._stranded = faults, {run.version for run in stranded}
            self._looked_at = time.monotonic()
        self._working = working

    def _is_ours(self, run: RunSummary) -> bool:
        """One goal, run by hand, must not disturb the runs that another app left in the same data."""
        return run.status not in ENDED and (self._launch.is_service or run.entry in self._launch.entries)

    async def _ask(self, runs: list[RunSummary], faults: dict[str, tuple[str, int]]) -> None:
        if runs and not self._launch.is_service:
            await self._store.releases.change("visit", self._launch.version)
        for run in runs:
            reason = (
                f"The run began under version {run.version} of the app, which cannot be served. "
                f"{faults[run.version][0].rstrip('.')}. With `continue` it goes on from its record with the "
                "current code: what it has done is not done again, and open approvals are asked again."
            )
            await self._store.control.ask_version(run.id, reason, run.version)

    async def _tidy(self) -> None:
        releases, package = self._store.releases, self._launch.package
        needed = {package.bundle if package else None}  # a new replica of the API loads it
        bodies = [await releases.release(version) for version in (await releases.target()).versions]
        for release in map(Release.model_validate_json, filter(None, bodies)):
            needed.add(release.code.bundle if release.code else release.kept)
        if bodies:
            await asyncio.to_thread(self._remove_bundles, needed)

    def _remove_bundles(self, needed: set[str | None]) -> None:
        blobs = self._store.blobs
        for name in set(blobs.names_in("bundles")) - needed:
            if time.time() - blobs.written_at(f"bundles/{name}") > _TIDY_EVERY:
                blobs.remove(f"bundles/{name}")
