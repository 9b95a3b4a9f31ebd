"""The real roles and pools of an app, with each run's take in place of its tools, and perhaps its models."""

import copy
import functools
import os
import socket
from collections.abc import Awaitable, Callable, Iterator
from dataclasses import replace
from typing import Any

from ..collaboration.executor import execute
from ..collaboration.inspector import inspect_run
from ..collaboration.planner import plan
from ..collaboration.task_context import TaskContext
from ..control_plane.versions.blueprint import Blueprint
from ..control_plane.worker_groups import WorkerGroup, new_worker_id, worker_groups_of
from ..errors import ToolError
from ..runtime.agent import Agent
from ..runtime.context.task_config import TaskConfig
from ..runtime.models.chain import Chain
from ..runtime.schema.commands import ClaimedCall, ClaimedTask, TaskResult
from ..runtime.store.redis.worker_registry import WorkerInfo
from ..runtime.store.store import Store
from ..runtime.workers.pool_worker import PoolWorker
from ..runtime.workers.task_worker import TaskWorker
from ..runtime.workers.tool_call import CallEnd, ToolCallJob
from ..runtime.workers.worker import Job, Worker
from ..tools.definition import Tool
from ..tools.pool import DEFAULT_POOL, Pool
from .case import NO_RECORDING, Call
from .take import RecordedModel, Take

TakeOf = Callable[[str], Awaitable[Take]]
"""By the ID of its run."""

_ROLES = {"plan": plan, "execute": execute, "inspect": inspect_run}
_CAPACITY = 2000
LEASE = 60


def without_shared_limits(blueprint: Blueprint) -> Blueprint:
    """Rates and quotas would make each case depend on the others."""
    alone = copy.copy(blueprint)
    alone.entries = {name: copy.copy(entry) for name, entry in blueprint.entries.items()}
    for entry in alone.entries.values():
        entry.rate = None
    alone.policies = replace(blueprint.policies, quotas={})
    return alone


class Cast:
    def __init__(self, blueprint: Blueprint, store: Store, take_of: TakeOf, *, live: bool) -> None:
        self._blueprint = blueprint
        self._store = store
        self._take_of = take_of
        self._live = live
        self._unrated = functools.cache(_unrated)
        redaction = replace(blueprint.policies.redaction, towards_model=False)
        self._unmasked = replace(blueprint.policies, redaction=redaction)

    def workers(self) -> Iterator[Worker[Any]]:
        for post in worker_groups_of(self._blueprint):
            member = self._member(post)
            if post.queue in _ROLES:
                yield TaskWorker(self._store, member, self._config, lease=LEASE)
            else:
                pool = Pool(post.queue.removeprefix("pool:"), concurrency=DEFAULT_POOL.concurrency)
                yield _RecordedPool(self._store, member, pool, self._blueprint, self._take_of)

    def _member(self, post: WorkerGroup) -> WorkerInfo:
        return WorkerInfo(
            id=new_worker_id(post),
            queue=post.queue,
            version=self._blueprint.version,
            host=socket.gethostname(),
            pid=os.getpid(),
            born="",
            node="",
            capacity=_CAPACITY,
            has_alone_queue=False,
        )

    async def _config(self, claim: ClaimedTask) -> TaskConfig | TaskResult:
        take = await self._take_of(claim.run_id)
        config = await _ROLES[claim.spec.role](TaskContext(self._blueprint, self._store, claim))
        if isinstance(config, TaskResult):
            return config
        config = replace(
            config, agent=self._unrated(config.agent), past=take.past if config.history else None
        )
        if self._live:  # nobody is there to reply in a model's place
            return replace(config, chain=replace(config.chain, ends_with_person=False))

        def recorded(chain: Chain) -> Chain:
            return Chain(tuple(RecordedModel(take, model, claim.item) for model in chain.models))

        summariser = config.summariser and recorded(config.summariser)
        return replace(config, chain=recorded(config.chain), summariser=summariser, policies=self._unmasked)


def _unrated(agent: Agent) -> Agent:
    unrated = copy.copy(agent)
    unrated.tools = {
        name: replace(callee, rate=None) if isinstance(callee, Tool) else callee
        for name, callee in agent.tools.items()
    }
    return unrated


class _RecordedPool(PoolWorker):
    def __init__(self, store: Store, member: WorkerInfo, pool: Pool, app: Blueprint, take_of: TakeOf) -> None:
        super().__init__(store, member, pool, app.agents, app.policies, lease=LEASE)
        self._take_of = take_of

    def _job_for(self, claim: ClaimedCall) -> tuple[str, Job]:
        job = _RecordedCall(claim, self._agents[claim.agent], self._policies, self._host, self._store)
        job.take_of = self._take_of
        return f"tool {claim.tool} {claim.task_id}", job


class _RecordedCall(ToolCallJob):
    """Its arguments are checked and bound as ever. Neither the tool nor its reconcile hook is called."""

    take_of: TakeOf
    _recorded: Call | None = None

    async def run(self) -> None:
        claim = self._claim
        take = await self.take_of(claim.run_id)
        self._recorded = take.outcome_of(claim)
        self._function = self._answer
        await super().run()

    async def _answer(self, /, **_: Any) -> Any:
        if not (call := self._recorded):
            message = f"{self._tool.name} was not run: the case has no recorded result for these arguments."
            raise ToolError(message, code=NO_RECORDING)
        self._mark.add(call.untrusted)
        if call.error:
            raise ToolError(call.error.message, code=call.error.code)
        return call.result

    def _raised(self, error: BaseException) -> CallEnd:
        may_have_happened = bool(self._recorded and self._recorded.may_have_happened)
        return replace(super()._raised(error), may_have_happened=may_have_happened)
