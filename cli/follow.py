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
from ..runtime.schema.runs import ENDED
from ..utils.threads import LoopThread
from .lines import lines_for, summary
from .terminal import console, say, say_model_is_scripted
from .tree import Remarks, TaskTree

_TICK = 0.1  # seconds
_QUIET = 0.5
_FINAL_TREE_ROWS = 60


class Feed:
    """A run's events, read in the background, so that its reader can stop waiting for them."""

    def __init__(self, url: str, run: Run) -> None:
        self._run = run
        self._arrivals: SimpleQueue[AnyEvent | Exception] = SimpleQueue()
        self._thread = LoopThread("triga events")
        self._reading = self._thread.submit(self._read(url))

    def close(self) -> None:
        self._reading.cancel()
        self._thread.close()

    def take(self, patience: float | None) -> AnyEvent | None:
        try:
            arrival = self._arrivals.get(timeout=patience)
        except Empty:
            return None
        if isinstance(arrival, Exception):
            raise arrival
        return arrival

    def so_far(self) -> Iterator[AnyEvent]:
        """The journal as it stands. That of an unfinished run has no end, so a lull stands for one."""
        asked_at, patience = datetime.now(UTC), None
        has_ended = self._run.status in ENDED
        while event := self.take(patience):
            yield event
            if isinstance(event, ev.RunFinished) or (not has_ended and event.at > asked_at and patience):
                return
            patience = None if has_ended else _QUIET

    async def _read(self, url: str) -> None:
        try:
            async with AsyncClient(url, token=self._run._client._client._token) as client:
                run = await client.get(self._run.id)
                async with contextlib.aclosing(run.events()) as events:
                    async for event in events:
                        self._arrivals.put(ev.typed(event))
        except Exception as error:
            self._arrivals.put(error)


def _new_live() -> Live:
    return Live(console=console, transient=True, auto_refresh=False)


class Follower:
    def __init__(self, url: str, run: Run) -> None:
        self._run = run
        self._feed = Feed(url, run)
        self._run_state = RunState()
        self._remarks = Remarks()
        self._began: datetime | None = None
        self._decisions: set[str] = set()
        self._has_ended = False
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
            console.print(
                TaskTree(self._run_state, max(_FINAL_TREE_ROWS, console.height), remarks=self._remarks)
            )
        if kind is None:
            say(summary(self._run.wait(0)), "bold")

    def follow(self, give_up: Callable[[], bool] = bool) -> None:
        """Returns when the run ends or waits for a person."""
        while not (self._has_ended or give_up()):
            had_decisions = set(self._decisions)
            self._take_for_a_tick()
            if self._is_live:
                tree = TaskTree(self._run_state, console.height - 2, remarks=self._remarks, since=self._began)
                self._live.update(tree, refresh=True)
            if self._decisions != had_decisions and self._is_waiting():
                return

    @contextlib.contextmanager
    def aside(self) -> Iterator[None]:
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
        while not self._has_ended and (left := end - time.monotonic()) > 0:
            if event := self._feed.take(left):
                self._apply(event)

    def _is_waiting(self) -> bool:
        """A decision in the journal may have been answered long ago."""
        run = self._run.wait(0)
        return run.status == "waiting" and {decision.id for decision in run.waiting_on} <= self._decisions

    def _apply(self, event: AnyEvent) -> None:
        self._run_state.apply(event)
        self._remarks.apply(event)
        self._began = self._began or event.at
        self._has_ended = self._has_ended or isinstance(event, ev.RunFinished)
        if isinstance(event, ev.DecisionOpened):
            self._decisions.add(event.data["decision"])
        if isinstance(event, ev.ModelReplied) and event.data.get("model") == "scripted":
            say_model_is_scripted()
        if not self._is_live:
            for line in lines_for(event, self._run_state):
                say(f"{(event.at - self._began).total_seconds():6.1f}s {line}")
