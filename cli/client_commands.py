"""The signatures of the commands that submit, read and steer runs."""

from typing import Annotated, Any

import typer

from . import options as o

commands = typer.Typer()


@commands.command()
def submit(
    goal: Annotated[
        str | None, typer.Argument(metavar="GOAL", help="With --batch, it may name {columns}.")
    ] = None,
    entry: o.Entry = None,
    input: o.Input = None,
    files: o.Files = None,
    session: o.Session = None,
    label: o.Label = None,
    untrusted: o.Untrusted = None,
    plan: o.Plan = None,
    key: o.Key = None,
    webhook: o.Webhook = None,
    batch: o.Batch = None,
    results: o.Results = None,
    parallel: o.Parallel = 50,
    wait: o.Wait = False,
    out: o.MaybeOut = None,
    as_json: o.Json = False,
    url: o.Url = None,
    data: o.Data = None,
) -> None:
    """Give a goal to the service, and print the run's ID."""
    from ..errors import RequestError
    from . import remote
    from .goals import read_goal
    from .outcome import Delivery

    shared: dict[str, Any] = {"entry": entry, "label": label, "untrusted": untrusted, "webhook": webhook}
    if batch:
        from .batch import submit_batch

        if input or files or session or key:
            raise RequestError("--batch takes none of --input, --file, --session and --idempotency-key.")
        shared["plan"] = read_goal("Each row's", plan=plan, **shared).plan
        raise typer.Exit(submit_batch(remote.Search(url, data), batch, goal, results, parallel, shared))
    if goal is None:
        raise RequestError("Give a goal, or a file of them with --batch.")
    wanted = read_goal(goal, input=input, files=files, plan=plan, key=key, session=session, **shared)
    delivery = Delivery(out, as_json)
    raise typer.Exit(remote.submit(remote.Search(url, data), wanted, delivery, wait=wait))


@commands.command()
def runs(
    status: o.Status = None,
    entry: o.OfEntry = None,
    user: o.OfUser = None,
    tenant: o.OfTenant = None,
    session: o.OfSession = None,
    label: o.OfLabel = None,
    text: o.WithText = None,
    limit: o.Limit = 20,
    as_json: o.Json = False,
    url: o.Url = None,
    data: o.Data = None,
) -> None:
    """List the newest runs."""
    from . import remote

    filters = {"status": status, "entry": entry, "user": user, "tenant": tenant}
    filters |= {"session": session, "label": label, "text": text}
    remote.list_runs(remote.Search(url, data), filters, limit, as_json=as_json)


@commands.command()
def show(run: o.RunId, as_json: o.Json = False, url: o.Url = None, data: o.Data = None) -> None:
    """Print a run's trace as a waterfall."""
    from . import remote

    remote.show(remote.Search(url, data), run, as_json=as_json)


@commands.command()
def watch(
    run: o.RunId, out: o.MaybeOut = None, as_json: o.Json = False, url: o.Url = None, data: o.Data = None
) -> None:
    """Follow a run until it ends or waits, and print its answer."""
    from . import remote
    from .outcome import Delivery

    raise typer.Exit(remote.watch(remote.Search(url, data), run, Delivery(out, as_json)))


@commands.command()
def fork(
    run: o.RunId,
    at: o.At = None,
    model: o.Model = None,
    version: o.Version = None,
    result: o.Result = None,
    app: o.ForkApp = None,
    inline: o.Inline = False,
    out: o.MaybeOut = None,
    as_json: o.Json = False,
    url: o.Url = None,
    data: o.Data = None,
) -> None:
    """Start a new run from a step of another, or list its steps. What was done by then is not done again."""
    from ..errors import RequestError
    from . import fork
    from .goals import json_or_text
    from .outcome import Delivery

    search, delivery = fork.Search(url, data), Delivery(out, as_json)
    if at is None:
        if version or result is not None:
            raise RequestError(f"Say where to fork, with --at EVENT. `triga fork {run}` lists the steps.")
        return fork.list_steps(search, run)
    changes = {"model": model, "version": version} | (
        {} if result is None else {"result": json_or_text(result)}
    )
    if app:
        raise typer.Exit(fork.fork_here(app, data, run, at, changes, delivery, inline=inline))
    raise typer.Exit(fork.fork_on_service(search, run, at, changes, delivery))


@commands.command()
def cancel(run: o.RunId, url: o.Url = None, data: o.Data = None) -> None:
    """Stop a run, and everything that it started."""
    from . import remote

    remote.steer(remote.Search(url, data), run, remote.Run.cancel)


@commands.command()
def pause(run: o.RunId, url: o.Url = None, data: o.Data = None) -> None:
    """Hold a run at its next step."""
    from . import remote

    remote.steer(remote.Search(url, data), run, remote.Run.pause)


@commands.command()
def resume(run: o.RunId, text: o.Message = None, url: o.Url = None, data: o.Data = None) -> None:
    """Let a paused run go on."""
    from . import remote

    remote.steer(remote.Search(url, data), run, lambda paused: paused.resume(text))


@commands.command()
def decide(
    decision: o.DecisionId = None,
    answer: o.Answer = None,
    value: o.Value = None,
    as_json: o.Json = False,
    url: o.Url = None,
    data: o.Data = None,
) -> None:
    """List what waits for a person, or answer it."""
    from . import remote

    if decision is None:
        remote.list_decisions(remote.Search(url, data), as_json=as_json)
    else:
        remote.decide(remote.Search(url, data), decision, answer, value, as_json=as_json)


@commands.command()
def session(
    id: o.SessionId,
    delete: o.DeleteSession = False,
    as_json: o.Json = False,
    url: o.Url = None,
    data: o.Data = None,
) -> None:
    """Print a session's transcript, or delete the session."""
    from . import kept

    (kept.delete_session if delete else kept.show_session)(kept.Search(url, data), id, as_json=as_json)


@commands.command()
def delete(
    id: Annotated[str, typer.Argument(metavar="ID", help="A run's or a file's.")],
    as_json: o.Json = False,
    url: o.Url = None,
    data: o.Data = None,
) -> None:
    """Delete a run with its forks, or a file."""
    from . import kept

    kept.delete_run_or_file(kept.Search(url, data), id, as_json=as_json)


@commands.command()
def memories(
    delete: o.DeleteMemory = None,
    delete_all: o.DeleteAll = False,
    as_json: o.Json = False,
    url: o.Url = None,
    data: o.Data = None,
) -> None:
    """List the facts in long-term memory, or delete them."""
    from ..errors import RequestError
    from . import kept

    if delete is not None and delete_all:
        raise RequestError("Give --delete ID or --delete-all, not both.")
    if delete is not None or delete_all:
        kept.delete_memories(kept.Search(url, data), delete, as_json=as_json)
    else:
        kept.list_memories(kept.Search(url, data), as_json=as_json)
