"""How many workers a post should have, between its bounds. It has no I/O."""

import math
from dataclasses import dataclass

from .worker_groups import WorkerGroup

_LATE = 1.0  # seconds that the head of a queue has waited
_STEP_EVERY = 5.0
_COMFORT = 0.7  # of a worker's capacity


@dataclass(frozen=True)
class Load:
    present: int
    holds: int
    depth: int
    age: float


class Scaler:
    def __init__(self, group: WorkerGroup, calm_for: float) -> None:
        self._group = group
        self._calm_for = calm_for
        self._wanted: int | None = None
        self._changed_at = self._busy_at = 0.0

    def wanted(self, load: Load, least: int, most: int, now: float) -> int:
        if self._wanted is None:  # a supervisor that was restarted goes on from what it finds
            self._wanted, self._changed_at, self._busy_at = load.present, now, now
        group, wanted = self._group, self._wanted
        limit = group.concurrency or math.inf
        comfortable = math.ceil(load.holds / (group.capacity * _COMFORT))
        if load.depth and load.age > _LATE and load.holds < limit:
            wanted = max(wanted, math.ceil(min(load.holds + load.depth, limit) / group.capacity))
            # They have room and are behind all the same, so it is their processors that are full.
            if load.present >= wanted and now - self._changed_at > _STEP_EVERY:
                wanted += 1
        if load.depth or comfortable >= wanted:
            self._busy_at = now
        elif now - self._busy_at > self._calm_for:
            wanted, self._busy_at = max(comfortable, wanted // 2) if load.holds else 0, now
        if (wanted := max(least, min(most, wanted))) != self._wanted:
            self._wanted, self._changed_at = wanted, now
        return wanted
