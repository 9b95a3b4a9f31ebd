"""The real roles and pools of an app, with each run's take in place of its tools, and perhaps its models."""

import copy
import functools
from collections.abc import Awaitable, Callable
from dataclasses import replace
from typing import Any

from ...control_plane.versions.blueprint import Blueprint
from ...errors import ToolError
from ...runtime.agent import Agent
from ...runtime.context.task_config import TaskConfig, TaskModels
from ...runtime.models.chain import Chain
from ...runtime.schema.commands import ClaimedTask
from ...runtime.workers.pool_worker import NewCallJob
from ...runtime.workers.tool_call import CallEnd, ToolCallJob
from ...tools.definition import Tool
from ...tools.pool import DEFAULT_POOL, Pool
from ..cases.case import NO_RECORDING, Call
from .case_player import CasePlayer, RecordedModel

PlayerOf = Callable[[str], Awaitable[CasePlayer]]
"""By the ID of its run."""


def replay_blueprint(blueprint: Blueprint) -> Blueprint:
    """Returns a copy of the app in which no case can depend on another, and no pool opens a connection."""
    alone = copy.copy(blueprint)
    alone.entries = {name: copy.copy(entry) for name, entry in blueprint.entries.items()}
    for entry in alone.entries.values():
        entry.rate = None
    alone.policies = replace(blueprint.policies, quotas={})
    alone.pools = {name: Pool(name, concurrency=DEFAULT_POOL.concurrency) for name in blueprint.pools}
    return alone


class RecordedSubstitutes:
    """Answers each run's tool calls from its case and, unless the run is `live`, its model calls too."""

    def __init__(self, blueprint: Blueprint, player_of: PlayerOf, *, live: bool) -> None:
        self.new_call_job: NewCallJob = functools.partial(_RecordedCall, player_of)
        self._player_of = player_of
        self._live = live
        self._unrated = functools.cache(_unrated)
        redaction = replace(blueprint.policies.redaction, towards_model=False)
        self._unmasked = replace(blueprint.policies, redaction=redaction)

    async def adapt(self, claim: ClaimedTask, config: TaskConfig) -> TaskConfig:
        take, models = await self._player_of(claim.run_id), config.models
        prompt = (
            replace(config.prompt, history=take.history) if config.prompt.history.entries else config.prompt
        )
        config = replace(config, agent=self._unrated(config.agent), prompt=prompt)
        if self._live:  # nobody is there to reply in a model's place
            return replace(
                config, models=replace(models, chain=replace(models.chain, ends_with_person=False))
            )

        def recorded(chain: Chain) -> Chain:
            return Chain(tuple(RecordedModel(take, model, claim.item) for model in chain.models))

        models = TaskModels(recorded(models.chain), models.summariser and recorded(models.summariser))
        return replace(config, models=models, rules=replace(config.rules, policies=self._unmasked))


def _unrated(agent: Agent) -> Agent:
    unrated = copy.copy(agent)
    unrated.tools = {
        name: replace(callee, rate=None) if isinstance(callee, Tool) else callee
        for name, callee in agent.tools.items()
    }
    return unrated


class _RecordedCall(ToolCallJob):
    """Its arguments are checked and bound as ever. Neither the tool nor its reconcile hook is called."""

    def __init__(self, player_of: PlayerOf, *args: Any) -> None:
        super().__init__(*args)
        self._player_of = player_of
        self._recorded: Call | None = None

    async def run(self) -> None:
        claim = self._claim
        take = await self._player_of(claim.run_id)
        self._recorded = take.outcome_of(claim)
        self._function = self._answer
        await super().run()

    async def _answer(self, /, **_: Any) -> Any:
        if not (call := self._recorded):
            message = f"{self._tool.name} was not run: the case has no recorded result for these arguments."
            raise ToolError(message, code=NO_RECORDING)
        self._taint.add(call.untrusted)
        if call.error:
            raise ToolError(call.error.message, code=call.error.code)
        return call.result

    def _raised(self, error: BaseException) -> CallEnd:
        may_have_happened = bool(self._recorded and self._recorded.may_have_happened)
        return replace(super()._raised(error), may_have_happened=may_have_happened)
