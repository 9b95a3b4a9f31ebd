"""The worker that fills a local model's post."""

import asyncio
import time

from ...utils.threads import in_thread
from ..models.local.host import Host, Hosting
from ..schema.commands import Claim, ClaimBatch
from ..store.redis.worker_registry import WorkerInfo
from ..store.store import Store
from .worker import Job, Worker


class ModelWorker(Worker[Claim]):
    """Its calls come over a socket, so it claims nothing. It keeps a lease so that its death is seen."""

    def __init__(self, store: Store, info: WorkerInfo, hosting: Hosting, *, lease: float) -> None:
        super().__init__(store, info, lease=lease)
        self._hosting = hosting

    async def run(self) -> None:
        # Before it joins the roster, where the silence of a long load would count against it.
        self._host = Host(self._hosting.key, await in_thread(self._hosting.load))
        await self._host.open()
        try:
            await super().run()
        finally:
            await self._host.aclose()

    async def _empty_hands(self) -> None:
        self._host.refuse_more()
        while self._host.calls and (seconds_left := (self._leave_by or 0) - time.monotonic()) > 0:
            await asyncio.wait(self._host.calls, timeout=min(seconds_left, 1))

    async def _claim(self, number: int, room: int) -> ClaimBatch[Claim]:
        return ClaimBatch([], 0)

    def _job_for(self, claim: Claim) -> tuple[str, Job]:
        raise AssertionError("it claims nothing")
