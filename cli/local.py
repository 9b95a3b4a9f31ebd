"""The commands that start a stack: `run` and `serve`."""

import contextlib
import os
import time
from collections.abc import Callable
from concurrent.futures import Future

from ..client.sync_client import Client, Run
from ..control_plane.versions.blueprint import Blueprint
from ..errors import Unavailable
from ..runtime.access import ADMIN
from ..runtime.settings import Settings
from ..stack.local import Stack, start_stack
from ..utils.threads import start_thread
from .apps import check_models
from .follow import Follower
from .goals import Goal
from .interrupts import Interrupts
from .outcome import FAILED, Delivery
from .places import Place
from .questions import ask_questions, someone_is_there
from .terminal import answer, say

_CANCEL_PATIENCE = 15  # seconds
_OWN_KEY = f"keys create local --tenant local --scope {ADMIN} --days 1"


def run_goal(
    blueprint: Blueprint,
    address: str | None,
    settings: Settings,
    goal: Goal,
    delivery: Delivery,
    *,
    inline: bool,
    keep: bool,
) -> int:
    blueprint.catalogue().entry(goal.entry)
    return run_once(
        blueprint,
        address,
        settings,
        lambda place: goal.submit(place.client),
        delivery,
        inline=inline,
        keep=keep,
    )


def run_once(
    blueprint: Blueprint,
    address: str | None,
    settings: Settings,
    begin: Callable[[Place], Run],
    delivery: Delivery,
    *,
    inline: bool,
    keep: bool,
) -> int:
    check_models(blueprint)
    interrupts, code = Interrupts(), FAILED
    try:
        if not inline:
            say("Starting Ray…", "dim")
        with interrupts.guard(start_stack(blueprint, settings, address=address, inline=inline)) as stack:
            client, ray_ended = stack.client(), _watch_ray(stack)
            run = begin(Place(client, stack.folder.path))
            _see_through(run, client, stack, ray_ended, keep=keep)
            keep = keep and not interrupts.is_stopping
            place = Place(client, stack.folder.path, is_working=keep, app=address)
            code = delivery.deliver(run, place)
            if keep:
                say(f"The stack stays up at {stack.url} until Ctrl-C.")
                say(f"Its console takes a key: `{place.command(_OWN_KEY)}`", "dim")
                _hold(stack, ray_ended)
            else:
                _say_store_variables(settings)
    except KeyboardInterrupt:
        say("Stopped.")
    return code


def usual_executors(*, on_cluster: bool) -> int:
    """Redis, the API and the pools need about a core for each Executor's. More would only take turns."""
    return 2 if on_cluster else min(4, max(1, (os.cpu_count() or 1) // 2))


def serve_app(blueprint: Blueprint, address: str, settings: Settings, host: str, port: int) -> None:
    check_models(blueprint)
    starting = start_stack(blueprint, settings, address=address, is_service=True, listen=(host, port))
    with contextlib.suppress(KeyboardInterrupt), Interrupts().guard(starting) as stack:
        answer(f"Serving {address} at {stack.url}")
        say(f"Console: {stack.url}/console")
        _say_dashboard(stack, "a run's trace ID")
        _hold(stack, _watch_ray(stack))
        say("Draining. Ctrl-C stops at once, and the next start takes up the unfinished runs.")


def _see_through(run: Run, client: Client, stack: Stack, ray_ended: Future[None], *, keep: bool) -> None:
    with Follower(stack.url, run) as follower:
        try:
            say(f"Run {run.id}, trace {run.trace_id}")
            _say_dashboard(
                stack, "the trace ID" if keep else "the trace ID. --keep leaves it up after the run"
            )
            follower.follow(give_up=ray_ended.done)
            while someone_is_there() and not ray_ended.done() and run.wait(0).status == "waiting":
                with follower.aside():
                    if not ask_questions(run, client):
                        break
                follower.follow(give_up=ray_ended.done)
        except KeyboardInterrupt:
            say("Cancelling the run. Ctrl-C again stops at once.", "yellow")
            run.cancel()
            patience = time.monotonic() + _CANCEL_PATIENCE
            follower.follow(give_up=lambda: time.monotonic() > patience)
    if ray_ended.done() and run.status in ("queued", "running"):
        raise _ray_has_ended(stack)


def _say_dashboard(stack: Stack, filter_by: str) -> None:
    if stack.ray and stack.dashboard:
        say(f"Ray dashboard: {stack.dashboard}", "dim")
        if stack.ray.token_file:
            say(f"  Its token is in {stack.ray.token_file}", "dim")
        say(f"  Filter its task table by {filter_by}.", "dim")


def _say_store_variables(settings: Settings) -> None:
    """The URLs are left out of the commands that are suggested, since they may hold passwords."""
    for name, url in {
        "redis": settings.redis,
        "database": settings.database,
        "files": settings.files,
    }.items():
        if url and url != os.environ.get(variable := f"TRIGA_{name.upper()}"):
            say(f"For other commands to find this run, set {variable} to the URL given as --{name}.", "dim")


def _watch_ray(stack: Stack) -> Future[None]:
    return start_thread(stack.ray.wait) if stack.ray else Future()


def _hold(stack: Stack, ray_ended: Future[None]) -> None:
    """Returns at the first signal."""
    with contextlib.suppress(KeyboardInterrupt):
        while not ray_ended.done():
            time.sleep(0.2)
        raise _ray_has_ended(stack)


def _ray_has_ended(stack: Stack) -> Unavailable:
    return Unavailable(
        "Ray ended by itself. No accepted run is lost: "
        f"`triga serve APP --data {stack.folder.path}` takes up the unfinished ones."
    )
