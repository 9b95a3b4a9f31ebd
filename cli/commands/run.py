"""`triga run` and `triga serve`, which start a stack for an app."""

import contextlib
import os
from pathlib import Path
from typing import Annotated

import typer

from .. import options as o
from ..render.terminal import echo, log

Executors = Annotated[int | None, o.option("executors", "N", "Executor processes.", env=True)]
Redis = Annotated[
    str | None, o.option("redis", "URL", "Your Redis. Default: one in the data folder.", env=True)
]
Database = Annotated[
    str | None, o.option("database", "URL", "The archive. Default: SQLite in the data folder.", env=True)
]


def run(
    app: o.App,
    goal: Annotated[str, o.argument("GOAL", "What is to be done. A workflow may do without.")] = "",
    entry: o.Entry = None,
    input: o.Input = None,
    files: o.Files = None,
    session: o.Session = None,
    label: o.Label = None,
    untrusted: o.Untrusted = None,
    out: o.Out = Path(),
    model: o.Model = None,
    inline: o.Inline = False,
    keep: o.Keep = False,
    as_json: o.Json = False,
    data: o.Data = None,
    executors: Executors = None,
    redis: Redis = None,
    database: Database = None,
) -> None:
    """Run one goal on a stack of its own.

    Exits with 0 if it succeeded, 1 if it failed or was cancelled, 2 on misuse, 3 if it waits.
    """
    from ...control_plane.first_tasks import check_goal
    from ...runtime.settings import read_settings
    from ..apps import load_app
    from ..goals import read_goal
    from ..local_stack import run_once
    from ..render.outcome import Reporter

    settings = read_settings(data=data, executors=executors, redis=redis, database=database)
    request = read_goal(goal, input, files, entry=entry, session=session, label=label, untrusted=untrusted)
    reporter = Reporter(out, as_json)
    blueprint = load_app(app, model)
    check_goal(blueprint.catalogue().entry(entry), goal)  # before the stack starts
    raise typer.Exit(
        run_once(blueprint, app, settings, lambda client: client.submit(**request), reporter, inline, keep)
    )


def serve(
    app: o.App,
    host: Annotated[
        str, o.option("host", "ADDRESS", "Default: 127.0.0.1. Any other needs auth.", env=True)
    ] = "127.0.0.1",
    port: Annotated[
        int, typer.Option(min=0, max=65535, metavar="N", envvar="TRIGA_PORT", help="0 takes any free port.")
    ] = 8000,
    model: o.Model = None,
    data: o.Data = None,
    executors: Executors = None,
    redis: Redis = None,
    database: Database = None,
    files: Annotated[
        str | None, o.option("files", "URL", "Such as s3://bucket/path. Default: the data folder.", env=True)
    ] = None,
    ray_address: Annotated[
        str | None, o.option("ray-address", "ADDRESS", "A cluster to serve on, such as auto.", env=True)
    ] = None,
    replicas: Annotated[
        int | None, o.option("replicas", "N", "API replicas. Default: 1; at least 2 on a cluster.", env=True)
    ] = None,
    requirements: o.Requirements = None,
    partitions: Annotated[
        int | None,
        o.option("partitions", "N", "Spread runs over a Redis Cluster. Default: as before, or 1.", env=True),
    ] = None,
) -> None:
    """Serve an app over HTTP, until Ctrl-C or SIGTERM."""
    from ...runtime.settings import read_settings
    from ...stack.local import start_stack
    from ..apps import check_models, load_app
    from ..interrupts import Interrupts
    from ..local_stack import log_dashboard, wait_for_signal, watch_ray

    if executors is None:
        # Redis, the API and the pools need about one core per Executor, so more Executors would only contend.
        executors = 2 if ray_address else min(4, max(1, (os.cpu_count() or 1) // 2))
    stores = {"data": data, "redis": redis, "database": database, "files": files, "partitions": partitions}
    settings = read_settings(
        **stores, executors=executors, ray_address=ray_address, replicas=replicas, requirements=requirements
    )
    blueprint = load_app(app, model)
    check_models(blueprint)
    starting = start_stack(blueprint, settings, address=app, is_service=True, listen=(host, port))
    with contextlib.suppress(KeyboardInterrupt), Interrupts().guard(starting) as stack:
        echo(f"Serving {app} at {stack.url}")
        log(f"Console: {stack.url}/console")
        log_dashboard(stack, "a run's trace ID")
        wait_for_signal(stack, watch_ray(stack))
        log("Draining. Ctrl-C stops at once, and the next start takes up the unfinished runs.")
