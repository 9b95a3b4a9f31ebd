"""`Client` and `Run`: the async client on a loop of its own, so that they work in a notebook too."""

import atexit
import contextlib
import functools
import math
import os
from collections.abc import Coroutine, Iterator, Sequence
from typing import Any, Self, TypeVar

from ..runtime.limits import Limits
from ..runtime.schema.events import Event
from ..runtime.schema.facts import Fact
from ..runtime.schema.runs import Decision, RunStatus, RunSummary, RunView, SessionView, TaskView
from ..tools.files import File
from ..utils.threads import LoopThread
from .admin import Admin
from .async_client import AsyncClient, AsyncRun, BaseRun, FileSource
from .connection import close_pools

T = TypeVar("T")


class Run(BaseRun):
    def __init__(self, client: "Client", run: AsyncRun) -> None:
        self._client = client
        self._run = run
        self._load_output = run._load_output

    @property
    def _view(self) -> RunView:  # pyright: ignore[reportIncompatibleVariableOverride]
        return self._run._view

    def wait(self, timeout: float | None = None) -> Self:
        """Returns when the run ends or waits for a person, or as it stands after `timeout` seconds."""
        self._client._call(self._run.wait(timeout))
        return self

    def events(
        self, after: int = 0, *, deltas: bool = False, cancel_on_disconnect: bool = False
    ) -> Iterator[Event]:
        """Each event after the given number, once and in order, until the run ends."""
        events = self._run.events(after, deltas=deltas, cancel_on_disconnect=cancel_on_disconnect)

        async def step() -> Event | None:
            return await anext(events, None)

        # The loop's own hooks close the stream, should the caller leave it unfinished.
        while event := self._client._call(step()):
            yield event

    def tasks(self) -> list[TaskView]:
        return self._client._call(self._run.tasks())

    def cancel(self) -> Self:
        self._client._call(self._run.cancel())
        return self

    def fork(
        self, at: int, *, model: str | None = None, version: str | None = None, result: Any = ...
    ) -> "Run":
        """A new run that goes on from event `at`. `result` replaces that of the tool call there."""
        return Run(
            self._client, self._client._call(self._run.fork(at, model=model, version=version, result=result))
        )

    def pause(self) -> Self:
        self._client._call(self._run.pause())
        return self

    def resume(self, text: str | None = None) -> Self:
        """The run's model is given `text`, if there is one."""
        self._client._call(self._run.resume(text))
        return self


class Client:
    def __init__(self, url: str | None = None, *, token: str | None = None) -> None:
        """`url` defaults to `TRIGA_URL`, then to where `triga serve` listens; `token` to `TRIGA_TOKEN`."""
        self._client = AsyncClient(url, token=token)
        self.url = self._client.url
        self.admin = Admin(self._client.admin, self._call)

    @property
    def _thread(self) -> LoopThread:
        """Looked up at each use, since a forked process needs a thread of its own."""
        return _shared_loop()

    def _call(self, coroutine: Coroutine[Any, Any, T]) -> T:
        return self._thread.call(coroutine)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def close(self) -> None:
        self._call(self._client.aclose())

    def submit(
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
    ) -> Run:
        """Returns once the goal is safely stored, and then `wait(timeout=wait)` has returned.

        Each of `files` is a `File`, or a path to upload.
        """
        submitting = self._client.submit(
            goal,
            entry=entry,
            input=input,
            files=files,
            session=session,
            plan=plan,
            limits=limits,
            label=label,
            untrusted=untrusted,
            history=history,
            webhook=webhook,
            idempotency_key=idempotency_key,
            wait=wait,
        )
        return Run(self, self._call(submitting))

    def run(self, goal: str, **options: Any) -> Run:
        """Submits, with the options of `submit`, and returns when the run ends or waits for a person."""
        return self.submit(goal, wait=math.inf, **options)

    def get(self, run_id: str) -> Run:
        return Run(self, self._call(self._client.get(run_id)))

    def runs(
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
        listing = self._client.runs(
            status=status,
            entry=entry,
            user=user,
            tenant=tenant,
            session=session,
            label=label,
            text=text,
            limit=limit,
        )
        return self._call(listing)

    def decisions(self, *, limit: int = 1000) -> list[Decision]:
        return self._call(self._client.decisions(limit=limit))

    def decide(self, decision: Decision | str, answer: str, value: Any = None) -> Run:
        return Run(self, self._call(self._client.decide(decision, answer, value)))

    def session(self, session_id: str) -> SessionView:
        return self._call(self._client.session(session_id))

    def delete_session(self, session_id: str) -> None:
        """Deletes it with its runs, their forks and the files that only they used."""
        self._call(self._client.delete_session(session_id))

    def delete_run(self, run: BaseRun | RunSummary | str) -> None:
        """Deletes a run that has ended, with its forks and the files that only they used."""
        self._call(self._client.delete_run(run))

    def delete_file(self, file: File | dict[str, Any] | str) -> None:
        """Takes a file as `download` does."""
        self._call(self._client.delete_file(file))

    def memories(self, *, limit: int = 10_000) -> list[Fact]:
        """What long-term memory holds for the caller, newest first."""
        return self._call(self._client.memories(limit=limit))

    def delete_memory(self, memory: Fact | str) -> None:
        self._call(self._client.delete_memory(memory))

    def delete_all_memories(self) -> int:
        """Returns how many there were."""
        return self._call(self._client.delete_all_memories())

    def upload(self, path: str | os.PathLike[str], *, untrusted: bool | None = None) -> File:
        return self._call(self._client.upload(path, untrusted=untrusted))

    def download(self, file: File | dict[str, Any] | str) -> bytes:
        """Takes a `File`, its form in a run's output, or its ID."""
        return self._call(self._client.download(file))


@functools.cache
def _shared_loop() -> LoopThread:
    return LoopThread("triga client")


@atexit.register
def _close_forgotten_clients() -> None:
    if _shared_loop.cache_info().currsize:
        with contextlib.suppress(TimeoutError):
            _shared_loop().submit(close_pools()).result(timeout=2)


os.register_at_fork(after_in_child=_shared_loop.cache_clear)
