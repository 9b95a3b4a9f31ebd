"""The Ray actors: thin shells round a worker and round the supervisor."""

import asyncio
import contextlib
import logging
import os
import signal
import threading
from dataclasses import replace
from typing import Any

import ray
from ray.exceptions import RayActorError, RayError

from ..collaboration import kept_code
from ..collaboration.bundles import UNLOADABLE
from ..collaboration.posts import MODEL, Post, worker_for
from ..collaboration.release import NOT_KEPT, Release
from ..errors import TrigaError, Unavailable
from ..processes import mark_descendants
from ..runtime.store.store import Store
from ..runtime.telemetry import spans
from ..runtime.worker import DRAIN, Worker
from ..threads import LoopThread
from ..tools.blobs import Blobs
from .cluster_watch import ClusterWatch
from .launch import Launch
from .mirror import SHOWN_AT_ONCE, Mirror
from .supervisor import Supervisor
from .watch import LocalWatch

log = logging.getLogger(__name__)

NAMESPACE = "triga"
SUPERVISOR = "supervisor"
ON_THE_HEAD = {"node:__internal_head__": 0.001}


class WorkerShell:
    """Never restarted: the supervisor hires a successor, under a new ID.

    It has no async method: Ray builds an async actor off the main thread, where it cannot catch SIGTERM.
    """

    def __init__(self) -> None:
        self._me = ray.get_runtime_context().current_actor
        self._mirror = Mirror(lambda name, key: self._me.mirror.options(name=name).remote(key))
        self._thread = LoopThread("worker")
        self._worker: Worker[Any] | None = None
        signal.signal(signal.SIGTERM, lambda *_: self._begin_drain(DRAIN))

    def start(self, launch: Launch, post: Post, worker_id: str) -> TrigaError | None:
        """Returns why it could not. Raised, the error would arrive wrapped in a traceback."""
        assert launch.parcel
        launch.move_in()
        mark_descendants()
        try:
            self._store, lease = Store(launch.address), launch.settings.lease
            blueprint, node = launch.parcel.open(self._store.blobs), ray.get_runtime_context().get_node_id()
            self._worker = worker_for(post, worker_id, blueprint, self._store, lease, node)
            self._worker.observer = self._mirror.show
            running = self._thread.call(self._worker.start())
        except TrigaError as error:
            return error
        self._thread.loop.call_soon_threadsafe(running.add_done_callback, self._end)
        return None

    def mirror(self, key: int) -> None:
        self._mirror.follow(key)

    def drain(self, grace: float) -> None:
        """Ends only with the actor."""
        self._begin_drain(grace)
        threading.Event().wait()

    def _begin_drain(self, grace: float) -> None:
        if self._worker is None:
            os._exit(0)
        self._thread.loop.call_soon_threadsafe(self._worker.drain, grace)
        self._thread.submit(self._store.roster.retire(self._worker.member.id))  # so a successor is hired now

    def _end(self, running: asyncio.Task[None]) -> None:
        if error := running.exception():
            log.error("The worker failed", exc_info=error)
        spans.flush()
        ray.kill(self._me)


class Planner(WorkerShell): ...


class Executor(WorkerShell): ...


class Inspector(WorkerShell): ...


class ToolPool(WorkerShell): ...


class ModelHost(WorkerShell): ...


_SHELLS = {"plan": Planner, "execute": Executor, "inspect": Inspector, "pool": ToolPool, "model": ModelHost}
_ACTORS: dict[str, Any] = {kind: ray.remote(shell) for kind, shell in _SHELLS.items()}


class RayCrew:
    def __init__(self, launch: Launch, blobs: Blobs) -> None:
        self._launch = launch
        self._blobs = blobs

    async def hire(self, post: Post, worker_id: str, release: Release | None) -> None:
        """On a cluster that is full, the actor stays pending, which makes Ray's autoscaler add a node."""
        launch = await self._launch_of(release) if release else self._launch
        options = {"name": worker_id, "namespace": NAMESPACE, "lifetime": "detached", **self._needs(post)}
        actor = (
            _ACTORS[post.queue.partition(":")[0]]
            .options(**options, max_concurrency=SHOWN_AT_ONCE + 4, runtime_env=runtime_env_of(launch))
            .remote()
        )
        try:
            error = await actor.start.remote(launch, post, worker_id)
        except RayError as cause:
            lines = str(cause).strip().splitlines()
            said = next((line for line in reversed(lines) if "ERROR:" in line), lines[-1]).strip()
            error = Unavailable(f"The worker {worker_id} died as it started: {said}")
        except asyncio.CancelledError:
            if self._launch.on_cluster:  # or it would stay pending, and hold a node
                ray.kill(actor)
            raise
        if error:
            ray.kill(actor)
            raise error

    async def _launch_of(self, release: Release) -> Launch:
        launch = replace(self._launch, redaction=release.redaction)
        assert launch.parcel
        if release.code:
            return replace(launch, parcel=release.parcel(), requirements=release.code.requirements)
        if release.is_run_by(launch.version):
            return replace(launch, parcel=replace(launch.parcel, version=release.version))
        if not release.kept:
            raise Unavailable(NOT_KEPT, code=UNLOADABLE)
        if not {MODEL + key for key in release.local_models} <= {post.queue for post in launch.posts}:
            raise Unavailable("It needs a local model that the app no longer names.", code=UNLOADABLE)
        where = self._blobs, launch.settings.data
        parcel = await asyncio.to_thread(kept_code.fetch, release.kept, release.version, *where)
        return replace(launch, parcel=parcel)

    async def drain(self, grace: float) -> None:
        async def drain_one(name: str) -> None:
            with contextlib.suppress(RayActorError, ValueError):
                await ray.get_actor(name, NAMESPACE).drain.remote(grace)  # pyright: ignore

        names = _worker_names()
        hosts = {name for name in names if name.startswith(MODEL)}
        await asyncio.gather(*map(drain_one, names - hosts))
        await asyncio.gather(*map(drain_one, hosts))  # last, since work in hand may still call them

    def _needs(self, post: Post) -> dict[str, Any]:
        resources, cpus = dict(post.resources), 0.0
        if self._launch.on_cluster:
            cpus = round(self._launch.settings.executor_cpus / (1 if post.queue == "execute" else 5), 3)
        elif resources:
            for name, amount in resources.items():
                if amount > (has := ray.cluster_resources().get(name, 0)):
                    raise Unavailable(f"The {post.queue} needs {amount:g} {name}, and this Ray has {has:g}.")
        return {
            "num_cpus": resources.pop("CPU", cpus),
            "num_gpus": resources.pop("GPU", 0),
            "memory": resources.pop("memory", None),
            "resources": resources,
        }


def runtime_env_of(launch: Launch) -> dict[str, Any]:
    return {"pip": list(launch.requirements)} if launch.requirements else {}


def _worker_names() -> set[str]:
    found: Any = ray.util.list_named_actors(all_namespaces=True)
    return {actor["name"] for actor in found if actor["namespace"] == NAMESPACE} - {SUPERVISOR}


def _kill_actors(names: set[str]) -> None:
    for name in names:
        with contextlib.suppress(ValueError):
            ray.kill(ray.get_actor(name, NAMESPACE))


class SupervisorShell:
    """Ray restarts it, and the constructor then takes up its duties again."""

    async def __init__(self, launch: Launch) -> None:  # pyright: ignore[reportGeneralTypeIssues]
        launch.move_in()
        self._store, watch = Store(launch.address), ClusterWatch() if launch.on_cluster else LocalWatch()
        self._supervisor = Supervisor(launch, self._store, RayCrew(launch, self._store.blobs), watch)
        self._starting = asyncio.create_task(self._start())

    async def _start(self) -> None:
        # An actor that a predecessor was still hiring will never be told to start.
        known = {worker.id for worker in (await self._store.roster.survey()).workers}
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


def start_supervisor(launch: Launch) -> Any:
    """It replaces any that an earlier service left on the cluster, and takes over that one's workers."""
    _kill_actors({SUPERVISOR})
    actor: Any = ray.remote(SupervisorShell)
    options = {"name": SUPERVISOR, "namespace": NAMESPACE, "lifetime": "detached", "max_restarts": -1}
    return actor.options(**options, num_cpus=0, resources=ON_THE_HEAD).remote(launch)


def end_actors() -> None:
    _kill_actors({SUPERVISOR})
    _kill_actors(_worker_names())
