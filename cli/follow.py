"""Follows a run's events: as a live tree in a terminal, and as plain lines anywhere else."""

import contextlib
import time
from collections.abc import Callable, Iterator
from datetime import UTC, datetime
from queue import Empty, SimpleQueue
from typing import Self

from rich.live import Live

from ..client.async_client import AsyncClient
from ..client.sync_client import Run
from ..runtime.schema import events as ev
from ..runtime.schema.events import AnyEvent
from ..runtime.schema.run_state import RunState
from ..runtime.schema.runs import ENDED, WAIT_FOR
from ..utils.threads import LoopThread
from .render.event_lines import lines_for, summary
from .render.outcome import Reporter
from .render.terminal import console, log, log_scripted_model
from .render.tree import Remarks, TaskTree
from .targets import Target

_TICK = 0.1  # seconds
_IDLE_TIMEOUT = 0.5
_FINAL_TREE_ROWS = 60


def follow_run(run: Run, target: Target, reporter: Reporter) -> int:
    """Follows a run until it ends or waits, prints its outcome and returns the exit code."""
    log(f"Run {run.id}, trace {run.trace_id}")
    try:
        with Follower(target.client.url, run) as follower:
            if target.has_workers:
                follower.follow()
            else:
                follower.catch_up()
    except KeyboardInterrupt:
        log(f"The run goes on. To stop it: {target.command(f'cancel {run.id}')}")
        raise
    return reporter.report(run, target)


def read_journal(url: str, run: Run) -> list[AnyEvent]:
    with contextlib.closing(EventFeed(url, run)) as feed:
        return list(feed.so_far())


class EventFeed:
    """Reads a run's events on a background thread, so that the caller can wait for them with a timeout."""

    def __init__(self, url: str, run: Run) -> None:
        self._run = run
        self._queue: SimpleQueue[AnyEvent | Exception] = SimpleQueue()
        self._thread = LoopThread("triga events")
        self._reading = self._thread.submit(self._read(url))

    def close(self) -> None:
        self._reading.cancel()
        self._thread.close()

    def take(self, timeout: float | None) -> AnyEvent | None:
        try:
            item = self._queue.get(timeout=timeout)
        except Empty:
            return None
        if isinstance(item, Exception):
            raise item
        return item

    def so_far(self) -> Iterator[AnyEvent]:
        """Yields the events so far. An unfinished run's stream never ends, so a pause counts as its end."""
        asked_at, timeout = datetime.now(UTC), None
        has_ended = self._run.status in ENDED
        while event := self.take(timeout):
            yield event
            if isinstance(event, ev.RunFinished) or (not has_ended and event.at > asked_at and timeout):
                return
            timeout = None if has_ended else _IDLE_TIMEOUT

    async def _read(self, url: str) -> None:
        try:
            async with AsyncClient(url, token=self._run._client._client._token) as client:
                run = await client.get(self._run.id)
                async with contextlib.aclosing(run.events()) as events:
                    async for event in events:
                        self._queue.put(ev.typed(event))
        except Exception as error:
            self._queue.put(error)


def _new_live() -> Live:
    return Live(console=console, transient=True, auto_refresh=False)


class Follower:
    """Shows a run's progress on standard error, and its summary on exit."""

    def __init__(self, url: str, run: Run) -> None:
        self._run = run
        self._feed = EventFeed(url, run)
        self._run_state = RunState()
        self._remarks = Remarks()
        self._began: datetime | None = None
        self._decisions: set[str] = set()
        self._has_ended = self._may_wait = False
        self._live = _new_live()
        self._is_live = console.is_interactive and console.file.isatty()

    def __enter__(self) -> Self:
        if self._is_live:
            self._live.start()
        return self

    def __exit__(self, kind: object, *error: object) -> None:
        self._feed.close()
        if self._is_live:
            self._live.stop()
            height = max(_FINAL_TREE_ROWS, console.height)
            console.print(TaskTree(self._run_state, height, self._remarks))
        if kind is None:
            log(summary(self._run.wait(0)), "bold")

    def follow(self, should_stop: Callable[[], bool] = lambda: False) -> None:
        """Shows events until the run ends, or waits for a person or a signal."""
        while not (self._has_ended or should_stop()):
            self._may_wait = False
            self._take_for_a_tick()
            if self._is_live:
                tree = TaskTree(self._run_state, console.height - 2, self._remarks, since=self._began)
                self._live.update(tree, refresh=True)
            if self._may_wait and self._is_waiting():
                return

    @contextlib.contextmanager
    def suspended(self) -> Iterator[None]:
        """Takes the tree off the screen, so that the user can type there."""
        self._live.stop()
        try:
            yield
        finally:
            if self._is_live:
                self._live = _new_live()  # the old one would erase as many lines as it last drew
                self._live.start()

    def catch_up(self) -> None:
        for event in self._feed.so_far():
            self._apply(event)

    def _take_for_a_tick(self) -> None:
        end = time.monotonic() + _TICK
        while not self._has_ended and time.monotonic() < end:
            if event := self._feed.take(max(0, end - time.monotonic())):
                self._apply(event)

    def _is_waiting(self) -> bool:
        """Asks the service whether the run waits, since a decision in the journal may be long answered."""
        run = self._run.wait(0)
        calls = (call for task in self._run_state.tasks.values() if task.is_workflow for call in task.calls)
        waits = (call.args for call in calls if call.tool == WAIT_FOR and not call.finished_at)
        return (
            run.status == "waiting"
            and {decision.id for decision in run.waiting_on} <= self._decisions
            and set(run.awaited_signals) <= {args["name"] for args in waits if isinstance(args, dict)}
        )

    def _apply(self, event: AnyEvent) -> None:
        self._run_state.apply(event)
        self._remarks.apply(event)
        self._began = self._began or event.at
        self._has_ended = self._has_ended or isinstance(event, ev.RunFinished)
        if isinstance(event, ev.DecisionOpened):
            self._decisions.add(event.data["decision"])
        is_workflow_parked = (
            isinstance(event, ev.TaskParked) and self._run_state.tasks[event.task or ""].is_workflow
        )
        self._may_wait |= is_workflow_parked or isinstance(event, ev.DecisionOpened)
        if isinstance(event, ev.ModelReplied) and event.data.get("model") == "scripted":
            log_scripted_model()
        if not self._is_live:
            for line in lines_for(event, self._run_state):
                log(f"{(event.at - self._began).total_seconds():6.1f}s {line}")
