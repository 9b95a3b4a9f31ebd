"""The watch of a cluster. A process is looked at on its own node, by a Ray task."""

import asyncio
import contextlib
import time
from typing import Any

import ray
from ray.exceptions import RayError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from ..runtime.store.redis.worker_registry import WorkerState
from .process_monitor import ProcessState, process_state

_SUSPECT_AFTER = 1.5  # seconds of silence; a worker beats each second
_LOOK_EVERY = 0.3
_PATIENCE = 10
_look: Any = ray.remote(num_cpus=0, max_retries=0)(process_state)


class ClusterMonitor:
    def __init__(self) -> None:
        self._here = ray.get_runtime_context().get_node_id()
        self._looking: dict[tuple[str, bool], asyncio.Task[None]] = {}
        self._found: dict[str, tuple[ProcessState, float]] = {}

    def state_of(self, worker: WorkerState) -> ProcessState:
        if worker.node == self._here:
            return process_state(worker.pid, worker.born)
        self._found = {id: found for id, found in self._found.items() if time.monotonic() - found[1] < 2}
        if worker.silent_for > _SUSPECT_AFTER:
            self._begin(worker, kill=False)
        return self._found.get(worker.id, ("alive", 0))[0]

    def kill(self, worker: WorkerState) -> None:
        if worker.node == self._here:
            process_state(worker.pid, worker.born, kill=True)
        else:
            self._begin(worker, kill=True)

    async def nodes(self) -> list[dict[str, Any]]:
        return [
            {
                "id": node["NodeID"],
                "address": node["NodeManagerAddress"],
                "resources": {
                    name: n for name, n in node["Resources"].items() if not name.startswith("node:")
                },
            }
            for node in await asyncio.to_thread(ray.nodes)
            if node["Alive"]
        ]

    def _begin(self, worker: WorkerState, *, kill: bool) -> None:
        if (key := (worker.id, kill)) not in self._looking:
            self._looking[key] = asyncio.create_task(self._look_at(worker, kill))
            self._looking[key].add_done_callback(lambda _: self._looking.pop(key))

    async def _look_at(self, worker: WorkerState, kill: bool) -> None:
        with contextlib.suppress(RayError, TimeoutError):  # Ray has yet to give its node up
            async with asyncio.timeout(_PATIENCE):
                state_of: ProcessState = "lost"
                if any(node["id"] == worker.node for node in await self.nodes()):
                    there = NodeAffinitySchedulingStrategy(worker.node, soft=False)
                    state_of = await _look.options(scheduling_strategy=there).remote(
                        worker.pid, worker.born, kill=kill
                    )
                self._found[worker.id] = state_of, time.monotonic()
        await asyncio.sleep(_LOOK_EVERY)
