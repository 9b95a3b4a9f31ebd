"""`AsyncClient` and `AsyncRun`. They import neither Ray nor the app."""

import asyncio
import json
import math
import os
import time
from collections.abc import AsyncGenerator, Callable, Sequence
from contextlib import aclosing
from pathlib import Path
from typing import Any, Self

from httpx_sse import EventSource
from pydantic_core import to_jsonable_python

from ..errors import RequestError, RunError, Unavailable
from ..runtime.limits import Limits
from ..runtime.schema.events import Event, typed
from ..runtime.schema.facts import Fact
from ..runtime.schema.run_state import RunState
from ..runtime.schema.runs import (
    ENDED,
    Decision,
    Failure,
    Page,
    RunStatus,
    RunSummary,
    RunView,
    SessionView,
    TaskView,
)
from ..tools.context import Usage
from ..tools.files import File
from .admin import AsyncAdmin
from .connection import DEFAULT_URL, LONG_POLL, Connection, header_value, query_of

OUTAGE_PATIENCE = 60.0
"""Seconds for which `wait` and `events` keep trying a service that has stopped answering."""

_JSON = {"Content-Type": "application/json"}

FileSource = File | str | os.PathLike[str]


class BaseRun:
    """A run as it was when last heard of."""

    def __init__(self, view: RunView, load_output: Callable[[RunView], Any]) -> None:
        self._view = view
        self._load_output = load_output

    def __repr__(self) -> str:
        return f"<Run {self.id} {self.status}>"

    @property
    def id(self) -> str:
        return self._view.id

    @property
    def trace_id(self) -> str:
        return self._view.trace_id

    @property
    def status(self) -> RunStatus:
        return self._view.status

    @property
    def usage(self) -> Usage:
        return self._view.usage

    @property
    def error(self) -> Failure | None:
        return self._view.error

    @property
    def waiting_on(self) -> list[Decision]:
        return self._view.waiting_on

    @property
    def output(self) -> Any:
        """Raises `RunError` unless the run has succeeded."""
        if self.status == "succeeded":
            return self._load_output(self._view)
        if self.status in ENDED and self.error:
            raise RunError(f"Run {self.id} {self.status}: {self.error.message}", code=self.error.code)
        why = " ".join(decision.reason for decision in self.waiting_on) or "Call wait() first."
        raise RunError(f"Run {self.id} is {self.status}, and has no output yet. {why}")

    def to_dict(self) -> dict[str, Any]:
        """The run as the HTTP API gives it."""
        return self._view.model_dump(mode="json")


class AsyncRun(BaseRun):
    def __init__(self, client: "AsyncClient", view: RunView) -> None:
        super().__init__(view, client._load_output)
        self._client = client
        self._connection = client._connection
        self._kept: list[Event] | None = None

    async def wait(self, timeout: float | None = None) -> Self:
        """Returns when the run ends or waits for a person, or as it stands after `timeout` seconds."""
        give_up, outage = time.monotonic() + (math.inf if timeout is None else timeout), _Outage()
        while self.status not in ENDED and self._kept is None:
            wait = min(LONG_POLL, max(0, give_up - time.monotonic()))
            try:
                self._view = await self._connection.fetch(
                    RunView, "GET", "runs", self.id, params={"wait": wait}
                )
            except Unavailable as error:
                await outage.sit_out(error, give_up)
                continue
            outage = _Outage()
            if self.status == "waiting" or time.monotonic() >= give_up:
                break
        return self

    async def events(
        self, after: int = 0, *, deltas: bool = False, cancel_on_disconnect: bool = False
    ) -> AsyncGenerator[Event]:
        """Each event after the given number, once and in order, until the run ends."""
        if self._kept is not None:
            for event in self._kept[after:]:
                yield event
            return
        options, outage = {"deltas": deltas, "cancel_on_disconnect": cancel_on_disconnect}, _Outage()
        saw_end = False
        while not saw_end:  # a proxy may close the stream early
            request = {"params": options, "headers": {"Last-Event-ID": str(after)}}
            had_ended, began_after = self.status in ENDED, after
            try:
                async with self._connection.stream("GET", "runs", self.id, "events", **request) as response:
                    outage = _Outage()
                    async for frame in EventSource(response).aiter_sse():
                        if frame.data:
                            event = Event(**frame.json())
                            if event.type == "run.finished":
                                await self.wait(0)  # first, since many a caller stops reading here
                                saw_end = True
                            after = event.seq or after
                            yield event
                if had_ended and after == began_after:  # the caller asked for what lies past the end
                    return
                await self.wait(0)
            except Unavailable as error:
                await outage.sit_out(error)

    async def tasks(self) -> list[TaskView]:
        if self._kept is not None:
            return list(RunState(map(typed, self._kept)).tasks.values())
        return await self._connection.collect(("runs", self.id, "tasks"), Page[TaskView], {})

    async def cancel(self) -> Self:
        return await self._steer("cancel")

    async def fork(
        self, at: int, *, model: str | None = None, version: str | None = None, result: Any = ...
    ) -> "AsyncRun":
        """A new run that goes on from event `at`. `result` replaces that of the tool call there."""
        body = {"at": at, "model": model, "version": version} | ({} if result is ... else {"result": result})
        options = {"content": _as_json(body), "headers": _JSON}
        return AsyncRun(
            self._client, await self._connection.fetch(RunView, "POST", "runs", self.id, "fork", **options)
        )

    async def pause(self) -> Self:
        return await self._steer("pause")

    async def resume(self, text: str | None = None) -> Self:
        """The run's model is given `text`, if there is one."""
        request = {"content": _as_json({"text": text}), "headers": _JSON} if text else {}
        return await self._steer("resume", **request)

    async def _see_out(self) -> None:
        """Waits, and then keeps the journal so far, for a run whose stack is about to stop."""
        await self.wait()
        kept = []
        async with aclosing(self.events()) as events:
            open_decisions = {decision.id for decision in self.waiting_on if self.status == "waiting"}
            async for event in events:
                kept.append(event)
                if open_decisions and not (open_decisions := open_decisions - {event.data.get("decision")}):
                    break
        self._kept = kept

    async def _steer(self, action: str, **request: Any) -> Self:
        if self.status not in ENDED or action != "cancel":
            self._view = await self._connection.fetch(RunView, "POST", "runs", self.id, action, **request)
        return self


class AsyncClient:
    def __init__(self, url: str | None = None, *, token: str | None = None) -> None:
        """`url` defaults to `TRIGA_URL`, then to where `triga serve` listens; `token` to `TRIGA_TOKEN`."""
        self.url = url or os.environ.get("TRIGA_URL") or DEFAULT_URL
        self._token = token or os.environ.get("TRIGA_TOKEN", "").strip() or None
        self._connection = Connection(self.url, self._token)
        self.admin = AsyncAdmin(self._connection)
        self._load_output: Callable[[RunView], Any] = lambda run: run.output

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *error: object) -> None:
        await self.aclose()

    async def aclose(self) -> None:
        await self._connection.aclose()

    async def submit(
        self,
        goal: str,
        *,
        entry: str | None = None,
        input: Any = None,
        files: Sequence[FileSource] = (),
        session: str | None = None,
        plan: dict[str, Any] | None = None,
        limits: Limits | dict[str, Any] | None = None,
        label: str | None = None,
        untrusted: bool | None = None,
        history: Sequence[dict[str, str]] = (),
        webhook: str | None = None,
        idempotency_key: str | None = None,
        wait: float = 0,
    ) -> AsyncRun:
        """Returns once the goal is safely stored, and then `wait(timeout=wait)` has returned.

        Each of `files` is a `File`, or a path to upload.
        """
        headers = dict(_JSON)
        if idempotency_key:
            headers["Idempotency-Key"] = header_value("idempotency_key", idempotency_key)
        if isinstance(files, File | str | os.PathLike):
            files = [files]
        file_ids = [
            (file if isinstance(file, File) else await self.upload(file, untrusted=untrusted)).id
            for file in files
        ]
        asked = limits.model_dump(exclude_unset=True) if isinstance(limits, Limits) else limits
        body = {
            "goal": goal,
            "entry": entry,
            "input": input,
            "files": file_ids,
            "session": session,
            "plan": plan,
            "limits": asked,
            "label": label,
            "untrusted": bool(untrusted),
            "history": history,
            "webhook": webhook,
        }
        give_up, request = time.monotonic() + wait, {"content": _as_json(body), "headers": headers}
        run = AsyncRun(self, await self._post_goal(request, min(wait, LONG_POLL)))
        if run.status != "waiting" and (left := give_up - time.monotonic()) > 0:
            await run.wait(left)
        return run

    async def _post_goal(self, request: dict[str, Any], wait: float) -> RunView:
        """The headers name the run, so a service that dies during the wait costs neither it nor its ID."""
        connection, run_id = self._connection, None
        try:
            async with connection.stream("POST", "runs", params={"wait": wait}, **request) as response:
                run_id = response.headers.get("location", "").rpartition("/")[2]
                return await connection.read(RunView, response)
        except Unavailable:
            if not (wait and run_id):
                raise
        outage = _Outage()
        while True:
            try:
                return await connection.fetch(RunView, "GET", "runs", run_id)
            except Unavailable as error:
                await outage.sit_out(error)

    async def run(self, goal: str, **options: Any) -> AsyncRun:
        """Submits, with the options of `submit`, and returns when the run ends or waits for a person."""
        return await self.submit(goal, wait=math.inf, **options)

    async def get(self, run_id: str) -> AsyncRun:
        return AsyncRun(self, await self._connection.fetch(RunView, "GET", "runs", run_id))

    async def runs(
        self,
        *,
        status: RunStatus | None = None,
        entry: str | None = None,
        user: str | None = None,
        tenant: str | None = None,
        session: str | None = None,
        label: str | None = None,
        text: str | None = None,
        limit: int = 50,
    ) -> list[RunSummary]:
        """The newest runs that pass every filter. `text` is within the title, the ID or the trace ID."""
        query = query_of(
            status=status, entry=entry, user=user, tenant=tenant, session=session, label=label, text=text
        )
        return await self._connection.collect("runs", Page[RunSummary], query, limit)

    async def decisions(self, *, limit: int = 1000) -> list[Decision]:
        return await self._connection.collect("decisions", Page[Decision], {}, limit)

    async def decide(self, decision: Decision | str, answer: str, value: Any = None) -> AsyncRun:
        decision_id = decision.id if isinstance(decision, Decision) else decision
        request = {"content": _as_json({"answer": answer, "value": value}), "headers": _JSON}
        return AsyncRun(
            self, await self._connection.fetch(RunView, "POST", "decisions", decision_id, **request)
        )

    async def session(self, session_id: str) -> SessionView:
        return await self._connection.fetch(SessionView, "GET", "sessions", session_id)

    async def delete_session(self, session_id: str) -> None:
        """Deletes it with its runs, their forks and the files that only they used."""
        async with self._connection.stream("DELETE", "sessions", session_id):
            pass

    async def delete_run(self, run: BaseRun | RunSummary | str) -> None:
        """Deletes a run that has ended, with its forks and the files that only they used."""
        async with self._connection.stream("DELETE", "runs", run if isinstance(run, str) else run.id):
            pass

    async def delete_file(self, file: File | dict[str, Any] | str) -> None:
        """Takes a file as `download` does."""
        async with self._connection.stream("DELETE", "files", _id_of(file)):
            pass

    async def memories(self, *, limit: int = 10_000) -> list[Fact]:
        """What long-term memory holds for the caller, newest first."""
        return await self._connection.collect("memories", Page[Fact], {}, limit)

    async def delete_memory(self, memory: Fact | str) -> None:
        async with self._connection.stream(
            "DELETE", "memories", memory.id if isinstance(memory, Fact) else memory
        ):
            pass

    async def delete_all_memories(self) -> int:
        """Returns how many there were."""
        return (await self._connection.fetch(dict[str, int], "DELETE", "memories", params={"all": True}))[
            "deleted"
        ]

    async def upload(self, path: str | os.PathLike[str], *, untrusted: bool | None = None) -> File:
        """A tool that reads the file marks its task as untrusted, unless `untrusted` is False."""
        try:
            content = Path(path).open("rb")  # noqa: SIM115
        except OSError as error:
            raise RequestError(f"The file {os.fspath(path)} cannot be read: {error.strerror}.") from None
        with content:
            name = os.fsencode(Path(path).name).decode(errors="replace")
            query = {} if untrusted is None else {"untrusted": untrusted}
            return await self._connection.fetch(
                File, "POST", "files", files={"file": (name, content)}, params=query
            )

    async def download(self, file: File | dict[str, Any] | str) -> bytes:
        """Takes a `File`, its form in a run's output, or its ID."""
        async with self._connection.stream("GET", "files", _id_of(file)) as response:
            return await response.aread()


class _Outage:
    def __init__(self) -> None:
        self._since: float | None = None

    async def sit_out(self, error: Unavailable, give_up: float = math.inf) -> None:
        self._since = self._since or time.monotonic()
        if time.monotonic() >= min(give_up, self._since + OUTAGE_PATIENCE):
            raise error
        await asyncio.sleep(0.25)


def _id_of(file: File | dict[str, Any] | str) -> str:
    return file.id if isinstance(file, File) else file["id"] if isinstance(file, dict) else file


def _as_json(body: dict[str, Any]) -> bytes:
    try:
        return json.dumps(to_jsonable_python(body), ensure_ascii=False, allow_nan=False).encode()
    except ValueError as error:
        raise RequestError(f"The request cannot be sent as JSON: {error}") from None
