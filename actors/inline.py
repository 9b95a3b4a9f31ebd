"""Workers as tasks of this process: the same roles, loop and store, with no Ray."""

import asyncio
from typing import Any

from ..collaboration.blueprint import Blueprint
from ..collaboration.posts import MODEL, Post, worker_for
from ..collaboration.release import Release
from ..errors import Unavailable
from ..runtime.policy.logs import logging_with
from ..runtime.store.store import Store
from ..runtime.worker import Worker


class InlineCrew:
    def __init__(self, blueprint: Blueprint, store: Store, lease: float) -> None:
        self._blueprint = blueprint
        self._store = store
        self._lease = lease
        self._running: dict[asyncio.Task[None], Worker[Any]] = {}

    async def hire(self, post: Post, worker_id: str, release: Release | None) -> None:
        if release:
            raise Unavailable("Inline workers run only the app that they were started with.")
        worker = worker_for(post, worker_id, self._blueprint, self._store, self._lease)
        with logging_with(self._blueprint.policies.redaction):  # other apps may share this process
            running = await worker.start()
        self._running[running] = worker
        running.add_done_callback(self._running.pop)

    async def drain(self, grace: float) -> None:
        hosts = [task for task, worker in self._running.items() if worker.member.queue.startswith(MODEL)]
        await self._drain([task for task in self._running if task not in hosts], grace)
        await self._drain(hosts, 0)  # last, since work in hand may still call them

    async def _drain(self, tasks: list[asyncio.Task[None]], grace: float) -> None:
        for task in tasks:
            if worker := self._running.get(task):
                worker.drain(grace)
        await asyncio.gather(*tasks, return_exceptions=True)
