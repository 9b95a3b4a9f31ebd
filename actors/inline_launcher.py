"""Runs workers as asyncio tasks of this process, with the same roles, loop and store but no Ray."""

import asyncio
import copy
from typing import Any

from ..control_plane.release import Release
from ..control_plane.shipping.bundles import UNLOADABLE
from ..control_plane.versions.blueprint import Blueprint
from ..control_plane.worker_factory import build_worker
from ..control_plane.worker_groups import MODEL, WorkerGroup
from ..errors import Unavailable
from ..runtime.redaction.logs import logging_with
from ..runtime.store.store import Store
from ..runtime.workers.worker import Worker


class InlineLauncher:
    def __init__(self, blueprint: Blueprint, store: Store, lease: float) -> None:
        self._blueprint = blueprint
        self._store = store
        self._lease = lease
        self._running: dict[asyncio.Task[None], Worker[Any]] = {}

    async def start_worker(self, group: WorkerGroup, worker_id: str, release: Release | None) -> None:
        blueprint = self._blueprint
        if release:
            if not release.is_run_by(blueprint.version):
                hint = " A start with Ray would load its code." if release.code or release.kept else ""
                raise Unavailable(
                    f"Inline workers run only the app that they were started with.{hint}", code=UNLOADABLE
                )
            blueprint = copy.copy(blueprint)
            blueprint.version = release.version
        worker = build_worker(group, worker_id, blueprint, self._store, self._lease)
        with logging_with(blueprint.policies.redaction):  # other apps may share this process
            running = await worker.start()
        self._running[running] = worker
        running.add_done_callback(self._running.pop)

    async def drain(self, grace: float) -> None:
        hosts = [task for task, worker in self._running.items() if worker.info.queue.startswith(MODEL)]
        await self._drain([task for task in self._running if task not in hosts], grace)
        await self._drain(hosts, 0)  # last, since draining workers may still call these models

    async def _drain(self, tasks: list[asyncio.Task[None]], grace: float) -> None:
        for task in tasks:
            if worker := self._running.get(task):
                worker.drain(grace)
        await asyncio.gather(*tasks, return_exceptions=True)
