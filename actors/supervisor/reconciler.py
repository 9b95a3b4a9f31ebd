"""Gives each version the workers that it should have, and lets a new one take goals once it has them."""

import asyncio
import math
import time
from collections.abc import Sequence
from typing import Any

from ...control_plane.autoscaling import Load, Scaler
from ...control_plane.release import NOT_KEPT, Release
from ...control_plane.worker_groups import WorkerGroup
from ...runtime.redaction.redaction import Redaction
from ...runtime.store.redis.releases import Target
from ...runtime.store.redis.worker_registry import RegistrySnapshot
from ...runtime.store.store import Store
from ..launch_config import LaunchConfig
from .group_reconciler import GroupReconciler, Launcher

_OLD_AND_IDLE_FOR = 5.0
_MOST_FAILURES = 3
_SERVICE_SILENT_FOR = 10.0


class _Version:
    def __init__(
        self,
        name: str,
        worker_groups: Sequence[WorkerGroup],
        release: Release | None,
        reconciler: "Reconciler",
    ) -> None:
        self.name = name
        self.release = release
        # Executors last, so that on a full cluster they cannot take the room of the others.
        worker_groups = [group.sized(reconciler.launch.settings) for group in worker_groups]
        self.worker_groups = sorted(worker_groups, key=lambda group: group.queue == "execute")
        self.worker_groups += [group.alone() for group in worker_groups]
        registry, calm_for = reconciler.store.registry, reconciler.launch.settings.scale_down_after
        self.hiring = {
            group.queue: GroupReconciler(registry, reconciler.launcher, group, release)
            for group in self.worker_groups
        }
        self.scalers = {group.queue: Scaler(group, calm_for) for group in worker_groups}
        self.busy_at = dict.fromkeys(self.hiring, -math.inf)
        self.is_old = False
        self.has_had_workers = False
        self.vacant: set[str] = set()
        """The queues that have no worker, and whose last hire failed."""

    @property
    def error(self) -> BaseException | None:
        return next(filter(None, (hiring.error for hiring in self.hiring.values())), None)

    @property
    def is_untried(self) -> bool:
        return not (self.has_had_workers or self.error)

    @property
    def fault(self) -> str | None:
        """Why its runs cannot go on. A worker of the current version may fail for any passing reason."""
        for hiring in (self.hiring[queue] for queue in sorted(self.vacant)):
            if hiring.is_unloadable or (self.is_old and hiring.failures >= _MOST_FAILURES):
                return str(hiring.error) if self.release else None
        return None


class Reconciler:
    every = 0.2

    def __init__(self, store: Store, launcher: Launcher, launch: LaunchConfig) -> None:
        self.store = store
        self.launcher = launcher
        self.launch = launch
        self._versions = {launch.version: _Version(launch.version, launch.worker_groups, None, self)}
        self._redacted_for: set[str] = set()
        self._next: str | None = None
        self._without_release: set[str] = set()
        self._of_other_apps: set[str] = set()

    async def fill(self, patience: float | None = None) -> None:
        """Fills every post once, and raises if a worker of the launched app cannot start.

        Another version's failure must not stop a service, or nothing could be deployed in its place.
        """
        await self.tick()
        for version in [each for each in self._versions.values() if not (each.is_old and each.release)]:
            starts = [task for hiring in version.hiring.values() for task in hiring.under_way.values()]
            if starts:
                done, _ = await asyncio.wait(starts, timeout=patience, return_when=asyncio.FIRST_EXCEPTION)
                await asyncio.gather(*done, return_exceptions=version.name != self.launch.version)

    async def tick(self) -> None:
        for hiring in self._reconcilers():
            hiring.collect()
        target = await self._target()
        for version in list(self._versions.values()):
            snapshot = await self.store.registry.snapshot(version.name, list(version.hiring))
            await self._staff(version, target, snapshot)
            await self._judge(version, target, snapshot)
            if self.launch.is_service:  # as an earlier service may have left on a cluster
                for stray in (
                    w for w in snapshot.workers if w.version not in self._versions and not w.retired
                ):
                    await self.store.registry.retire(stray.id)

    def report(self) -> list[dict[str, Any]]:
        """The posts that are short of workers, and why."""
        return [
            {
                "version": name,
                "queue": queue,
                "pending": len(each.under_way),
                "error": each.error and str(each.error),
            }
            for name, version in self._versions.items()
            for queue, each in version.hiring.items()
            if each.under_way or each.error
        ]

    def faults(self) -> dict[str, str]:
        """Why each version that cannot be served cannot."""
        faults = {name: version.fault for name, version in self._versions.items() if version.fault}
        return dict.fromkeys(self._without_release, NOT_KEPT) | faults

    def working(self) -> set[str]:
        """The versions whose code is known to load."""
        return {
            name
            for name, version in self._versions.items()
            if not version.release or (version.has_had_workers and not version.vacant)
        }

    def stop(self) -> None:
        for hiring in self._reconcilers():
            hiring.stop()

    def _reconcilers(self) -> list[GroupReconciler]:
        return [hiring for version in self._versions.values() for hiring in version.hiring.values()]

    async def _target(self) -> Target:
        own, releases = self.launch.version, self.store.releases
        target = await releases.target()
        if not self.launch.is_service:
            target = await self._one_off_target(target)
        elif target.current is None:  # Redis has come back empty
            target = target.model_copy(update={"current": own, "versions": [own]})
        for name in self._versions.keys() - set(target.versions):
            for hiring in self._versions.pop(name).hiring.values():
                hiring.stop()
        for name in set(target.versions) - self._versions.keys() - self._of_other_apps:
            await self._take_on(name)
        self._without_release = target.runs.keys() - set(target.versions)
        if target.next != self._next and (new := self._versions.get(target.next or "")):
            for hiring in new.hiring.values():  # of an earlier try at the same version
                hiring.forgive()
        self._next = target.next
        for name, version in self._versions.items():
            version.is_old = name not in (target.current, target.next, target.candidate)
        await self._keep_redaction()
        return target

    async def _one_off_target(self, stored: Target) -> Target:
        """Its own version takes new goals. It finishes older runs too, unless a service shares its Redis."""
        own, runs = self.launch.version, stored.runs
        if self.launch.settings.redis and runs.keys() - {own}:
            cluster_status = await self.store.releases.cluster_status()
            if time.time() - cluster_status.get("at", 0) < _SERVICE_SILENT_FOR:
                runs = {}
        versions = [own, *(name for name in stored.versions if name in runs)]
        return Target(current=own, versions=versions, runs=runs, scale={})

    async def _take_on(self, name: str) -> None:
        if name == self.launch.version:
            self._versions[name] = _Version(name, self.launch.worker_groups, None, self)
        elif body := await self.store.releases.release(name):
            release = Release.model_validate_json(body)
            if self.launch.is_service or any(
                e.name in self.launch.entries for e in release.catalogue.entries
            ):
                self._versions[name] = _Version(name, release.worker_groups, release, self)
            else:
                self._of_other_apps.add(name)

    async def _keep_redaction(self) -> None:
        """What any version hides is hidden, since operators see the runs of all."""
        if self._versions and self._versions.keys() != self._redacted_for:
            rules = [(version.release or self.launch).redaction for version in self._versions.values()]
            fields = sorted({field for each in rules for field in each.fields})
            patterns = sorted({pattern for each in rules for pattern in each.patterns})
            await self.store.audit.keep_redaction(Redaction(fields=fields, patterns=patterns))
            self._redacted_for = set(self._versions)

    async def _staff(self, version: _Version, target: Target, snapshot: RegistrySnapshot) -> None:
        now = time.monotonic()
        if any(w.version == version.name and w.consuming for w in snapshot.workers):
            version.has_had_workers = True
        for group in version.worker_groups:
            present = snapshot.at_work(version.name, group.queue)
            holds = sum(worker.holds for worker in present)
            load = Load(len(present), holds, snapshot.depths[group.queue], snapshot.ages.get(group.queue, 0))
            if load.depth or load.holds:
                version.busy_at[group.queue] = now
            if group.is_alone:
                wanted = int(bool(load.depth or load.holds))
            else:
                least, most = group.bounds(target.scale, self.launch.settings)
                wanted = version.scalers[group.queue].wanted(load, least, most, now)
            if version.is_old and now - version.busy_at[group.queue] > _OLD_AND_IDLE_FOR:
                wanted = 0
            hiring = version.hiring[group.queue]
            if hiring.error and not present:
                version.vacant.add(group.queue)
            else:
                version.vacant.discard(group.queue)
            # One worker shows whether old code loads, before a person approves a call that cannot be made.
            is_trial = group.queue == "execute" and version is self._next_untried(target)
            is_retrial = version.release and group.queue in version.vacant and version.name in target.runs
            if is_trial or is_retrial:
                wanted = max(wanted, 1)
            await hiring.bring_to(wanted, present)

    def _next_untried(self, target: Target) -> _Version | None:
        """Old versions are tried one at a time, since there may be many."""
        old = (v for v in self._versions.values() if v.is_old and v.release and v.name in target.runs)
        return next((version for version in old if version.is_untried), None)

    async def _judge(self, version: _Version, target: Target, snapshot: RegistrySnapshot) -> None:
        releases, name, error = self.store.releases, version.name, version.error
        if name == target.next:
            worker_groups = (group for group in version.worker_groups if not group.is_alone)
            if error:
                await releases.change("refuse", name, error=str(error))
            elif all(
                any(w.consuming for w in snapshot.at_work(name, group.queue)) for group in worker_groups
            ):
                await releases.change("admit", name)
        elif name not in (
            target.current,
            target.candidate,
            *target.runs,
            *(w.version for w in snapshot.workers),
        ):
            await releases.change("drop", name)
