"""Builds a worker for a worker group. Ray actors, inline stacks and replays all get theirs from here."""

import os
import socket
from typing import Any, Protocol

from ..collaboration.code.job import ProgramJob
from ..collaboration.executor import execute
from ..collaboration.flow.executions import Executions
from ..collaboration.flow.job import WorkflowJob
from ..collaboration.inspector import inspect_run
from ..collaboration.instructions import InstructionsHost
from ..collaboration.planner import plan
from ..collaboration.task_context import TaskContext
from ..runtime.context.task_config import TaskConfig
from ..runtime.schema.commands import ClaimedTask, TaskResult
from ..runtime.store.redis.worker_registry import WorkerInfo
from ..runtime.store.store import Store
from ..runtime.workers.model_worker import ModelWorker
from ..runtime.workers.pool_worker import NewCallJob, PoolWorker
from ..runtime.workers.task_worker import TaskWorker
from ..runtime.workers.tool_call import ToolCallJob
from ..runtime.workers.worker import Job, Worker
from ..utils.processes import start_time_of
from .versions.blueprint import Blueprint
from .worker_groups import WorkerGroup

_ROLES = {"plan": plan, "execute": execute, "inspect": inspect_run}


class Substitutes(Protocol):
    """What a replay puts in the place of an app's models and tools."""

    @property
    def new_call_job(self) -> NewCallJob: ...

    async def adapt(self, claim: ClaimedTask, config: TaskConfig) -> TaskConfig:
        """Returns the config that the task runs with, given the one that its role made."""
        ...


def build_worker(
    group: WorkerGroup,
    worker_id: str,
    blueprint: Blueprint,
    store: Store,
    lease: float,
    *,
    node: str = "",
    substitutes: Substitutes | None = None,
) -> Worker[Any]:
    """Returns a worker that has not been started. `node` is Ray's ID for the node that it runs on."""
    blueprint.register_model_keys()
    info = WorkerInfo(
        id=worker_id,
        queue=group.queue,
        version=blueprint.version,
        host=socket.gethostname(),
        pid=os.getpid(),
        born=start_time_of(os.getpid()) or "",
        node=node,
        capacity=group.capacity,
        has_alone_queue=group.capacity > 1 or group.is_alone,
    )
    if group.hosting:
        return ModelWorker(store, info, group.hosting, lease=lease)
    if group.base_queue not in _ROLES:
        pool = blueprint.pools[group.base_queue.removeprefix("pool:")]
        new_job = substitutes.new_call_job if substitutes else ToolCallJob
        return PoolWorker(store, info, pool, blueprint.agents, blueprint.policies, new_job, lease=lease)

    instructions = InstructionsHost(blueprint.default_pool)

    async def configure(claim: ClaimedTask) -> TaskConfig | TaskResult:
        context = TaskContext(blueprint, store, claim)
        config = await _ROLES[group.base_queue](context)
        if isinstance(config, TaskResult):
            return config
        config = instructions.add_to(config, context)
        return await substitutes.adapt(claim, config) if substitutes else config

    executions = Executions()

    def new_workflow_job(claim: ClaimedTask) -> Job:
        kind = ProgramJob if claim.spec.code else WorkflowJob
        return kind(TaskContext(blueprint, store, claim), configure, executions)

    if not substitutes:
        blueprint.check_models()  # this node may lack a key that the submitter's has
    probed = [] if substitutes else blueprint.guarded_models()
    return TaskWorker(
        store, info, configure, new_workflow_job, lease=lease, probed=probed, on_exit=instructions.aclose
    )
