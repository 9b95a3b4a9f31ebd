"""The signatures of the commands that write, check, run or serve an app."""

from pathlib import Path
from typing import Annotated

import typer

from . import options as o

commands = typer.Typer()


@commands.command()
def demo(
    file: o.SalesFile = None,
    out: o.Out = Path(),
    model: o.Model = None,
    inline: o.Inline = False,
    keep: o.Keep = False,
    as_json: o.Json = False,
    data: o.Data = None,
) -> None:
    """Turn a sales CSV into a Word report. It needs no API key."""
    from .demo import run_demo
    from .outcome import Delivery

    delivery = Delivery(out, as_json)
    raise typer.Exit(run_demo(file, model, data, delivery, inline=inline, keep=keep))


@commands.command()
def init(folder: Annotated[Path, typer.Argument(metavar="[FOLDER]", show_default=False)] = Path()) -> None:
    """Write a small app, and a test of it that needs no API key."""
    from .init import write_starter

    write_starter(folder)


@commands.command()
def run(
    app: o.App,
    goal: o.Goal,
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
    executors: o.Executors = None,
    redis: o.Redis = None,
    database: o.Database = None,
) -> None:
    """Run one goal on a stack of its own.

    Exits with 0 if it succeeded, 1 if it failed or was cancelled, 2 on misuse, 3 if it waits for a person.
    """
    from ..runtime.settings import read_settings
    from .apps import load_app
    from .goals import read_goal
    from .local import run_goal
    from .outcome import Delivery

    settings = read_settings(data=data, executors=executors, redis=redis, database=database)
    wanted = read_goal(
        goal, entry=entry, input=input, files=files, session=session, label=label, untrusted=untrusted
    )
    delivery = Delivery(out, as_json)
    raise typer.Exit(
        run_goal(load_app(app, model), app, settings, wanted, delivery, inline=inline, keep=keep)
    )


@commands.command()
def serve(
    app: o.App,
    host: o.Host = "127.0.0.1",
    port: o.Port = 8000,
    model: o.Model = None,
    data: o.Data = None,
    executors: o.Executors = None,
    redis: o.Redis = None,
    database: o.Database = None,
    files: o.FileStore = None,
    ray_address: o.RayAddress = None,
    replicas: o.Replicas = None,
    requirements: o.Requirements = None,
) -> None:
    """Serve an app over HTTP, until Ctrl-C or SIGTERM."""
    from ..runtime.settings import read_settings
    from .apps import load_app
    from .local import serve_app, usual_executors

    settings = read_settings(
        data=data,
        executors=usual_executors(on_cluster=bool(ray_address)) if executors is None else executors,
        redis=redis,
        database=database,
        files=files,
        ray_address=ray_address,
        replicas=replicas,
        requirements=requirements,
    )
    serve_app(load_app(app, model), app, settings, host, port)


@commands.command()
def check(app: o.App, model: o.Model = None, as_json: o.Json = False) -> None:
    """Validate an app, and print its tools as the model sees them."""
    from .apps import load_app
    from .check import check_app

    check_app(load_app(app, model), as_json=as_json)
