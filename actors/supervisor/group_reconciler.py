"""Brings one post of one version to a number of workers."""

import asyncio
import logging
import time
from typing import Protocol

from ...control_plane.release import Release
from ...control_plane.shipping.bundles import UNLOADABLE
from ...control_plane.worker_groups import WorkerGroup, new_worker_id
from ...errors import TrigaError
from ...runtime.store.redis.worker_registry import WorkerRegistry, WorkerState

log = logging.getLogger(__name__)

_RETRY_AFTER = 2.0
_LONGEST_PAUSE = 30.0


class Launcher(Protocol):
    """Where workers come from: Ray actors, or tasks of this process."""

    async def start_worker(self, group: WorkerGroup, worker_id: str, release: Release | None) -> None:
        """Returns once the worker is consuming, or raises why it cannot. None is the launched app."""

    async def drain(self, grace: float) -> None:
        """Returns once every worker has ended."""


class GroupReconciler:
    def __init__(
        self, registry: WorkerRegistry, launcher: Launcher, group: WorkerGroup, release: Release | None
    ) -> None:
        self.under_way: dict[str, asyncio.Task[None]] = {}
        self.error: BaseException | None = None
        """Why the last hire failed, until one succeeds."""
        self.failures = 0
        """How many hires in a row have failed."""
        self._registry = registry
        self._launcher = launcher
        self._group = group
        self._release = release
        self._retry_at = 0.0

    def collect(self) -> None:
        """Call it before the survey, which then shows each worker that has been hired."""
        for worker_id, task in list(self.under_way.items()):
            if task.done():
                del self.under_way[worker_id]
                self._note(worker_id, task.exception())

    def forgive(self) -> None:
        self.error, self.failures, self._retry_at = None, 0, 0.0

    def _note(self, worker_id: str, error: BaseException | None) -> None:
        if not error:
            return self.forgive()
        if str(error) != str(self.error):
            log.error("Worker %s did not start: %s", worker_id, error)
        self.error, self.failures = error, self.failures + 1
        # A version that cannot be loaded may stay so for weeks, and each try costs a process.
        pause = _LONGEST_PAUSE if self.is_unloadable and self.failures > 2 else _RETRY_AFTER
        self._retry_at = time.monotonic() + pause
        return None

    @property
    def is_unloadable(self) -> bool:
        return isinstance(self.error, TrigaError) and self.error.code == UNLOADABLE

    async def bring_to(self, wanted: int, present: list[WorkerState]) -> None:
        coming = [id for id in self.under_way if all(worker.id != id for worker in present)]
        if time.monotonic() >= self._retry_at:
            for _ in range(wanted - len(present) - len(coming)):
                start_worker = self._launcher.start_worker(
                    self._group, worker_id := new_worker_id(self._group), self._release
                )
                self.under_way[worker_id] = asyncio.create_task(start_worker)
        for worker_id in coming[max(0, wanted - len(present)) :]:
            self.under_way.pop(worker_id).cancel()
        # The newest go first, since they are on the nodes that were added for them.
        for worker in sorted(present, key=lambda worker: (not worker.holds, worker.joined))[wanted:]:
            await self._registry.retire(worker.id)

    def stop(self) -> None:
        for task in self.under_way.values():
            task.cancel()
