"""The groups of workers that an app needs: one for each role, tool pool and local model."""

import secrets
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from ..runtime.models.local.host import Hosting
from ..runtime.models.local.model import LocalModel
from ..runtime.settings import Settings
from ..tools.pool import ROLE_NAMES
from .versions.blueprint import Blueprint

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
    def base_queue(self) -> str:
        """The name of the queue without `:alone`."""
        return self.queue.removesuffix(_ALONE)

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
    worker_groups = [WorkerGroup(role, 0) for role in (ROLE_NAMES if blueprint.teams else ["execute"])]
    for name, pool in blueprint.pools.items():
        capacity = 1 if pool.isolated else pool.concurrency
        worker_groups.append(
            WorkerGroup(f"pool:{name}", capacity, dict(pool.resources), pool.concurrency, pool.isolated)
        )
    return worker_groups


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
