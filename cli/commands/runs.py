"""`triga runs`, `show`, `watch`, `cancel`, `pause` and `resume`, which read and control existing runs."""

from typing import TYPE_CHECKING, Annotated, Any, Literal, get_args

import typer
from rich.text import Text

from .. import options as o
from ..render.terminal import duration, echo, echo_json, echo_styled, elapsed, log, one_line, stdout_width

if TYPE_CHECKING:
    from ...runtime.schema.runs import RunSummary
    from ..targets import Locator

_STATUS_STYLES = {"succeeded": "green", "failed": "red", "waiting": "yellow", "running": "cyan"}


def runs(
    status: Annotated[str | None, o.option("status", "STATUS", "Only runs with this status.")] = None,
    entry: Annotated[str | None, o.option("entry", "NAME", "Only this entry's.")] = None,
    user: o.UserFilter = None,
    tenant: o.TenantFilter = None,
    session: Annotated[str | None, o.option("session", "ID", "Only this session's.")] = None,
    label: Annotated[str | None, o.option("label", "NAME", "Only those with this label.")] = None,
    text: Annotated[str | None, o.option("text", "TEXT", "Within the title, the ID or the trace ID.")] = None,
    limit: Annotated[int, typer.Option(min=1, metavar="N", help="How many runs to list.")] = 20,
    as_json: o.Json = False,
    url: o.Url = None,
    data: o.Data = None,
) -> None:
    """List the newest runs."""
    from ...errors import RequestError
    from ...runtime.schema.runs import RunStatus

    if status not in (None, *get_args(RunStatus)):
        raise RequestError(f"--status must be one of {', '.join(get_args(RunStatus))}; not {status!r:.80}.")
    filters: dict[str, Any] = {"status": status, "entry": entry, "user": user, "tenant": tenant}
    filters |= {"session": session, "label": label, "text": text}
    with o.locate(url, data).targets() as targets:
        found = {run.id: run for target in targets for run in target.client.runs(**filters, limit=limit)}
    newest = sorted(found.values(), key=lambda run: run.created_at, reverse=True)[:limit]
    if as_json:
        echo_json(newest)
    elif newest:
        echo_styled(_runs_table(newest))
    else:
        which = "such " if entry or user or tenant or session or label or text else ""
        log(f"There are no {which}{status + ' ' if status else ''}runs.")


def _runs_table(runs: "list[RunSummary]") -> list[Text]:
    id_width, entry_width = max(len(run.id) for run in runs), max(5, *(len(run.entry) for run in runs))
    heading = f"{'RUN':{id_width}}  {'STATUS':9}  {'STARTED':12}  {'TOOK':>7}  {'ENTRY':{entry_width}}  GOAL"
    goal_width = max(20, stdout_width() - heading.index("GOAL"))
    return [Text(heading, "bold")] + [
        Text.assemble(
            f"{run.id:{id_width}}  ",
            (f"{run.status:9}", _STATUS_STYLES.get(run.status, "")),
            f"  {run.created_at.astimezone():%b %d %H:%M}",
            f"  {duration(elapsed(run.created_at, run.finished_at)):>7}",
            f"  {run.entry:{entry_width}}  {one_line(run.title, goal_width)}",
        )
        for run in runs
    ]


def show(run_id: o.RunId, as_json: o.Json = False, url: o.Url = None, data: o.Data = None) -> None:
    """Print a run's trace as a waterfall."""
    from ...runtime.schema.run_state import RunState
    from ..follow import read_journal
    from ..render.outcome import log_dashboard_link, log_next_steps
    from ..render.waterfall import waterfall

    with o.locate(url, data).run(run_id) as (run, target):
        events = read_journal(target.client.url, run)
        if as_json:
            echo_json({"run": run.to_dict(), "tasks": [*RunState(events).tasks.values()], "events": events})
        else:
            echo_styled(waterfall(run, events, stdout_width()))
            log_dashboard_link(run, target)
            log_next_steps(run, target)


def watch(
    run_id: o.RunId,
    out: o.OptionalOut = None,
    as_json: o.Json = False,
    url: o.Url = None,
    data: o.Data = None,
) -> None:
    """Follow a run until it ends or waits, and print its answer."""
    from ..follow import follow_run
    from ..render.outcome import Reporter

    reporter = Reporter(out, as_json)
    with o.locate(url, data).run(run_id) as (run, target):
        code = follow_run(run, target, reporter)
    raise typer.Exit(code)


def cancel(run_id: o.RunId, url: o.Url = None, data: o.Data = None) -> None:
    """Stop a run, and everything that it started."""
    _control(o.locate(url, data), run_id, "cancel")


def pause(run_id: o.RunId, url: o.Url = None, data: o.Data = None) -> None:
    """Hold a run at its next step."""
    _control(o.locate(url, data), run_id, "pause")


def resume(
    run_id: o.RunId,
    text: Annotated[str | None, o.option("text", "TEXT", "What the model is to be told.")] = None,
    url: o.Url = None,
    data: o.Data = None,
) -> None:
    """Let a paused run go on."""
    _control(o.locate(url, data), run_id, "resume", text)


def _control(
    locator: "Locator", run_id: str, action: Literal["cancel", "pause", "resume"], *args: Any
) -> None:
    """Calls the `Run` method named `action`, and prints the status that results."""
    from ...runtime.schema.runs import ENDED
    from ..render.outcome import log_next_steps

    with locator.run(run_id) as (run, target):
        had_ended = run.status in ENDED
        getattr(run, action)(*args)
        if had_ended:
            echo(f"{run.id} had ended already, as {run.status}.")
        elif action == "cancel" and run.status not in ENDED:
            echo(f"{run.id} is being cancelled.")
        else:
            echo(f"{run.id} is {run.status}.")
        log_next_steps(run, target)
