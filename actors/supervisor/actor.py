"""The Ray actor that the supervisor runs in."""

import asyncio
import os
from typing import Any

import ray

from ...errors import TrigaError
from ...runtime.store.store import Store
from ..cluster_monitor import ClusterMonitor
from ..launch_config import LaunchConfig
from ..process_monitor import LocalMonitor
from ..ray_launcher import NAMESPACE, SUPERVISOR, RayLauncher, _kill_actors, _worker_names
from .supervisor import Supervisor

ON_THE_HEAD = {"node:__internal_head__": 0.001}


class SupervisorActor:
    """Ray restarts it, and the constructor then takes up its duties again."""

    async def __init__(self, launch: LaunchConfig) -> None:  # pyright: ignore[reportGeneralTypeIssues]
        launch.prepare_process()
        self._store, watch = Store(launch.address), ClusterMonitor() if launch.on_cluster else LocalMonitor()
        self._supervisor = Supervisor(launch, self._store, RayLauncher(launch, self._store.blobs), watch)
        self._starting = asyncio.create_task(self._start())

    async def _start(self) -> None:
        # An actor that a predecessor was still hiring will never be told to start.
        known = {worker.id for worker in (await self._store.registry.snapshot()).workers}
        _kill_actors(_worker_names() - known)
        await self._supervisor.start()

    async def started(self) -> TrigaError | None:
        try:
            await self._starting
        except TrigaError as error:
            return error
        return None

    async def pid(self) -> int:
        return os.getpid()

    async def stop(self, grace: float) -> None:
        await self._supervisor.stop(grace)


def start_supervisor(launch: LaunchConfig) -> Any:
    """It replaces any that an earlier service left on the cluster, and takes over that one's workers."""
    _kill_actors({SUPERVISOR})
    actor: Any = ray.remote(SupervisorActor)
    options = {"name": SUPERVISOR, "namespace": NAMESPACE, "lifetime": "detached", "max_restarts": -1}
    return actor.options(**options, num_cpus=0, resources=ON_THE_HEAD).remote(launch)


def end_actors() -> None:
    _kill_actors({SUPERVISOR})
    _kill_actors(_worker_names())
