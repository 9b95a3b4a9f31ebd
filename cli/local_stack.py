"""Runs a goal on a stack that the command starts itself, as `run`, `demo` and `fork --app` do."""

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
from .interrupts import Interrupts
from .questions import ask_questions, is_interactive
from .render.outcome import FAILED, Reporter, log_dashboard_link
from .render.terminal import log
from .targets import Target

_CANCEL_TIMEOUT = 15  # seconds
_CREATE_KEY = f"keys create local --tenant local --scope {ADMIN} --days 1"


def run_once(
    blueprint: Blueprint,
    address: str | None,
    settings: Settings,
    start_run: Callable[[Client], Run],
    reporter: Reporter,
    inline: bool,
    keep: bool = False,
) -> int:
    """Starts a stack and one run on it, follows the run, prints its outcome and returns the exit code."""
    check_models(blueprint)
    interrupts, code = Interrupts(), FAILED
    try:
        if not inline:
            log("Starting Ray…", "dim")
        with interrupts.guard(start_stack(blueprint, settings, address=address, inline=inline)) as stack:
            client, ray_ended = stack.client(), watch_ray(stack)
            run = start_run(client)
            _follow_interactively(run, client, stack, ray_ended, keep=keep)
            keep = keep and not interrupts.is_stopping
            target = Target(client, stack.folder.path, has_workers=keep, app=address)
            code = reporter.report(run, target)
            if keep:
                log_dashboard_link(run, target)
                log(f"The stack stays up at {stack.url} until Ctrl-C.")
                log(f"Its console takes a key: `{target.command(_CREATE_KEY)}`", "dim")
                wait_for_signal(stack, ray_ended)
            else:
                _log_store_variables(settings)
    except KeyboardInterrupt:
        log("Stopped.")
    return code


def _follow_interactively(
    run: Run, client: Client, stack: Stack, ray_ended: Future[None], *, keep: bool
) -> None:
    """Follows a run, prompts for its decisions, and cancels it on Ctrl-C."""
    with Follower(stack.url, run) as follower:
        try:
            log(f"Run {run.id}, trace {run.trace_id}")
            hint = "" if keep else ". --keep leaves it up after the run"
            log_dashboard(stack, f"the trace ID{hint}")
            follower.follow(should_stop=ray_ended.done)
            while is_interactive() and not ray_ended.done() and run.wait(0).waiting_on:
                with follower.suspended():
                    if not ask_questions(run, client):
                        break
                follower.follow(should_stop=ray_ended.done)
        except KeyboardInterrupt:
            log("Cancelling the run. Ctrl-C again stops at once.", "yellow")
            run.cancel()
            deadline = time.monotonic() + _CANCEL_TIMEOUT
            follower.follow(should_stop=lambda: time.monotonic() > deadline)
    if ray_ended.done() and run.status in ("queued", "running"):
        raise _ray_ended_error(stack)


def log_dashboard(stack: Stack, filter_by: str) -> None:
    if stack.ray and stack.dashboard:
        log(f"Ray dashboard: {stack.dashboard}", "dim")
        if stack.ray.token_file:
            log(f"  Its token is in {stack.ray.token_file}", "dim")
        log(f"  Filter its task table by {filter_by}.", "dim")


def _log_store_variables(settings: Settings) -> None:
    """Names the variables to set. Suggested commands omit the stores' URLs, which may hold passwords."""
    for name in ("redis", "database", "files"):
        url, variable = getattr(settings, name), f"TRIGA_{name.upper()}"
        if url and url != os.environ.get(variable):
            log(f"For other commands to find this run, set {variable} to the URL given as --{name}.", "dim")


def watch_ray(stack: Stack) -> Future[None]:
    """Returns a future that completes when Ray ends. That of an inline stack never completes."""
    return start_thread(stack.ray.wait) if stack.ray else Future()


def wait_for_signal(stack: Stack, ray_ended: Future[None]) -> None:
    """Blocks until Ctrl-C or SIGTERM. Raises `Unavailable` if Ray ends first."""
    with contextlib.suppress(KeyboardInterrupt):
        while not ray_ended.done():
            time.sleep(0.2)
        raise _ray_ended_error(stack)


def _ray_ended_error(stack: Stack) -> Unavailable:
    return Unavailable(
        "Ray ended by itself. No accepted run is lost: "
        f"`triga serve APP --data {stack.folder.path}` takes up the unfinished ones."
    )
