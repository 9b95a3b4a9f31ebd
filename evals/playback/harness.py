"""A store and workers in this process, on data that is thrown away, on which many cases run at once."""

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
from .case_player import CasePlayer
from .substitutes import RecordedSubstitutes, replay_blueprint

T = TypeVar("T")

_CAPACITY = 2000  # tasks or calls that one worker holds at once
_LEASE = 60  # seconds
# Tells the roles that there is a past, and so which tasks look back. The take has the real one.
_PLACEHOLDER_HISTORY = [Said(role="user", text="(The case's history.)")]


@dataclass(frozen=True)
class CaseRun:
    take: CasePlayer
    run: RunView
    journal: list[AnyEvent]
    old_ids: dict[str, str]
    """For each file, the ID that it has in the case."""

    def as_in_the_case(self, value: Any) -> Any:
        return _with_ids(value, self.old_ids)

    def tasks(self) -> dict[str, Task]:
        renamed = (e.model_copy(update={"data": self.as_in_the_case(e.data)}) for e in self.journal)
        return tasks_in(list(renamed) if self.old_ids else self.journal, self.take.reveal)

    def gaps(self) -> dict[str, str]:
        """By the ID of the replan that they led to."""
        created = (event.data for event in self.journal if isinstance(event, ev.TaskCreated))
        return {spec["id"]: spec.get("instruction", "") for spec in created if spec["role"] == "plan"}

    @property
    def seconds(self) -> float:
        return (self.journal[-1].at - self.journal[0].at).total_seconds()


def run_cases(
    blueprint: Blueprint,
    cases: Sequence[Case],
    judge: Callable[[Case, CaseRun | Failure], T],
    *,
    live: bool = False,
    parallel: int = 32,
) -> list[T]:
    """`judge` gets a `Failure` for a case whose goal the app refuses."""
    blueprint = replay_blueprint(blueprint)
    if live:
        check_start(blueprint)
    elif blueprint.model is None:  # it gets its model on the command line, and a replay needs none
        blueprint.model = Chain((ScriptedModel(),))
    with (
        tempfile.TemporaryDirectory(prefix="triga-eval-") as data,
        start_stack(None, isolated_settings(data), disposable=True, with_api=False) as stack,
    ):
        harness = _Harness(blueprint, stack, live)
        try:
            return stack.thread.call(harness.run(cases, judge, parallel))
        finally:
            stack.thread.call(harness.close())


class _Harness:
    def __init__(self, blueprint: Blueprint, stack: Stack, live: bool) -> None:
        self._blueprint, self._store = blueprint, stack.store
        self._service = Service(self._store, self._blueprint, stack.settings)
        # A worker may claim a run's first task before its submitter has heard the run's ID.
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
        self, cases: Sequence[Case], judge: Callable[[Case, CaseRun | Failure], T], parallel: int
    ) -> list[T]:
        for worker in self._workers:
            self._running.append(await asyncio.create_task(worker.start(), context=self._context))
        room = asyncio.Semaphore(parallel)

        async def one(case: Case) -> T:
            async with room:
                return judge(case, await self._run_case(case))

        async def every_one() -> list[T]:
            return await asyncio.gather(*map(one, cases))

        performing, timers = asyncio.create_task(every_one()), asyncio.create_task(self._fire_timers())
        try:
            # Nobody would replace a worker that has died, so its error ends the whole.
            ended, _ = await asyncio.wait([performing, timers, *self._running], return_when="FIRST_COMPLETED")
            ended.pop().result()
            return performing.result()
        finally:
            performing.cancel()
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
        take = CasePlayer(case, self._blueprint, await Seal.under(self._store.secret))
        service = self._service.acting_for(user)
        try:
            run = await service.submit(_request_of(case))
        except RequestError as error:
            return Failure(code=error.code, message=error.message)
        self._players[run.id].set_result(take)
        while (run := await service.get(run.id, wait=60)).status not in ENDED:
            for decision in run.waiting_on:
                await self._store.control.decide(run.id, decision.id, *take.answer_to(decision), "the case")
        journal = await self._store.reader.journal(run.id)
        return CaseRun(take, run, journal, {new: old for old, new in new_ids.items()})

    def _save_files(self, case: Case, user: Identity) -> dict[str, str]:
        """Under new IDs, since a case may be run several times at once."""
        files, new_ids = self._store.files.of(user), {}
        for file in case.files:
            content = bytes(file.size) if file.base64 is None else base64.b64decode(file.base64)
            new_ids[file.id] = files.save(file.name, BytesIO(content)).id
        return new_ids


def _request_of(case: Case) -> RunRequest:
    same = {name: getattr(case, name) for name in ("goal", "entry", "input", "plan", "limits", "untrusted")}
    files = [file.id for file in case.files if file.is_input]
    return RunRequest(
        **same, files=files, history=_PLACEHOLDER_HISTORY if case.history or case.summary else []
    )


def _with_ids(value: Any, ids: dict[str, str]) -> Any:
    if not ids:
        return value
    return json.loads(FILE_ID.sub(lambda found: ids.get(found[0], found[0]), json.dumps(value)))
