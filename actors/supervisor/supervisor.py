"""Runs the background duties. It keeps nothing that matters, so it may die at any moment."""

import asyncio
import contextlib
import logging
from typing import Protocol

from ...control_plane.intake import Intake
from ...control_plane.served_app import ServedApp
from ...errors import TrigaError
from ...runtime.store.redis.goal_streams import GoalStreams
from ...runtime.store.store import Store
from ...runtime.telemetry import spans
from ..launch_config import LaunchConfig
from ..process_monitor import ProcessMonitor
from .alerting import AlertLog, AlertWebhook
from .archiver import Archiver
from .cluster_status import ClusterStatus
from .group_reconciler import Launcher
from .reaper import Reaper
from .reconciler import Reconciler
from .rollback import Rollback
from .run_webhooks import RunWebhooks
from .scheduler import Scheduler
from .stranded_runs import StrandedRuns
from .stream_reader import StreamReader
from .timeout_enforcer import TimeoutEnforcer
from .timers import Timers

log = logging.getLogger(__name__)

_WAIT_FOR_ROOM = 30  # seconds, after which a service starts while Ray is still adding nodes


class Duty(Protocol):
    every: float

    async def tick(self) -> None: ...


class Supervisor:
    def __init__(self, launch: LaunchConfig, store: Store, launcher: Launcher, watch: ProcessMonitor) -> None:
        self._patience = _WAIT_FOR_ROOM if launch.on_cluster else None
        self._launcher = launcher
        self._reaper = Reaper(store.registry, watch, launch.settings.lease)
        self._reconciler = Reconciler(store, launcher, launch)
        self._archiver = Archiver(store, launch.settings)
        self._duties: list[Duty] = [
            self._reaper,
            Timers(store.registry),
            TimeoutEnforcer(store.registry, watch),
            self._archiver,
            AlertLog(store.alerts, launch.settings),
        ]
        if launch.settings.alert_webhook:
            self._duties.append(AlertWebhook(store.alerts, launch.settings))
        if launch.settings.webhook_hosts:
            self._duties.append(RunWebhooks(store, launch.settings))
        self._streams = GoalStreams(launch.settings.stream_redis or launch.address.redis_url)
        self._versions = StrandedRuns(store, launch, self._reconciler)
        if launch.is_service:
            self._duties += (
                ClusterStatus(store.releases, watch, self._reconciler, self._versions),
                Rollback(store.releases),
            )
            app = ServedApp(store.releases, None, follows_deploys=True)
            intake = Intake(store, app, launch.settings)
            self._duties += Scheduler(store, app, intake), StreamReader(self._streams, app, intake)
        self._running: dict[Duty, asyncio.Task[None]] = {}

    async def start(self) -> None:
        """Returns once every post is filled. If that fails it raises, and goes on trying."""
        await self._reaper.tick()
        self._running = {duty: asyncio.create_task(_keep_doing(duty)) for duty in self._duties}
        try:
            await self._reconciler.fill(self._patience)
            with contextlib.suppress(TrigaError):  # so that the first caller sees which runs cannot go on
                await self._reconciler.tick()
                await self._versions.look()
        finally:
            for duty in (self._reconciler, self._versions):
                self._running[duty] = asyncio.create_task(_keep_doing(duty))

    async def stop(self, grace: float, *, archive: bool = True) -> None:
        """Deadlines are enforced to the last. Whatever is left unfinished goes on at the next start."""
        for duty, task in self._running.items():
            if isinstance(duty, Reconciler | Scheduler | StreamReader):
                task.cancel()
        self._reconciler.stop()
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(grace + 3):
                await self._launcher.drain(grace)
        for task in self._running.values():
            task.cancel()
        await asyncio.gather(*self._running.values(), return_exceptions=True)
        await self._streams.aclose()
        if archive or spans.run_observer():
            with contextlib.suppress(TimeoutError, TrigaError):
                await asyncio.wait_for(self._archiver.archive(0), 5)
        spans.flush()


async def _keep_doing(duty: Duty) -> None:
    while True:
        try:
            await duty.tick()
        except Exception as error:
            log.error("%s: %s", type(duty).__name__, error, exc_info=not isinstance(error, TrigaError))
            await asyncio.sleep(2)
        await asyncio.sleep(duty.every)
