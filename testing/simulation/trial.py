"""One simulation: goals go in, people answer decisions, and faults strike, until nothing more happens."""

import asyncio
import itertools
from collections.abc import Callable, Coroutine, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from ...api.routes.undos import start_undo
from ...api.service import Service
from ...control_plane.intake import Intake
from ...control_plane.requests import RunRequest
from ...control_plane.served_app import ServedApp
from ...errors import RequestError, Unavailable
from ...runtime.schema import events as ev
from ...runtime.schema.runs import Decision, Failure
from ...runtime.store.redis.partitions import PartitionDown
from ...tools.identity import LOCAL, Identity
from .faults import Fault
from .installation import VERSIONS, Installation, Site
from .ledger import Ledger
from .network import Mishap, Network, Redis
from .scheduler import Process, Scheduler, Seed

_LOOK_EVERY = 0.1  # seconds
_QUIET_FOR = 3.0  # seconds without a step, after which runs that wait for a person have nothing else to do
_MISHAPS = {"lose message": "lost", "delay message": "late", "repeat message": "twice"}


@dataclass(frozen=True)
class Sending:
    """What a user sends to a run, some seconds after it was accepted or, for an undo, after its end."""

    kind: Literal["signal", "message", "undo"]
    after: float
    name: str = ""
    value: Any = None
    key: str | None = None


@dataclass(frozen=True)
class Goal:
    request: RunRequest
    caller: Identity = LOCAL
    at: float = 0
    key: str | None = None
    sendings: Sequence[Sending] = ()


@dataclass(frozen=True)
class Answer:
    answer: str
    value: Any = None
    after: float = 0
    """The seconds that the person takes."""


Person = Callable[[Decision, Ledger], Sequence[Answer]]
"""Gives the answers to a decision: none to leave it open, or several from people who race each other."""


@dataclass(frozen=True)
class Workload:
    goals: Sequence[Goal]
    person: Person
    tools_tell_effects: bool = False
    decision_expiry: float = 7 * 86400
    patience: float = 60
    """The seconds without a step after which the runs count as stuck."""
    partitions: int = 1
    """The number of partitions. If a fault is to add some, there are fewer until then."""


@dataclass(eq=False)
class Trial:
    site: Site
    redis: Redis
    seed: Seed
    workload: Workload
    faults: Sequence[Fault]
    steps: list[str] = field(default_factory=list)
    run_ids: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        is_told = self.workload.tools_tell_effects
        self.scheduler = scheduler = Scheduler(self.seed, with_sockets=not is_told)
        self.ledger = Ledger(scheduler, self._take_step, is_told=is_told)
        self._network = Network(scheduler, self.redis, self._take_step)
        self._installation = Installation(self.site, scheduler, self._network, self.ledger)
        self._api = Process(scheduler, "api")
        self._store = self._installation.store_of(self._api)
        self._settings = self.site.settings.model_copy(
            update={"decision_expiry": self.workload.decision_expiry}
        )
        self._actions: list[asyncio.Task[None]] = []
        self._last_step_at = self._disturbed_until = 0.0

    def run(self) -> None:
        """Plays the simulation to its end. Redis and the archive are left as they then are."""
        try:
            self._installation.start_supervisor()
            main = self._api.spawn(self._drive())
            self.scheduler.run_until(main.done)
            main.result()
        finally:
            self._network.is_closed = self.ledger.is_closed = True
            errors = list(self.scheduler.errors)
            self.scheduler.close()
            self.scheduler.errors = errors

    async def _drive(self) -> None:
        if (count := self.workload.partitions) > 1:
            added = [fault for fault in self.faults if fault.kind == "add partitions"]
            await self._raise_partitions(1 + int(added[0].choice * (count - 1)) if added else count)
        app = ServedApp(self._store.releases, self.site.blueprints[VERSIONS[0]], follows_deploys=True)
        for goal in self.workload.goals:
            self._act(self._submit(Intake(self._store, app, self._settings), goal))
        seen: set[str] = set()
        while not self._is_over():
            await asyncio.sleep(_LOOK_EVERY)
            for decision_id in itertools.chain(*self._ask("ZRANGE", "decisions", 0, -1)):
                if decision_id not in seen:
                    seen.add(decision_id)
                    self._act(self._consider(decision_id))
            for action in [action for action in self._actions if action.done()]:
                self._actions.remove(action)
                action.result()
        self.faults = ()
        await self._store.archiver.archive_settled(0)

    def _is_over(self) -> bool:
        now, ask = self.scheduler.now, self._ask
        if now - self._last_step_at > self.workload.patience:
            return True
        if self._actions or now < self._disturbed_until or self.ledger.is_running():
            return False
        if ask("ZCARD", "runs") == ask("ZCARD", "settled"):
            return not any(ask("ZCOUNT", "timers", 0, (self._api.time() + _QUIET_FOR) * 1000))
        return now - self._last_step_at > _QUIET_FOR and not self._will_go_on() and self._is_recovered()

    def _will_go_on(self) -> bool:
        """Whether some run is active, or has a timer that is due within the workload's patience."""
        horizon = (self._api.time() + self.workload.patience) * 1000
        timers = [*itertools.chain(*self._ask("ZRANGE", "timers", 0, "+inf", "BYSCORE", "WITHSCORES"))]
        is_due = any(float(due) < horizon for due in timers[1::2])
        return is_due or any(not timer.startswith("decision ") for timer in timers[::2])

    def _is_recovered(self) -> bool:
        return not self.redis.ask("KEYS", "*:held:*") and not self.redis.ask("KEYS", "*:queue:*")

    def _ask(self, command: str, name: str, *arguments: Any) -> list[Any]:
        return self.redis.ask_each(self.workload.partitions, command, name, *arguments)

    async def _raise_partitions(self, count: int) -> None:
        """Does so as another start would, so that no running process is told."""
        partitions = self._installation.store_of(self._api).partitions
        await partitions.change_map(await partitions.current_map(), count=count)

    def _act(self, action: Coroutine[Any, Any, None]) -> None:
        self._actions.append(self._api.spawn(action))

    async def _submit(self, intake: Intake, goal: Goal) -> None:
        await asyncio.sleep(goal.at)
        try:
            run = await intake.accept(goal.caller, goal.request, key=goal.key)
        except PartitionDown:  # as a client does, it tries again under the same key
            return await self._submit(intake, replace(goal, at=1))
        if self._note_accepted(run_id := run if isinstance(run, str) else run.id, goal.key):
            for sending in goal.sendings:
                self._act(self._send(run_id, sending))
        return None

    def _note_accepted(self, run_id: str, key: str | None = None) -> bool:
        """Returns whether the run is new."""
        self.ledger.note("accepted", run=run_id, key=key)
        if is_new := run_id not in self.run_ids:
            self.run_ids.append(run_id)
        return is_new

    async def _send(self, run_id: str, sending: Sending) -> None:
        control = self._store.control
        while sending.kind == "undo" and self._is_unsettled(run_id):
            await asyncio.sleep(_LOOK_EVERY)
        await asyncio.sleep(sending.after)
        if sending.kind == "undo":
            return await self._undo(run_id)
        if sending.kind == "message":
            answer = await control.send(run_id, sending.value)
        else:
            signal = ev.SignalReceived.Data(name=sending.name, value=sending.value, by="person")
            answer = await control.signal(run_id, {**signal, "key": sending.key} if sending.key else signal)
        return self.ledger.note(sending.kind, run=run_id, value=sending.value, answer=answer)

    async def _undo(self, run_id: str) -> None:
        service = Service(
            self._store, self.site.blueprints[VERSIONS[0]], self._settings, follows_deploys=True
        )
        try:
            self._note_accepted(await start_undo(service, run_id))
        except Unavailable:  # as a client does, it tries again
            await asyncio.sleep(1)
            await self._undo(run_id)

    def _is_unsettled(self, run_id: str) -> bool:
        is_live = any(score is not None for score in self._ask("ZSCORE", "runs", run_id))
        return is_live and not any(self._ask("ZSCORE", "settled", run_id))

    async def _consider(self, decision_id: str) -> None:
        run_id = decision_id.partition(".")[0]
        run = await self._store.reader.run(run_id, decision=decision_id)
        decision = next(iter(run.waiting_on), None)
        if decision is None or decision.kind == "paused":
            return
        # A careful person makes sure that a lost call has stopped, before looking for its effect.
        while decision.kind == "unknown_outcome" and self.ledger.is_running(decision.idempotency_key):
            await asyncio.sleep(_LOOK_EVERY)
        for answer in self.workload.person(decision, self.ledger):
            self._act(self._answer(decision, answer))

    async def _answer(self, decision: Decision, answer: Answer) -> None:
        await asyncio.sleep(answer.after)
        try:
            await self._store.control.decide(
                decision.run_id, decision.id, answer.answer, answer.value, "person"
            )
        except RequestError:
            if answer.answer not in decision.answers:
                raise
            # The run has begun to stop since the person looked, and `fail` is all that it still offers.
            await self._store.control.decide(decision.run_id, decision.id, "fail", None, "person")

    def _take_step(self, name: str, process: Process) -> None:
        if self._network.is_closed:
            return
        self.steps.append(name)
        self._last_step_at = self.scheduler.now
        for fault in self.faults:
            if fault.step == len(self.steps):
                is_at_once = fault.kind in _MISHAPS
                process.after_steps(
                    0 if is_at_once else fault.awaits, lambda f=fault: self._strike(f, name, process)
                )

    def _strike(self, fault: Fault, step: str, process: Process) -> None:
        installation, now = self._installation, self.scheduler.now
        living = [worker for worker in installation.workers.values() if not worker.is_dead]
        needs_worker = fault.kind == "kill another worker" or (
            process is self._api and fault.kind not in _MISHAPS
        )
        if needs_worker or (fault.kind == "lose node" and process is installation.supervisor):
            if not living:
                return None
            process = living[int(fault.choice * len(living))]
        self.ledger.note("fault", kind=fault.kind, process=process.name, step=step, seconds=fault.seconds)
        until = now + fault.seconds
        match fault.kind:
            case "kill" | "kill another worker":
                return installation.end(process)
            case "kill supervisor" | "kill everything" | "restart with new code":
                return self._restart(fault.kind, living)
            case "freeze":
                process.freeze()
                self.scheduler.at(until, process.thaw)
            case "cut off" | "stop Redis":
                self._network.cut_until[process if fault.kind == "cut off" else None] = until
            case "stop partition":
                self._network.cut_until[int(fault.choice * self.workload.partitions)] = until
            case "add partitions":
                return self._act(self._raise_partitions(self.workload.partitions))
            case "lose node":
                installation.lost.add(process)
                self._network.cut_until[process] = until
                self.scheduler.at(until, lambda: installation.lost.discard(process))
                if fault.choice < 0.7:
                    process.freeze()
                    self.scheduler.at(until, process.thaw)
            case "cancel" | "pause" | "deploy":
                return self._act(self._control(fault))
            case _:
                self._network.mishaps[process] = Mishap(_MISHAPS[fault.kind], fault.seconds)
                until = now if fault.kind == "lose message" else until
        self._disturbed_until = max(self._disturbed_until, until + _LOOK_EVERY)
        return None

    def _restart(self, kind: str, workers: list[Process]) -> None:
        installation = self._installation
        if kind == "restart with new code":
            installation.launched, installation.unloadable = VERSIONS[1], {VERSIONS[0]}
        assert installation.supervisor
        for process in [installation.supervisor, *([] if kind == "kill supervisor" else workers)]:
            installation.end(process)

    async def _control(self, fault: Fault) -> None:
        control, new = self._store.control, VERSIONS[1]
        if fault.kind == "deploy":
            await self._store.releases.change("propose", new, body=self.site.releases[new])
        elif self.run_ids:
            run_id = self.run_ids[int(fault.choice * len(self.run_ids))]
            if fault.kind == "cancel":
                await control.stop(
                    run_id, "cancelled", Failure(code="cancelled", message="It was cancelled.")
                )
                self.ledger.note("cancelled", run=run_id)
            else:
                await control.pause_or_resume(run_id, "pause", "person")
                await asyncio.sleep(fault.seconds)
                await control.pause_or_resume(run_id, "resume", "person")
