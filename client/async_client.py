"""`AsyncClient` and `AsyncRun`. This module imports neither Ray nor the user's app."""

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
    WAIT_FOR,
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

_OUTAGE_TIMEOUT = 60.0
"""Seconds for which `wait` and `events` keep retrying a service that has stopped responding."""

FileSource = File | str | os.PathLike[str]


class BaseRun:
    """The fields of a run, as of the last response from the service."""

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
    def awaited_signals(self) -> list[str]:
        return self._view.awaited_signals

    @property
    def unread_messages(self) -> list[str]:
        """The texts that were sent to the run, and that no model had read when it ended."""
        return self._view.unread_messages

    @property
    def output(self) -> Any:
        """The run's result. Reading it raises `RunError` unless the run has succeeded."""
        if self.status == "succeeded":
            return self._load_output(self._view)
        if self.status in ENDED and self.error:
            raise RunError(f"Run {self.id} {self.status}: {self.error.message}", code=self.error.code)
        signals = (f"It waits for the signal {name!r}." for name in self.awaited_signals)
        why = " ".join([*(decision.reason for decision in self.waiting_on), *signals]) or "Call wait() first."
        raise RunError(f"Run {self.id} is {self.status}, and has no output yet. {why}")

    def to_dict(self) -> dict[str, Any]:
        """Returns the run in the JSON form of the HTTP API."""
        return self._view.model_dump(mode="json")


class AsyncRun(BaseRun):
    def __init__(self, client: "AsyncClient", view: RunView) -> None:
        super().__init__(view, client._load_output)
        self._client = client
        self._connection = client._connection
        self._saved_events: list[Event] | None = None

    async def wait(self, timeout: float | None = None) -> Self:
        """Waits until the run ends or needs a person or a signal, or for at most `timeout` seconds."""
        deadline, outage = time.monotonic() + (math.inf if timeout is None else timeout), _Outage()
        while self.status not in ENDED and self._saved_events is None:
            params = {"wait": min(LONG_POLL, max(0, deadline - time.monotonic()))}
            try:
                self._view = await self._connection.fetch(RunView, "GET", "runs", self.id, params=params)
            except Unavailable as error:
                await outage.wait_to_retry(error, deadline)
                continue
            outage = _Outage()
            if self.status == "waiting" or time.monotonic() >= deadline:
                break
        return self

    async def events(
        self, after: int = 0, *, deltas: bool = False, cancel_on_disconnect: bool = False
    ) -> AsyncGenerator[Event]:
        """Yields each event after number `after`, once and in order, until the run ends."""
        if self._saved_events is not None:
            for event in self._saved_events[after:]:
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
                                await self.wait(0)  # refresh first: callers often stop at this event
                                saw_end = True
                            after = event.seq or after
                            yield event
                if had_ended and after == began_after:  # `after` is at or past the run's last event
                    return
                await self.wait(0)
            except Unavailable as error:
                await outage.wait_to_retry(error)

    async def tasks(self) -> list[TaskView]:
        if self._saved_events is not None:
            return list(RunState(map(typed, self._saved_events)).tasks.values())
        return await self._connection.paginate(Page[TaskView], "runs", self.id, "tasks")

    async def cancel(self) -> Self:
        return await self._control("cancel")

    async def fork(
        self, at: int, *, model: str | None = None, version: str | None = None, result: Any = ...
    ) -> "AsyncRun":
        """Starts a new run that continues from event `at`. `result` replaces that event's tool result."""
        body: dict[str, Any] = {"at": at, "model": model, "version": version}
        if result is not ...:
            body["result"] = result
        view = await self._connection.fetch(RunView, "POST", "runs", self.id, "fork", **_json_request(body))
        return AsyncRun(self._client, view)

    async def pause(self) -> Self:
        return await self._control("pause")

    async def resume(self, text: str | None = None) -> Self:
        """Resumes a paused run, and passes any `text` to its model."""
        request = _json_request({"text": text}) if text else {}
        return await self._control("resume", **request)

    async def signal(self, name: str, value: Any = None, *, idempotency_key: str | None = None) -> Self:
        """Sends a workflow a signal, which is kept until it is waited for. One key counts once."""
        request = _json_request({"value": value}, **_key_header(idempotency_key))
        self._view = await self._connection.fetch(
            RunView, "POST", "runs", self.id, "signals", name, **request
        )
        return self

    async def send(self, text: str) -> Self:
        """Passes a text to the run's agent or Planner. Raises `Conflict` if the run has ended."""
        return await self._control("messages", **_json_request({"text": text}))

    async def undo(self, *, wait: float | None = None) -> "AsyncRun":
        """Undoes an ended run's writes. Returns the undo's own run, having waited for it as `wait` does."""
        view = await self._connection.fetch(RunView, "POST", "runs", self.id, "undo")
        return await AsyncRun(self._client, view).wait(wait)

    async def _wait_and_save_events(self) -> None:
        """Waits, then saves the events so far, so that they can be read after the stack has stopped."""
        await self.wait()
        saved, awaited = [], set(self.awaited_signals if self.status == "waiting" else ())
        async with aclosing(self.events()) as events:
            listed = {decision.id for decision in self.waiting_on if self.status == "waiting"}
            total, undecided, waits = len(listed) + self._view.more_decisions, set(), {}
            async for event in events:
                saved.append(event)
                if event.type in ("decision.opened", "decision.closed"):
                    undecided ^= {event.data["decision"]}
                elif event.type == "tool.requested" and event.data["tool"] == WAIT_FOR:
                    waits[event.task, event.data["call"]] = event.data["args"]["name"]
                elif event.type == "tool.finished":
                    waits.pop((event.task, event.data["call"]), None)
                has_all = listed <= undecided and len(undecided) >= total and awaited <= set(waits.values())
                if self.status == "waiting" and has_all:
                    break  # a waiting run's stream never ends
        self._saved_events = saved

    async def _control(self, action: str, **request: Any) -> Self:
        if self.status not in ENDED or action != "cancel":
            self._view = await self._connection.fetch(RunView, "POST", "runs", self.id, action, **request)
        return self


class AsyncClient:
    """Submits goals to a Triga service, and reads and controls their runs, from async code."""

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
        goal: str = "",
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
        """Submits a goal, and returns once it is stored. With `wait`, it then waits as `Run.wait` does.

        A workflow needs no goal, and takes its parameters from `input`.
        Each of `files` is a `File`, or a path to upload.
        """
        headers = _key_header(idempotency_key)
        if isinstance(files, File | str | os.PathLike):
            files = [files]
        file_ids = [
            (file if isinstance(file, File) else await self.upload(file, untrusted=untrusted)).id
            for file in files
        ]
        limit_values = limits.model_dump(exclude_unset=True) if isinstance(limits, Limits) else limits
        body = {
            "goal": goal,
            "entry": entry,
            "input": input,
            "files": file_ids,
            "session": session,
            "plan": plan,
            "limits": limit_values,
            "label": label,
            "untrusted": bool(untrusted),
            "history": history,
            "webhook": webhook,
        }
        deadline, request = time.monotonic() + wait, _json_request(body, **headers)
        run = AsyncRun(self, await self._post_goal(request, min(wait, LONG_POLL)))
        left = deadline - time.monotonic()
        if run.status != "waiting" and left > 0:
            await run.wait(left)
        return run

    async def _post_goal(self, request: dict[str, Any], wait: float) -> RunView:
        """Posts the goal. If the service dies during the wait, the Location header still finds the run."""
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
                await outage.wait_to_retry(error)

    async def run(self, goal: str = "", **options: Any) -> AsyncRun:
        """Submits a goal with the options of `submit`, and waits until the run ends or needs a person."""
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
        """Lists the newest runs that match every filter. `text` searches the title, ID and trace ID."""
        query = query_of(
            status=status, entry=entry, user=user, tenant=tenant, session=session, label=label, text=text
        )
        return await self._connection.paginate(Page[RunSummary], "runs", limit=limit, query=query)

    async def decisions(self, *, limit: int = 1000) -> list[Decision]:
        return await self._connection.paginate(Page[Decision], "decisions", limit=limit)

    async def decide(self, decision: Decision | str, answer: str, value: Any = None) -> AsyncRun:
        decision_id = decision.id if isinstance(decision, Decision) else decision
        request = _json_request({"answer": answer, "value": value})
        view = await self._connection.fetch(RunView, "POST", "decisions", decision_id, **request)
        return AsyncRun(self, view)

    async def session(self, session_id: str) -> SessionView:
        return await self._connection.fetch(SessionView, "GET", "sessions", session_id)

    async def delete_session(self, session_id: str) -> None:
        """Deletes a session with its runs, their forks and the files that only they used."""
        await self._connection.delete("sessions", session_id)

    async def delete_run(self, run: BaseRun | RunSummary | str) -> None:
        """Deletes a run that has ended, with its forks and the files that only they used."""
        await self._connection.delete("runs", run if isinstance(run, str) else run.id)

    async def delete_file(self, file: File | dict[str, Any] | str) -> None:
        """Deletes a file, given in any form that `download` accepts."""
        await self._connection.delete("files", _id_of(file))

    async def memories(self, *, limit: int = 10_000) -> list[Fact]:
        """Lists the caller's facts in long-term memory, newest first."""
        return await self._connection.paginate(Page[Fact], "memories", limit=limit)

    async def delete_memory(self, memory: Fact | str) -> None:
        await self._connection.delete("memories", memory.id if isinstance(memory, Fact) else memory)

    async def delete_all_memories(self) -> int:
        """Deletes all of the caller's facts, and returns how many there were."""
        response = await self._connection.fetch(dict[str, int], "DELETE", "memories", params={"all": True})
        return response["deleted"]

    async def upload(self, path: str | os.PathLike[str], *, untrusted: bool | None = None) -> File:
        """Uploads a file. A tool that reads it taints its task, unless `untrusted` is False."""
        try:
            content = Path(path).open("rb")  # noqa: SIM115
        except OSError as error:
            raise RequestError(f"The file {os.fspath(path)} cannot be read: {error.strerror}.") from None
        with content:
            name = os.fsencode(Path(path).name).decode(errors="replace")
            request = {"files": {"file": (name, content)}, "params": query_of(untrusted=untrusted)}
            return await self._connection.fetch(File, "POST", "files", **request)

    async def download(self, file: File | dict[str, Any] | str) -> bytes:
        """Returns a file's content, given a `File`, its JSON form in a run's output, or its ID."""
        async with self._connection.stream("GET", "files", _id_of(file)) as response:
            return await response.aread()


class _Outage:
    def __init__(self) -> None:
        self._since: float | None = None

    async def wait_to_retry(self, error: Unavailable, deadline: float = math.inf) -> None:
        self._since = self._since or time.monotonic()
        if time.monotonic() >= min(deadline, self._since + _OUTAGE_TIMEOUT):
            raise error
        await asyncio.sleep(0.25)


def _id_of(file: File | dict[str, Any] | str) -> str:
    return file.id if isinstance(file, File) else file["id"] if isinstance(file, dict) else file


def _key_header(key: str | None) -> dict[str, str]:
    return {"Idempotency-Key": header_value("idempotency_key", key)} if key else {}


def _json_request(body: dict[str, Any], **headers: str) -> dict[str, Any]:
    """Returns the httpx options that send `body` as JSON."""
    try:
        content = json.dumps(to_jsonable_python(body), ensure_ascii=False, allow_nan=False).encode()
    except ValueError as error:
        raise RequestError(f"The request cannot be sent as JSON: {error}") from None
    return {"content": content, "headers": {"Content-Type": "application/json", **headers}}
