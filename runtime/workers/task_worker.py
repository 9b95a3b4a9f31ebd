"""The worker behind a Planner, an Executor or an Inspector. It runs many task loops on one event loop."""

import asyncio
import functools
from collections import Counter
from collections.abc import Awaitable, Callable, Sequence

from ..context.exchanges import Exchanges
from ..context.task_config import Role
from ..loop.task_loop import TaskLoop
from ..schema.commands import ClaimBatch, ClaimedTask
from ..schema.messages import ModelClient, ModelSource
from ..store.redis.worker_registry import WorkerInfo
from ..store.store import Store
from .probes import keep_probing
from .worker import Job, Worker

_PLACES_PER_SPARE = 10


class TaskWorker(Worker[ClaimedTask]):
    """A worker that has spare places beyond its capacity, for tenants that hold few of its tasks.

    A fair queue only decides who gets the next free place, and one tenant's slow tasks may hold them all.
    """

    def __init__(
        self,
        store: Store,
        info: WorkerInfo,
        role: Role,
        new_workflow_job: Callable[[ClaimedTask], Job],
        *,
        lease: float,
        probed: Sequence[ModelSource] = (),
        on_exit: Callable[[], Awaitable[None]],
    ) -> None:
        super().__init__(store, info, lease=lease)
        self._role = role
        self._new_workflow_job = new_workflow_job
        self._exchanges = Exchanges(store.reader)
        self._probed = probed
        self._on_exit = on_exit
        self._clients: dict[ModelSource, ModelClient] = {}
        self._tenants: dict[str, str] = {}  # by fence
        self._in_spare_places: set[str] = set()

    async def run(self) -> None:
        probing = asyncio.create_task(keep_probing(self._probed, self._store.breakers, self._connect))
        try:
            await super().run()
        finally:
            probing.cancel()
            await asyncio.gather(self._on_exit(), *(client.aclose() for client in self._clients.values()))

    async def _claim(self, partition: int, number: int, room: int) -> ClaimBatch[ClaimedTask]:
        claim = functools.partial(self._store.work.claim_tasks, self.info.id, number, partition=partition)
        if free := self._free_places():
            batch = await claim(min(room, free))
        else:
            batch = await claim(room, {"left": self._room(), "holds": Counter(self._tenants.values())})
            self._in_spare_places.update(claim.fence for claim in batch.claims)
        self._tenants.update((claim.fence, claim.submission.tenant) for claim in batch.claims)
        return batch

    def _free_places(self) -> int:
        return max(0, self._capacity - len(self._jobs) + len(self._in_spare_places))

    def _room(self) -> int:
        return self._free_places() or self._capacity // _PLACES_PER_SPARE - len(self._in_spare_places)

    def _remove_job(self, fence: str) -> None:
        super()._remove_job(fence)
        del self._tenants[fence]
        self._in_spare_places.discard(fence)

    def _job_for(self, claim: ClaimedTask) -> Job:
        if claim.spec.is_workflow:
            return self._new_workflow_job(claim)
        return TaskLoop(claim, self._store, self._role, self._connect, self._exchanges)

    def _connect(self, model: ModelSource) -> ModelClient:
        if model not in self._clients:
            self._clients[model] = model.connect()
        return self._clients[model]
