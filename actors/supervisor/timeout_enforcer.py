"""Ends calls that ignore being told to stop. It acts from outside, since such a call may hold the GIL."""

import logging

from ...runtime.store.redis.worker_registry import WorkerRegistry
from ..process_monitor import ProcessMonitor
from .tick_gap import TickGap

log = logging.getLogger(__name__)

SHARED_GRACE = 5.0
"""Seconds that the other calls of a shared actor get to finish, before it is killed."""
_REPLACED_AFTER = 1.0
_ISOLATED_GRACE = 0.2  # enough for an async tool to run its `finally`


class TimeoutEnforcer:
    every = 0.1

    def __init__(self, registry: WorkerRegistry, watch: ProcessMonitor) -> None:
        self._watch = watch
        self._registry = registry
        self._tick_gap = TickGap()

    async def tick(self) -> None:
        workers = (await self._registry.snapshot()).workers
        watched_for = self._tick_gap.beat()
        for worker in workers:
            if worker.stuck_for is None:
                continue
            stuck_for = min(worker.stuck_for, watched_for)  # in an outage, it could not say that it stopped
            if stuck_for >= (_ISOLATED_GRACE if worker.capacity == 1 else SHARED_GRACE):
                self._watch.kill(worker)
            elif stuck_for >= _REPLACED_AFTER and not worker.retired:
                log.warning("Worker %s takes no more calls: one of them will not stop", worker.id)
                await self._registry.retire(worker.id)
