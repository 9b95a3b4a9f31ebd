"""Decides how many workers a worker group should have, within its bounds. It has no I/O."""

import math
from dataclasses import dataclass

from .worker_groups import WorkerGroup

_MAX_QUEUE_AGE = 1.0  # seconds that the head of a queue may wait before the group grows
_STEP_EVERY = 5.0
_TARGET_UTILISATION = 0.7  # of a worker's capacity


@dataclass(frozen=True)
class Load:
    present: int  # workers
    holds: int  # tasks or calls that they are working on
    depth: int  # tasks or calls in the queue
    age: float  # seconds that the head of the queue has waited


class Scaler:
    def __init__(self, group: WorkerGroup, scale_down_delay: float) -> None:
        self._group = group
        self._scale_down_delay = scale_down_delay
        self._wanted: int | None = None
        self._changed_at = self._busy_at = 0.0

    def wanted(self, load: Load, least: int, most: int, now: float) -> int:
        """Returns how many workers the group should have: more at once, and fewer only after a delay."""
        if self._wanted is None:  # a restarted supervisor begins from the workers that exist
            self._wanted, self._changed_at, self._busy_at = load.present, now, now
        group, wanted = self._group, self._wanted
        limit = group.concurrency or math.inf
        needed = math.ceil(load.holds / (group.capacity * _TARGET_UTILISATION))
        if load.depth and load.age > _MAX_QUEUE_AGE and load.holds < limit:
            wanted = max(wanted, math.ceil(min(load.holds + load.depth, limit) / group.capacity))
            # The workers have free slots and still fall behind, so they must be short of CPU.
            if load.present >= wanted and now - self._changed_at > _STEP_EVERY:
                wanted += 1
        if load.depth or needed >= wanted:
            self._busy_at = now
        elif now - self._busy_at > self._scale_down_delay:
            wanted, self._busy_at = max(needed, wanted // 2) if load.holds else 0, now
        wanted = max(least, min(most, wanted))
        if wanted != self._wanted:
            self._wanted, self._changed_at = wanted, now
        return wanted
