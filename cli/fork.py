"""`triga fork`."""

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ..client.sync_client import Run
from ..errors import RequestError
from ..runtime.schema import events as ev
from ..runtime.schema.events import AnyEvent
from ..runtime.schema.run_state import RunState
from ..runtime.settings import read_settings
from . import remote
from .follow import Feed
from .lines import call_text, speaker_of
from .outcome import Delivery
from .places import Place, Search
from .terminal import answer_table, one_line, say


def list_steps(search: Search, run_id: str) -> None:
    with search.run(run_id) as (run, place):
        rows = list(_steps(_journal(run, place)))
    answer_table(["at", "task", "step"], rows)
    say(f"To go on from one: triga fork {run_id} --at N", "dim")


def fork_on_service(search: Search, run_id: str, at: int, changes: dict[str, Any], delivery: Delivery) -> int:
    with search.run(run_id) as (run, place):
        if not place.is_working:
            raise RequestError("No service is running on that data. Start one, or name the app: --app app.py")
        return remote.follow(_fork(run, place, at, changes), place, delivery)


def fork_here(
    address: str,
    data: Path | None,
    run_id: str,
    at: int,
    changes: dict[str, Any],
    delivery: Delivery,
    *,
    inline: bool,
) -> int:
    """On a stack of its own, with the app as it is now."""
    from .apps import load_app
    from .local import run_once

    if changes.get("version"):
        raise RequestError("--version is for a service. With --app, the fork runs on the app as it is now.")
    blueprint = load_app(address, changes.pop("model", None))

    def begin(place: Place) -> Run:
        return _fork(place.client.get(run_id), place, at, changes)

    return run_once(blueprint, address, read_settings(data=data), begin, delivery, inline=inline, keep=False)


def _fork(run: Run, place: Place, at: int, changes: dict[str, Any]) -> Run:
    later = [event for event in _journal(run, place)[at:] if isinstance(event, ev.ToolRequested)]
    fork = run.fork(at, **changes)
    if writes := sorted({one_line(event.data["tool"]) for event in later if "effect" in event.data}):
        said = f"After event {at}, that run called {', '.join(writes)}."
        say(f"{said} An equal call takes its result, and any other write waits for an approval.", "yellow")
    return fork


def _journal(run: Run, place: Place) -> list[AnyEvent]:
    with contextlib.closing(Feed(place.client.url, run)) as feed:
        return list(feed.so_far())


def _steps(journal: list[AnyEvent]) -> Iterator[list[Any]]:
    run_state = RunState(journal)
    for event in journal:
        match event:
            case ev.RunSubmitted():
                step = f"the goal: {one_line(event.data['goal'], 80)}"
            case ev.ModelReplied():
                asked = ", ".join(call["name"] for call in event.data.get("calls", ()))
                said = (
                    f"asks for {one_line(asked, 80)}"
                    if asked
                    else f"says {one_line(event.data.get('text', ''), 80)}"
                )
                step = f"{speaker_of(event)} {said}"
            case ev.ToolFinished():
                call = run_state.call(event)
                outcome = (
                    f"fails: {one_line(call.error.message, 60)}"
                    if call.error
                    else f"returns {one_line(call.result, 60)}"
                )
                step = f"{call_text(call, 60)} {outcome}"
            case ev.TaskFinished():
                step = f"ends as {event.data['status']}"
            case _:
                continue
        yield [event.seq, event.task, step]
