"""Takes work back from workers that died or fell silent."""

import logging

from ...runtime.store.redis.worker_registry import WorkerRegistry, WorkerState
from ..process_monitor import ProcessMonitor, ProcessState
from .tick_gap import TickGap

log = logging.getLogger(__name__)

_LEASES_UNTIL_KILLED = 3


class Reaper:
    every = 0.2

    def __init__(self, registry: WorkerRegistry, watch: ProcessMonitor, lease: float) -> None:
        self._watch = watch
        self._registry = registry
        self._lease = lease
        self._tick_gap = TickGap()
        self._is_first_look = True

    async def tick(self) -> None:
        workers = (await self._registry.snapshot()).workers
        watched_for = self._tick_gap.beat()
        for worker in workers:
            silence = min(worker.silent_for, watched_for) / self._lease
            state_of = self._watch.state_of(worker)
            if state_of == "dead":
                # Its work is not to blame if everything died, or if it was killed for one stuck call.
                blamed = not self._is_first_look and worker.stuck_for is None
                log.warning("Worker %s is dead; recovering %d piece(s) of work", worker.id, worker.holds)
                await self._registry.recover(worker.id, dead=True, blamed=blamed)
            elif state_of == "lost" and silence > 1:
                log.warning(
                    "Worker %s is out of reach; recovering %d piece(s) of work", worker.id, worker.holds
                )
                await self._registry.recover(worker.id, dead=True, blamed=False, unsure=True)
            elif silence > 1:
                await self._pass_over(worker, silence, state_of)
        self._is_first_look = False

    async def _pass_over(self, worker: WorkerState, silence: float, state_of: ProcessState) -> None:
        if not worker.retired:
            log.warning("Worker %s has been silent for %.0f s", worker.id, worker.silent_for)
        if not worker.retired or (worker.holds and not worker.runs_tools):
            await self._registry.recover(worker.id, dead=False, blamed=True)
        # A tool that holds the GIL silences its actor, and still has until its own timeout.
        if worker.runs_tools and worker.holds:
            is_hopeless = state_of == "frozen"
        else:
            is_hopeless = silence > _LEASES_UNTIL_KILLED
        if is_hopeless:
            self._watch.kill(worker)
