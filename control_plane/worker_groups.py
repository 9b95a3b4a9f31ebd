"""The posts that an app needs filled, and the worker that fills each."""

import os
import secrets
import socket
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from ..collaboration.executor import execute
from ..collaboration.inspector import inspect_run
from ..collaboration.planner import plan
from ..collaboration.task_context import TaskContext
from ..runtime.models.local.host import Hosting
from ..runtime.models.local.model import LocalModel
from ..runtime.settings import Settings
from ..runtime.store.redis.worker_registry import WorkerInfo
from ..runtime.store.store import Store
from ..runtime.workers.model_worker import ModelWorker
from ..runtime.workers.pool_worker import PoolWorker
from ..runtime.workers.task_worker import TaskWorker
from ..tools.pool import ROLE_NAMES
from ..utils.processes import birth_of
from .versions.blueprint import Blueprint

_ROLES = {"plan": plan, "execute": execute, "inspect": inspect_run}
_ALONE = ":alone"
MODEL = "model:"
"""Starts the queue of a local model's post, and so the ID of its worker."""


@dataclass(frozen=True)
class WorkerGroup:
    queue: str
    """`plan`, `execute`, `inspect`, `pool:NAME` or `model:KEY`. `:alone` is added for possible poison."""
    capacity: int
    """How much each of its workers holds at once. For a role, 0 stands for the installation's setting."""
    resources: dict[str, float] = field(default_factory=dict)
    concurrency: int | None = None
    isolated: bool = False
    hosting: Hosting | None = None
    """The local model that its worker hosts."""

    @property
    def is_alone(self) -> bool:
        return self.queue.endswith(_ALONE)

    @property
    def name(self) -> str | None:
        """By which it is scaled."""
        return ROLE_NAMES.get(self.queue) or (self.queue.removeprefix("pool:") if self.concurrency else None)

    def bounds(self, scale: Mapping[str, tuple[int, int]], settings: Settings) -> tuple[int, int]:
        """The least and the most workers."""
        usual = settings.executors if self.queue == "execute" else (self.isolated and self.concurrency) or 1
        least, most = scale.get(self.name or "", (usual, usual))
        return min(least, self.concurrency or least), min(most, self.concurrency or most)

    def sized(self, settings: Settings) -> "WorkerGroup":
        return replace(self, capacity=self.capacity or settings.capacity)

    def alone(self) -> "WorkerGroup":
        return WorkerGroup(self.queue + _ALONE, 1, self.resources)


def worker_groups_of(blueprint: Blueprint) -> list[WorkerGroup]:
    posts = [WorkerGroup(role, 0) for role in (ROLE_NAMES if blueprint.teams else ["execute"])]
    for name, pool in blueprint.pools.items():
        capacity = 1 if pool.isolated else pool.concurrency
        posts.append(
            WorkerGroup(f"pool:{name}", capacity, dict(pool.resources), pool.concurrency, pool.isolated)
        )
    return posts


def model_host_groups(blueprint: Blueprint, *, offline: bool) -> list[WorkerGroup]:
    """One for each local model. It downloads those that are missing, and says so on standard error."""
    named = (getattr(source, "local", None) for source in blueprint.models())
    models = {model.key: model for model in named if isinstance(model, LocalModel)}
    return [
        WorkerGroup(MODEL + key, 1, hosting=Hosting.of(model, offline=offline))
        for key, model in models.items()
    ]


def new_worker_id(group: WorkerGroup) -> str:
    return f"{group.queue}-{secrets.token_hex(4)}"


def worker_for(
    group: WorkerGroup, worker_id: str, blueprint: Blueprint, store: Store, lease: float, node: str = ""
) -> TaskWorker | PoolWorker | ModelWorker:
    blueprint.hold_keys()
    member = WorkerInfo(
        id=worker_id,
        queue=group.queue,
        version=blueprint.version,
        host=socket.gethostname(),
        pid=os.getpid(),
        born=birth_of(os.getpid()) or "",
        node=node,
        capacity=group.capacity,
        has_alone_queue=group.capacity > 1 or group.is_alone,
    )
    if group.hosting:
        return ModelWorker(store, member, group.hosting, lease=lease)
    queue = group.queue.removesuffix(_ALONE)
    if queue not in _ROLES:
        pool = blueprint.pools[queue.removeprefix("pool:")]
        return PoolWorker(store, member, pool, blueprint.agents, blueprint.policies, lease=lease)
    blueprint.check_models()  # its node may lack a key
    role = _ROLES[queue]
    return TaskWorker(
        store,
        member,
        lambda claim: role(TaskContext(blueprint, store, claim)),
        lease=lease,
        probed=blueprint.guarded_models(),
    )
