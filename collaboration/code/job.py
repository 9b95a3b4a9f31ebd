"""Runs a claimed program as a workflow, under its agent's limits. A fault fails its call alone."""

import functools
from dataclasses import replace

from ...runtime.context.task_config import TaskConfig
from ...runtime.loop.standing_writes import with_standing_writes
from ...runtime.schema.commands import TaskResult
from ..flow.execution import Program
from ..flow.job import WorkflowJob


class ProgramJob(WorkflowJob):
    _patience = 30.0  # a program is replayed from its start at each resume, so it is slow to leave

    async def finish(self, result: TaskResult) -> None:
        result = replace(result, keeps_writes=False)
        await super().finish(await with_standing_writes(result, self.claim, self._context.store))

    async def _load_config(self) -> TaskConfig:
        config = await super()._load_config()
        return replace(config, rules=replace(config.rules, limits=self._context.limits(config.agent)))

    async def _load_program(self) -> Program:
        from .program import run_program  # its sandbox is an extra

        config = self._config
        return functools.partial(run_program, self.claim.spec.code or "", config.agent, config.rules.limits)
