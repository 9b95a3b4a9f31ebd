"""What callers can do, apart from HTTP. It holds no state, so any replica can answer any request."""

import asyncio
import contextlib
import copy
import itertools
import time
from collections.abc import AsyncGenerator, Awaitable, Callable
from dataclasses import dataclass, field
from typing import Any, Literal, TypeVar

from pydantic import BaseModel

from ..control_plane.catalogue import EntryInfo
from ..control_plane.intake import Intake
from ..control_plane.requests import RunRequest
from ..control_plane.served_app import ServedApp
from ..control_plane.versions.blueprint import Blueprint
from ..errors import Conflict, Forbidden, NotFound, Unavailable
from ..runtime import access
from ..runtime.access import Action, Whose
from ..runtime.schema import events as ev
from ..runtime.schema.events import AnyEvent
from ..runtime.schema.run_filter import RunFilter
from ..runtime.schema.runs import ENDED, Failure, Page, RunSummary, RunView, TaskView
from ..runtime.settings import Settings
from ..runtime.store.redis.attempts import Attempt
from ..runtime.store.redis.subscriptions import Topic
from ..runtime.store.runs.reader import no_such_run
from ..runtime.store.store import Store
from ..tools.identity import LOCAL, Identity, own_key
from . import visibility
from .task_pages import page_of_tasks

T = TypeVar("T")
M = TypeVar("M", bound=BaseModel)
Confirm = Callable[[], Awaitable[None]]
"""Raises if the credentials that a request began with no longer hold."""

_PATIENCE = 10  # seconds, for a store that is connected but does not answer
_RETRY_PATIENCE = 15  # seconds; OpenAI's clients wait at most 8 before they try again
_abandoning: set[asyncio.Task[None]] = set()


@dataclass
class _Seen:
    """The values that have stood in a run's sensitive fields, up to an event."""

    through: int = 0
    values: set[str] = field(default_factory=set)


class Service:
    def __init__(
        self, store: Store, blueprint: Blueprint | None, settings: Settings, *, follows_deploys: bool = False
    ) -> None:
        """Without a blueprint, runs can be read and steered but not submitted."""
        self.store = store
        self.blueprint = blueprint
        self.settings = settings
        self.app = ServedApp(store.releases, blueprint, follows_deploys=follows_deploys)
        self.caller = LOCAL
        self._confirm: Confirm | None = None
        self._intake = Intake(store, self.app, settings)
        self._secrets: dict[str, _Seen] = {}

    def acting_for(self, caller: Identity, confirm: Confirm | None = None) -> "Service":
        """The same service, in which the caller sees and may do only what the access table allows."""
        service = copy.copy(self)
        service.caller, service._confirm, service._secrets = caller, confirm, {}
        return service

    async def confirm_caller(self) -> None:
        """Call it after any wait, before anything more is sent or done."""
        if self._confirm:
            await self._confirm()

    async def demand(self, action: Action, what: str) -> None:
        """Refuses a caller who has no role that may take the action. `what` is for the audit."""
        if not action.reach(self.caller):
            raise await self.refusal(action.scope, what)

    async def refusal(self, scope: str, what: str) -> Forbidden:
        return await self.ask(self.store.audit.refusal(self.caller, scope, what))

    async def tenant_for(self, action: Action, asked: str | None = None) -> str | None:
        """Returns the one tenant that the caller's action is to touch, or None for all."""
        if action.reach(self.caller) is Whose.ALL:
            return asked
        if asked not in (None, self.caller.tenant):
            raise await self.refusal(access.ADMIN, action.name)
        return self.caller.tenant

    async def note(self, action: str, args: dict[str, Any] | None = None, **options: Any) -> None:
        await self.ask(self.store.audit.note(self.caller, action, args, **options))

    async def entries(self) -> list[EntryInfo]:
        """Those that are open to the caller."""
        return (await self.ask(self.app.router())).entries_for(self.caller)

    async def submit(self, request: RunRequest, **how: Any) -> RunView:
        """`how` is as `Intake.accept` takes it."""
        accepting = self._intake.accept(self.caller, request, **how)
        may_read_much = bool(request.files or request.session or request.history)
        accepted = await self.ask(accepting, is_slow=may_read_much)
        try:
            return await self.get(accepted) if isinstance(accepted, str) else accepted
        except NotFound:
            raise NotFound(
                f"That Idempotency-Key belongs to {accepted}, which was deleted. To run again, use a new key."
            ) from None

    async def get(self, run_id: str, wait: float = 0) -> RunView:
        run = await (self._wait_for(run_id, wait) if wait else self._find(run_id))
        return (await self._shown(run, [run], "run.read"))[0]

    async def runs(
        self, after: str | None, status: str | None, limit: int, text: str = "", **fields: str
    ) -> Page[RunSummary]:
        caller = self.caller
        reach = access.READ_RUN.reach(caller)
        if reach is Whose.TENANT and fields.setdefault("tenant", caller.tenant) != caller.tenant:
            return Page(items=[])
        owner = own_key(caller) if reach is Whose.OWN else None
        redaction = None if owner else await self.ask(self.store.audit.redaction())

        def shown(run: RunSummary) -> RunSummary:
            if redaction is None or access.READ_UNREDACTED.allows(caller, run):
                return run
            return visibility.redacted(run, redaction, set())

        listing = self.store.lister.runs(after, limit, RunFilter(status, owner, fields, text, shown))
        page = await self.ask(listing, is_slow=bool(text or fields))
        return Page(items=[shown(run) for run in page.items], next=page.next)

    async def tasks(self, run_id: str, after: int = 0, limit: int = 1000) -> Page[TaskView]:
        run = await self._find(run_id)
        page = await self.ask(page_of_tasks(self.store.reader, run_id, after, limit), is_slow=True)
        return Page(items=await self._shown(run, page.items, "run.read"), next=page.next)

    async def events(self, run: RunView, after: int, *, deltas: bool) -> AsyncGenerator[list[AnyEvent]]:
        """Batches, until the run ends. An empty one says that nothing happened for a while."""
        has_ended, reader = False, self.store.reader
        # A secret may be split between two deltas, so only an owner gets them.
        topics: list[Topic] = (
            ["events", "text"] if deltas and access.READ_UNREDACTED.allows(self.caller, run) else ["events"]
        )
        with self.store.subscriber.watch(run.id, *topics) as watch:
            while True:
                text = watch.take_text()
                batch = await reader.events(run.id, after)
                if has_ended and not batch:
                    return
                shown = text + (batch and await self._shown(run, batch))
                await self._confirm_patiently()
                yield shown
                if batch:
                    after = batch[-1].seq or after
                    has_ended = has_ended or any(isinstance(event, ev.RunFinished) for event in batch)
                elif not (has_ended := (await reader.run(run.id)).status in ENDED):
                    await watch.wait()

    async def _confirm_patiently(self) -> None:
        """A stream waits out an outage of whatever checks credentials, as it does one of the store."""
        while True:
            with contextlib.suppress(Unavailable):
                return await self.confirm_caller()
            await asyncio.sleep(1)

    async def cancel(self, run_id: str) -> RunView:
        """Cancelling a run that has ended changes nothing."""
        run = await self._find(run_id, access.CONTROL_RUN)
        if run.status not in ENDED:
            await self.note("run.cancel", run_id=run_id, tenant=run.tenant)
            why = Failure(code="cancelled", message="The run was cancelled.")
            await self.ask(self.store.control.stop(run_id, "cancelled", why))
        return await self.get(run_id, wait=2)

    def abandon(self, run_id: str, attempt: Attempt | None = None) -> None:
        """Cancels the run of a caller who has gone. With nobody to tell of an outage, it waits one out.

        The caller of an `attempt` may come back, so that run is paused, and cancelled if no retry joins it.
        """

        async def cancel() -> None:
            if attempt and not await self._waits_in_vain(run_id, attempt):
                return
            try:
                run = await self.store.reader.run(run_id)
            except NotFound:
                return
            await self.store.audit.note(self.caller, "run.cancel", run_id=run_id, tenant=run.tenant)
            why = Failure(code="cancelled", message="Its caller disconnected.")
            await self.store.control.stop(run_id, "cancelled", why)

        _abandoning.add(task := asyncio.create_task(cancel()))
        task.add_done_callback(_abandoning.discard)

    async def _waits_in_vain(self, run_id: str, attempt: Attempt) -> bool:
        pause = await self.store.attempts.leave(attempt, run_id)
        if pause is None:
            return False
        await asyncio.sleep(_RETRY_PATIENCE)
        return any(decision.id == pause for decision in (await self.store.reader.run(run_id)).waiting_on)

    async def pause_or_resume(self, run_id: str, action: Literal["pause", "resume"]) -> RunView:
        run = await self._find(run_id, access.CONTROL_RUN)
        await self.note(f"run.{action}", run_id=run_id, tenant=run.tenant)
        if not await self.ask(self.store.control.pause_or_resume(run_id, action, self.caller.user)):
            raise Conflict(f"It is too late to {action} {run_id}: it has ended.", code="run_ended")
        return await self.get(run_id)

    async def _find(self, run_id: str, action: Action = access.READ_RUN) -> RunView:
        """Another's run is refused in the very words of one that does not exist."""
        run = await self.ask(self.store.reader.run(run_id))
        if not action.allows(self.caller, run):
            raise no_such_run(run_id)
        return run

    async def _wait_for(self, run_id: str, seconds: float) -> RunView:
        give_up = time.monotonic() + seconds
        with self.store.subscriber.watch(run_id, "status") as watch:
            while True:
                await watch.wait(give_up - time.monotonic())
                run = await self._find(run_id)
                if run.status in (*ENDED, "waiting") or time.monotonic() >= give_up:
                    await self.confirm_caller()
                    return run

    async def _shown(self, run: RunView, parts: list[M], action: str | None = None) -> list[M]:
        """An operator sees another's run redacted, and leaves an audit row."""
        if access.READ_UNREDACTED.allows(self.caller, run):
            return parts
        if action:
            await self.note(action, run_id=run.id, tenant=run.tenant)
        redaction, known = (
            await self.ask(self.store.audit.redaction()),
            self._secrets.setdefault(run.id, _Seen()),
        )
        while batch := await self.ask(self.store.reader.events(run.id, known.through)):
            known.through += len(batch)
            await asyncio.to_thread(known.values.update, redaction.secrets_in([e.data for e in batch]))
        return await asyncio.to_thread(
            lambda: [visibility.redacted(each, redaction, known.values) for each in parts]
        )

    async def ask(self, question: Awaitable[T], *, is_slow: bool = False) -> T:
        """The store waits out any outage. A caller is told of it instead."""
        task = asyncio.ensure_future(question)
        try:
            for _ in itertools.count() if is_slow else range(_PATIENCE):
                await asyncio.wait([task], timeout=1)
                if task.done():
                    return task.result()
                if self.store.is_away:
                    break
        finally:
            task.cancel()
        raise Unavailable(
            "Redis or the file store does not answer. Try again shortly.", code="store_unavailable"
        )
