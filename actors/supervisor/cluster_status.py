"""Writes down what only the supervisor knows, for `triga status`: the nodes, and what lacks workers."""

import time

from ...runtime.store.redis.releases import Releases
from ..process_monitor import ProcessMonitor
from .reconciler import Reconciler
from .stranded_runs import StrandedRuns


class ClusterStatus:
    every = 1.0

    def __init__(
        self, releases: Releases, watch: ProcessMonitor, reconciler: Reconciler, versions: StrandedRuns
    ) -> None:
        self._releases = releases
        self._watch = watch
        self._reconciler = reconciler
        self._versions = versions

    async def tick(self) -> None:
        cluster_status = {
            "at": time.time(),
            "nodes": await self._watch.nodes(),
            "hiring": self._reconciler.report(),
        }
        await self._releases.set_cluster_status(cluster_status | {"stranded": self._versions.report()})
