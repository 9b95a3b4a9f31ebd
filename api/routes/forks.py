"""Forking a run: a new one that goes on from any of its events."""

from collections.abc import Sequence
from typing import Annotated

from fastapi import FastAPI, Header

from ...collaboration.plans import plan_given_in
from ...control_plane.requests import RunRequest
from ...errors import Conflict, DefinitionError, Forbidden, RequestError
from ...runtime import access
from ...runtime.models.model import Model
from ...runtime.schema.commands import Submission
from ...runtime.schema.events import AnyEvent
from ...runtime.schema.run_state import CallEvent
from ...runtime.schema.runs import Fork, RunView
from ...tools.identity import Identity
from ..auth.middleware import Served
from ..bodies import ForkRequest
from ..service import Service


def add_fork_route(api: FastAPI) -> None:
    @api.post("/v1/runs/{run_id}/fork", status_code=202, tags=["runs"])
    async def fork_run(
        service: Served,
        run_id: str,
        body: ForkRequest,
        idempotency_key: Annotated[str | None, Header(max_length=255)] = None,
    ) -> RunView:
        """All up to event `at` is taken over. A later write takes that run's result, or is asked about."""
        run = await service.get(run_id)
        if not access.FORK.allows(service.caller, run):
            raise Forbidden("A run is forked only by its own user.")
        for name in body.model_fields_set:
            if name == "result" or getattr(body, name):  # null is a result like any other
                await service.demand(access.FORK_FIELDS[name], "run.fork")
        journal = await service.ask(service.store.reader.journal(run_id), is_slow=True)
        first = Submission.of(journal)
        fork = await _checked_fork(service, run, first, journal, body)
        await service.note("run.fork", body.model_dump(exclude_unset=True), run_id=run_id, tenant=run.tenant)
        if not access.owns(service.caller, run):  # its files and memories are that user's
            service = service.acting_for(Identity(**first.model_dump(include=set(Identity.model_fields))))
        return await service.submit(
            _request_like(first, journal), key=idempotency_key, origin="fork", fork=fork, version=body.version
        )


async def _checked_fork(
    service: Service, run: RunView, first: Submission, journal: Sequence[AnyEvent], body: ForkRequest
) -> Fork:
    _check_model(body.model)
    if body.at > len(journal):
        raise RequestError(f"{run.id} has {len(journal)} events. `triga fork {run.id}` lists its steps.")
    if first.fork and any(event.data.get("inherited") for event in journal[body.at :]):
        raise RequestError(
            f"By event {body.at}, this fork was still taking over. Fork {first.fork.run_id} instead."
        )
    replaces, point = "result" in body.model_fields_set, journal[body.at - 1]
    if replaces and not isinstance(point, CallEvent):
        raise RequestError(f"A result is for an event of a tool call, and event {body.at} is {point.type}.")
    fork = Fork(
        run_id=run.id,
        at=body.at,
        session=first.fork.session if first.fork else first.session,
        model=body.model or (first.fork and first.fork.model),
        replaces_result=replaces,
        result=body.result,
    )
    if request := (await service.ask(service.store.fork_prefixes.read(fork), is_slow=True)).unsettled_write():
        raise Conflict(
            f"It is not known whether the call of {request.data['tool']} at event {request.seq} happened. "
            "Wait for it, decide it, or fork at that event with a result.",
            code="write_unsettled",
        )
    return fork


def _check_model(name: str | None) -> None:
    try:
        if name and ":" in name:  # any other can only be one of the app's own
            Model(name)
    except DefinitionError as error:
        raise RequestError(error.message) from None


def _request_like(first: Submission, journal: Sequence[AnyEvent]) -> RunRequest:
    same = first.model_dump(include={"goal", "entry", "input", "limits", "label", "history"})
    given = {"files": [file["id"] for file in first.files], "untrusted": bool(first.untrusted)}
    return RunRequest.model_validate(same | given | {"plan": plan_given_in(journal)})
