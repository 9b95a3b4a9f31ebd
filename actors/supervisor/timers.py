"""Fires deadlines, call timeouts and decision expiries."""

import asyncio

from ...runtime.store.redis.worker_registry import WorkerRegistry

_OUTAGE = 1.0


class Timers:
    every = 0.1

    def __init__(self, registry: WorkerRegistry) -> None:
        self._registry = registry

    async def tick(self) -> None:
        try:
            async with asyncio.timeout(_OUTAGE):
                await self._registry.fire_timers()
        except TimeoutError:
            # A call that ended during an outage gets time to report, once Redis is back, before it times out.
            await self._registry.snapshot()
            await asyncio.sleep(_OUTAGE)
