"""The routes of runs, decisions and files. Each route only translates; `Service` does the work."""

import asyncio
from collections.abc import Iterator
from typing import Annotated
from urllib.parse import quote

from fastapi import FastAPI, Header, Query, Request, Response, UploadFile
from fastapi.responses import StreamingResponse

from ...control_plane.requests import RunRequest
from ...errors import Conflict, RequestError
from ...runtime.access import TABLE, USE_DATA, Whose
from ...runtime.schema.runs import Decision, Page, RunStatus, RunSummary, RunView, TaskView
from ...runtime.schema.status import CallerView
from ...tools.files import UPLOAD, File
from ...tools.identity import Name
from ...tools.taint import Taint
from .. import decisions
from ..auth.middleware import Served
from ..bodies import Answer, Resumption
from ..sse import EventStream, numbered_frames
from .submit_response import Accepted

Wait = Annotated[float, Query(ge=0, le=3600)]
PageSize = Annotated[int, Query(ge=1, le=1000)]
Cursor = Annotated[
    str | None, Query(pattern=r"^run_[0-9a-f.]{24,60}$", description="The `next` of the page before.")
]


def add_run_routes(api: FastAPI) -> None:
    for add_routes in (_runs, _lists, _steering, _files):
        add_routes(api)


def _runs(api: FastAPI) -> None:
    @api.post("/v1/runs", status_code=202, response_model=RunView, tags=["runs"])
    async def submit_run(
        service: Served,
        request: RunRequest,
        idempotency_key: Annotated[str | None, Header(max_length=255)] = None,
        traceparent: Annotated[str | None, Header()] = None,
        wait: Wait = 0,
    ) -> Response:
        """Accepts a goal. For 24 hours, the same `Idempotency-Key` gives the same run.

        With `wait`, the headers come at once, and the body as it would from `GET /v1/runs/{id}?wait=`.
        """
        run = await service.submit(request, key=idempotency_key, traceparent=traceparent)
        return Accepted(service, run, wait)

    @api.get("/v1/runs/{run_id}", tags=["runs"])
    async def get_run(service: Served, run_id: str, wait: Wait = 0) -> RunView:
        """With `wait`, answers when the run ends or waits for a person, or after that many seconds."""
        return await service.get(run_id, wait)

    @api.get("/v1/runs/{run_id}/tasks", tags=["runs"])
    async def list_tasks(
        service: Served,
        run_id: str,
        after: Annotated[int, Query(ge=0, lt=2**31, description="The `next` of the page before.")] = 0,
        limit: PageSize = 1000,
    ) -> Page[TaskView]:
        """The tasks so far, oldest first, each with its tool calls and its result."""
        return await service.tasks(run_id, after, limit)

    @api.get("/v1/runs/{run_id}/events", response_class=EventStream, status_code=200, tags=["runs"])
    async def stream_events(
        service: Served,
        run_id: str,
        last_event_id: Annotated[int, Header(ge=0, lt=2**31)] = 0,
        deltas: bool = False,
        cancel_on_disconnect: bool = False,
    ) -> Response:
        """Ends with the run. `deltas` adds `text.delta` events, which have no `id` and are not replayed."""
        run = await service.get(run_id)
        frames = numbered_frames(service.events(run, last_event_id, deltas=deltas))
        return EventStream(frames, (lambda: service.abandon(run_id)) if cancel_on_disconnect else None)


def _lists(api: FastAPI) -> None:
    @api.get("/v1/me", tags=["runs"])
    async def get_caller(service: Served) -> CallerView:
        """Who the credentials say is calling, and the entries that are open to them."""
        caller, entries = service.caller, [entry.name for entry in await service.entries()]
        may = {action.name: action.reach(caller).name.lower() for action in TABLE if action.reach(caller)}
        return CallerView(
            user=caller.user, tenant=caller.tenant, scopes=list(caller.scopes), entries=entries, may=may
        )

    @api.get("/v1/runs", tags=["runs"])
    async def list_runs(
        service: Served,
        after: Cursor = None,
        status: RunStatus | None = None,
        entry: Name | None = None,
        user: Name | None = None,
        tenant: Name | None = None,
        session: Name | None = None,
        label: Name | None = None,
        text: Annotated[Name | None, Query(description="Within the title, the ID or the trace ID.")] = None,
        limit: PageSize = 50,
    ) -> Page[RunSummary]:
        """Newest first."""
        given = {"entry": entry, "user": user, "tenant": tenant, "session": session, "label": label}
        fields = {name: value for name, value in given.items() if value}
        return await service.runs(after, status, limit, text or "", **fields)


def _steering(api: FastAPI) -> None:
    @api.post("/v1/runs/{run_id}/cancel", tags=["runs"])
    async def cancel_run(service: Served, run_id: str) -> RunView:
        """Stops the run and all below it."""
        return await service.cancel(run_id)

    @api.post("/v1/runs/{run_id}/pause", tags=["runs"])
    async def pause_run(service: Served, run_id: str) -> RunView:
        """Calls in flight finish, and nothing new starts."""
        return await service.pause_or_resume(run_id, "pause")

    @api.post("/v1/runs/{run_id}/resume", tags=["runs"])
    async def resume_run(service: Served, run_id: str, body: Resumption | None = None) -> RunView:
        """With a `text`, the run must be paused, and its model is given that text."""
        if not (body and body.text):
            return await service.pause_or_resume(run_id, "resume")
        pause = next((each for each in (await service.get(run_id)).waiting_on if each.kind == "paused"), None)
        if pause is None:
            raise Conflict(f"{run_id} is not paused, so it takes no text. Pause it first.", code="not_paused")
        return await decisions.decide(service, pause.id, "resume", body.text)

    @api.get("/v1/decisions", tags=["decisions"])
    async def list_decisions(service: Served, after: Cursor = None, limit: PageSize = 100) -> Page[Decision]:
        """What waits for a person: in the caller's runs, or for the caller to answer."""
        return await decisions.list_decisions(service, after, limit)

    @api.post("/v1/decisions/{decision_id}", tags=["decisions"])
    async def decide(service: Served, decision_id: str, body: Answer) -> RunView:
        """Answers a decision, once, with one of its `answers`."""
        return await decisions.decide(service, decision_id, body.answer, body.value)


def _files(api: FastAPI) -> None:
    @api.post("/v1/files", status_code=201, tags=["files"])
    async def upload_file(
        service: Served, request: Request, file: UploadFile, untrusted: bool | None = None
    ) -> File:
        """It marks the calls that read it, unless `untrusted` is false. If true, it marks whole runs too."""
        if len((await request.form()).multi_items()) > 1:
            raise RequestError("Send one part, named `file`. Give `untrusted` in the query.")
        name = (file.filename or "").replace("%22", '"')  # as browsers and httpx send a quote
        files = service.store.files.of(service.caller, Taint(UPLOAD if untrusted else None))
        return await asyncio.to_thread(files.save, name, file.file, is_upload=untrusted is None)

    @api.get("/v1/files/{file_id}", response_class=StreamingResponse, tags=["files"])
    def download_file(service: Served, file_id: str) -> Response:
        files = service.store.files
        sees_all = USE_DATA.reach(service.caller) is Whose.ALL
        file = (files if sees_all else files.of(service.caller)).get(file_id)
        name = quote(file.name)
        headers = {
            # A browser must save it, never show it: a tool may have written a page with a script.
            "Content-Disposition": "attachment; "
            + (f'filename="{name}"' if name == file.name else f"filename*=utf-8''{name}"),
            "X-Content-Type-Options": "nosniff",
            "Content-Security-Policy": "sandbox",
            "Content-Length": str(file.size),
        }
        return StreamingResponse(_chunks_of(file), headers=headers, media_type=file.media_type)


def _chunks_of(file: File) -> Iterator[bytes]:
    with file.open() as content:
        while chunk := content.read(2**20):
            yield chunk
