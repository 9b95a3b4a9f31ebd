"""The connections to remote servers that one pool actor keeps between calls."""

import asyncio
from collections.abc import Coroutine
from contextvars import Context
from typing import Any


class Connections:
    """Owns the tasks that keep connections open. Use it only on the event loop of the actor's tools."""

    def __init__(self) -> None:
        self.by_source: dict[object, Any] = {}
        self._tasks: set[asyncio.Task[None]] = set()

    def hold(self, lifetime: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        """Runs a connection as a background task, independent of the call that happened to need it first."""
        task = asyncio.create_task(lifetime, context=Context())
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task

    async def close(self) -> None:
        for task in self._tasks:
            if not task.cancelling():
                task.cancel()
        if self._tasks:
            await asyncio.wait(self._tasks, timeout=5)
