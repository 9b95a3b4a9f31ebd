"""`triga submit`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from .. import options as o
from ..render.terminal import echo, echo_json, log


def submit(
    goal: Annotated[str | None, o.argument("GOAL", "With --batch, it may name {columns}.")] = None,
    entry: o.Entry = None,
    input: o.Input = None,
    files: o.Files = None,
    session: o.Session = None,
    label: o.Label = None,
    untrusted: o.Untrusted = None,
    plan: Annotated[
        Path | None, o.option("plan", "FILE", "Tasks as JSON, in place of the Planner's.")
    ] = None,
    key: Annotated[str | None, o.option("idempotency-key", "KEY", "A repeat gives the same run.")] = None,
    webhook: Annotated[
        str | None, o.option("webhook", "URL", "It is told when the run ends or waits.")
    ] = None,
    batch: Annotated[
        Path | None, o.option("batch", "FILE", "A goal for each row of CSV or JSON Lines.")
    ] = None,
    results: Annotated[
        Path | None, o.option("results", "FILE", "For --batch: a .jsonl or .csv file.")
    ] = None,
    parallel: Annotated[
        int, typer.Option(min=1, max=2000, metavar="N", help="For --batch: runs at once.")
    ] = 50,
    wait: Annotated[bool, o.option("wait", None, "Follow the run, and print its answer.", env=True)] = False,
    out: o.OptionalOut = None,
    as_json: o.Json = False,
    url: o.Url = None,
    data: o.Data = None,
) -> None:
    """Give a goal to the service, and print the run's ID."""
    from ...errors import RequestError
    from ..follow import follow_run
    from ..goals import read_goal
    from ..render.outcome import Reporter

    shared: dict[str, Any] = {"entry": entry, "label": label, "untrusted": untrusted, "webhook": webhook}
    if batch:
        from ..batch import submit_batch

        if input or files or session or key:
            raise RequestError("--batch takes none of --input, --file, --session and --idempotency-key.")
        # The placeholder goal lets the options of all rows be validated once, up front.
        shared["plan"] = read_goal("Each row's", plan=plan, **shared)["plan"]
        raise typer.Exit(submit_batch(o.locate(url, data), batch, goal, results, parallel, shared))
    if goal is None and not (entry or input):
        raise RequestError(
            "Give a goal, or a file of them with --batch. For a workflow, give --entry or --input."
        )
    request = read_goal(goal or "", input, files, plan, idempotency_key=key, session=session, **shared)
    reporter = Reporter(out, as_json)
    with o.locate(url, data).service() as target:
        run = target.client.submit(**request)
        if wait:
            raise typer.Exit(follow_run(run, target, reporter))
        if as_json:
            echo_json(run.to_dict())
        else:
            echo(run.id)
        log(f"Trace {run.trace_id}. To follow it: {target.command(f'watch {run.id}')}", "dim")
