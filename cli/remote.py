"""The commands that are clients: of a service, or of the data that one left."""

import contextlib
from collections.abc import Callable
from typing import Any, get_args

from rich.text import Text

from ..client.sync_client import Run
from ..errors import NotFound, RequestError
from ..runtime.schema.run_state import RunState
from ..runtime.schema.runs import ENDED, RunStatus, RunSummary
from .follow import Feed, Follower
from .goals import Goal, json_or_text
from .lines import seconds_between
from .outcome import SUCCEEDED, Delivery, describe_decision, say_what_next
from .places import Place, Search
from .terminal import answer, answer_json, answer_styled, answer_width, duration, one_line, say
from .waterfall import waterfall

_STATUS_STYLES = {"succeeded": "green", "failed": "red", "waiting": "yellow", "running": "cyan"}


def submit(search: Search, goal: Goal, delivery: Delivery, *, wait: bool) -> int:
    with search.service() as place:
        run = goal.submit(place.client)
        if wait:
            return follow(run, place, delivery)
        if delivery.as_json:
            answer_json(run.to_dict())
        else:
            answer(run.id)
        say(f"Trace {run.trace_id}. To follow it: {place.command(f'watch {run.id}')}", "dim")
    return SUCCEEDED


def watch(search: Search, run_id: str, delivery: Delivery) -> int:
    with search.run(run_id) as (run, place):
        return follow(run, place, delivery)


def follow(run: Run, place: Place, delivery: Delivery) -> int:
    say(f"Run {run.id}, trace {run.trace_id}")
    try:
        with Follower(place.client.url, run) as follower:
            if place.is_working:
                follower.follow()
            else:
                follower.catch_up()
    except KeyboardInterrupt:
        say(f"The run goes on. To stop it: {place.command(f'cancel {run.id}')}")
        raise
    return delivery.deliver(run, place)


def show(search: Search, run_id: str, *, as_json: bool) -> None:
    with search.run(run_id) as (run, place):
        with contextlib.closing(Feed(place.client.url, run)) as feed:
            events = list(feed.so_far())
        if as_json:
            tasks = [task.model_dump(mode="json") for task in RunState(events).tasks.values()]
            journal = [event.model_dump(mode="json") for event in events]
            answer_json({"run": run.to_dict(), "tasks": tasks, "events": journal})
        else:
            answer_styled(waterfall(run, events, answer_width()))
            say_what_next(run, place)


def list_runs(search: Search, filters: dict[str, Any], limit: int, *, as_json: bool) -> None:
    if (status := filters["status"]) not in (None, *get_args(RunStatus)):
        raise RequestError(f"--status must be one of {', '.join(get_args(RunStatus))}; not {status!r:.80}.")
    with search.places() as places:
        found = {run.id: run for place in places for run in place.client.runs(**filters, limit=limit)}
    runs = sorted(found.values(), key=lambda run: run.created_at, reverse=True)[:limit]
    if as_json:
        answer_json([run.model_dump(mode="json") for run in runs])
    elif runs:
        answer_styled(_table(runs))
    else:
        which = "such " if any(value for name, value in filters.items() if name != "status") else ""
        say(f"There are no {which}{status + ' ' if status else ''}runs.")


def _table(runs: list[RunSummary]) -> list[Text]:
    ids, entries = max(len(run.id) for run in runs), max(5, *(len(run.entry) for run in runs))
    heading = f"{'RUN':{ids}}  {'STATUS':9}  {'STARTED':12}  {'TOOK':>7}  {'ENTRY':{entries}}  GOAL"
    room = max(20, answer_width() - heading.index("GOAL"))
    return [Text(heading, "bold")] + [
        Text.assemble(
            f"{run.id:{ids}}  ",
            (f"{run.status:9}", _STATUS_STYLES.get(run.status, "")),
            f"  {run.created_at.astimezone():%b %d %H:%M}",
            f"  {duration(seconds_between(run.created_at, run.finished_at)):>7}",
            f"  {run.entry:{entries}}  {one_line(run.title, room)}",
        )
        for run in runs
    ]


def steer(search: Search, run_id: str, action: Callable[[Run], Run]) -> None:
    with search.run(run_id) as (run, place):
        before = run.status
        action(run)
        if before in ENDED:
            answer(f"{run.id} had ended already, as {run.status}.")
        elif action is Run.cancel and run.status not in ENDED:
            answer(f"{run.id} is being cancelled.")
        else:
            answer(f"{run.id} is {run.status}.")
        say_what_next(run, place)


def list_decisions(search: Search, *, as_json: bool) -> None:
    with search.places() as places:
        found = {each.id: (each, place) for place in places for each in place.client.decisions()}
    if as_json:
        answer_json([decision.model_dump(mode="json") for decision, _ in found.values()])
    elif found:
        answer("\n\n".join("\n".join(describe_decision(*each)) for each in found.values()))
    else:
        say("Nothing waits for a person.")


def decide(search: Search, decision_id: str, choice: str | None, value: str | None, *, as_json: bool) -> None:
    if choice is None or not decision_id.partition(".")[2]:
        raise RequestError("Give a decision's ID and an answer. `triga decide` alone lists both.")
    if choice == "reply" and not (value or "").strip():
        raise RequestError("A reply needs its text. Give it with --value TEXT.")
    given = value if value is None or choice == "reply" else json_or_text(value)
    with search.places() as places:
        for place in places:  # an approver may not read the run, so it is not looked for first
            try:
                run = place.client.decide(decision_id, choice, given)
            except NotFound:
                continue
            if as_json:
                answer_json(run.to_dict())
            else:
                answer(f"{run.id} is {run.status}.")
            return say_what_next(run, place)
    raise NotFound(f"There is no decision {decision_id!r:.80}. `triga decide` lists the open ones.")
