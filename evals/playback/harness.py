"""Runs many cases at once, on a temporary store and with the workers in this process."""

import asyncio
import base64
import contextvars
import json
import tempfile
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from io import BytesIO
from typing import Any, TypeVar

from ...actors.supervisor.timers import Timers
from ...api.service import Service
from ...control_plane.requests import RunRequest
from ...control_plane.versions.blueprint import Blueprint
from ...control_plane.worker_factory import build_worker
from ...control_plane.worker_groups import model_host_groups, new_worker_id, worker_groups_of
from ...errors import RequestError
from ...runtime.models.chain import Chain
from ...runtime.models.local.protocol import scratch
from ...runtime.redaction.rewrites import Seal
from ...runtime.schema import events as ev
from ...runtime.schema.events import AnyEvent
from ...runtime.schema.runs import ENDED, Failure, RunView, Said
from ...stack.local import Stack, check_start, start_stack
from ...testing.harness import isolated_settings
from ...testing.scripted_model import ScriptedModel
from ...tools.files import FILE_ID
from ...tools.identity import Identity
from ..cases.case import Case, Task
from ..cases.recording import tasks_in
from ..cases.task_ids import with_case_task_ids
from .case_player import CasePlayer
from .matching import free_text_steps
from .step_player import BY, StepPlayer
from .substitutes import RecordedSubstitutes, replay_blueprint

T = TypeVar("T")

_CAPACITY = 2000  # tasks or calls that one worker holds at once
_LEASE = 60  # seconds
# Submitted so that the tasks which get a history can be recognised. The case player supplies the real one.
_PLACEHOLDER_HISTORY = [Said(role="user", text="(The case's history.)")]


@dataclass(frozen=True)
class CaseRun:
    """A finished run of a case."""

    player: CasePlayer
    run: RunView
    journal: list[AnyEvent]
    case_ids: dict[str, str]
    """Maps each file's ID in this run to its ID in the case."""

    def with_case_ids(self, value: Any) -> Any:
        return _with_ids(value, self.case_ids)

    def tasks(self) -> dict[str, Task]:
        renamed = (e.model_copy(update={"data": self.with_case_ids(e.data)}) for e in self.journal)
        return tasks_in(list(renamed) if self.case_ids else self.journal, self.player.reveal)

    def gaps(self) -> dict[str, str]:
        """Returns the gaps that the Inspector found, by the ID of the replanning task that they caused."""
        created = (event.data for event in self.journal if isinstance(event, ev.TaskCreated))
        return {spec["id"]: spec.get("instruction", "") for spec in created if spec["role"] == "plan"}

    @property
    def seconds(self) -> float:
        return (self.journal[-1].at - self.journal[0].at).total_seconds()


def run_cases(
    blueprint: Blueprint,
    cases: Sequence[Case],
    evaluate: Callable[[Case, CaseRun | Failure], T],
    *,
    live: bool = False,
    parallel: int = 32,
) -> list[T]:
    """Runs the cases and returns what `evaluate` makes of each. It gets a `Failure` if a goal is refused."""
    blueprint = replay_blueprint(blueprint)
    if live:
        check_start(blueprint)
    elif blueprint.model is None:  # the app expects `--model`, but a replay needs none
        blueprint.model = Chain((ScriptedModel(),))
    with (
        tempfile.TemporaryDirectory(prefix="triga-eval-") as data,
        start_stack(None, isolated_settings(data), disposable=True, with_api=False) as stack,
    ):
        harness = _Harness(blueprint, stack, live)
        try:
            return stack.thread.call(harness.run(cases, evaluate, parallel))
        finally:
            stack.thread.call(harness.close())


class _Harness:
    def __init__(self, blueprint: Blueprint, stack: Stack, live: bool) -> None:
        self._blueprint, self._store = blueprint, stack.store
        self._service = Service(self._store, self._blueprint, stack.settings)
        # A worker may claim a run's first task before its submitter has received the run's ID.
        self._players: defaultdict[str, asyncio.Future[CasePlayer]] = defaultdict(asyncio.Future)
        groups = [replace(group, capacity=_CAPACITY) for group in worker_groups_of(blueprint)]
        if live:
            groups += model_host_groups(blueprint, offline=stack.settings.offline)
        recorded = RecordedSubstitutes(blueprint, self._player_of, live=live)
        self._workers = [
            build_worker(group, new_worker_id(group), blueprint, stack.store, _LEASE, substitutes=recorded)
            for group in groups
        ]
        self._running: list[asyncio.Task[None]] = []
        self._context = contextvars.copy_context()
        self._context.run(scratch.set, stack.folder.scratch)

    async def run(
        self, cases: Sequence[Case], evaluate: Callable[[Case, CaseRun | Failure], T], parallel: int
    ) -> list[T]:
        for worker in self._workers:
            self._running.append(await asyncio.create_task(worker.start(), context=self._context))
        slots = asyncio.Semaphore(parallel)

        async def run_one(case: Case) -> T:
            async with slots:
                return evaluate(case, await self._run_case(case))

        async def run_all() -> list[T]:
            return await asyncio.gather(*map(run_one, cases))

        all_cases, timers = asyncio.create_task(run_all()), asyncio.create_task(self._fire_timers())
        try:
            # No supervisor would replace a dead worker, so its error ends all the cases.
            ended, _ = await asyncio.wait([all_cases, timers, *self._running], return_when="FIRST_COMPLETED")
            ended.pop().result()
            return all_cases.result()
        finally:
            all_cases.cancel()
            timers.cancel()

    async def close(self) -> None:
        for worker in self._workers:
            worker.drain(0)
        if self._running:
            await asyncio.wait(self._running, timeout=5)

    async def _player_of(self, run_id: str) -> CasePlayer:
        return await asyncio.shield(self._players[run_id])

    async def _fire_timers(self) -> None:
        timers = Timers(self._store.registry)
        while True:
            await timers.tick()
            await asyncio.sleep(timers.every)

    async def _run_case(self, case: Case) -> CaseRun | Failure:
        user = Identity(user=case.user, tenant=case.tenant, scopes=tuple(case.scopes))
        new_ids = await asyncio.to_thread(self._save_files, case, user) if case.files else {}
        if new_ids:
            case = Case.model_validate(_with_ids(case.to_dict(), new_ids))
        service = self._service.acting_for(user)
        try:
            run = await service.submit(_request_of(case))
        except RequestError as error:
            return Failure(code=error.code, message=error.message)
        steps = None
        is_workflow = any(workflow.name == case.entry for workflow in self._blueprint.workflows)
        if is_workflow or any(task.steps for task in case.tasks.values()):
            steps = StepPlayer(case, run.id, self._store, free_text_steps(self._blueprint))
            await steps.send_early_signals()
        player = CasePlayer(case, self._blueprint, await Seal.under(self._store.secret), steps)
        self._players[run.id].set_result(player)
        if steps:
            await steps.play(player.answer_to)
        while (run := await service.get(run.id, wait=60)).status not in ENDED:
            for decision in run.waiting_on:
                await self._store.control.decide(run.id, decision.id, *player.answer_to(decision), BY)
        journal = with_case_task_ids(await self._store.reader.journal(run.id))
        return CaseRun(player, run, journal, {new: old for old, new in new_ids.items()})

    def _save_files(self, case: Case, user: Identity) -> dict[str, str]:
        """Saves the case's files and returns their new IDs, since a case may run several times at once."""
        files, new_ids = self._store.files.of(user), {}
        for file in case.files:
            content = bytes(file.size) if file.base64 is None else base64.b64decode(file.base64)
            new_ids[file.id] = files.save(file.name, BytesIO(content)).id
        return new_ids


def _request_of(case: Case) -> RunRequest:
    fields = {name: getattr(case, name) for name in ("goal", "entry", "input", "plan", "limits", "untrusted")}
    files = [file.id for file in case.files if file.is_input]
    history = _PLACEHOLDER_HISTORY if case.history or case.summary else []
    return RunRequest(**fields, files=files, history=history)


def _with_ids(value: Any, ids: dict[str, str]) -> Any:
    if not ids:
        return value
    return json.loads(FILE_ID.sub(lambda found: ids.get(found[0], found[0]), json.dumps(value)))
