"""Writes down what only the supervisor knows, for `triga status`: the nodes, and what lacks workers."""

import time

from ...runtime.store.redis.releases import Fleet
from ..process_monitor import Watch
from .reconciler import Staffing
from .stranded_runs import Versions


class Census:
    every = 1.0

    def __init__(self, fleet: Fleet, watch: Watch, staffing: Staffing, versions: Versions) -> None:
        self._fleet = fleet
        self._watch = watch
        self._staffing = staffing
        self._versions = versions

    async def tick(self) -> None:
        census = {"at": time.time(), "nodes": await self._watch.nodes(), "hiring": self._staffing.report()}
        await self._fleet.note_census(census | {"stranded": self._versions.report()})
