"""The signatures of the commands of operators."""

from datetime import datetime
from pathlib import Path
from typing import Annotated, Any

import typer

from . import options as o

commands = typer.Typer()
keys = typer.Typer(help="List, create and revoke API keys.", invoke_without_command=True)
audit = typer.Typer(help="Search, export and verify the audit.", invoke_without_command=True)
rollout = typer.Typer(help="Show, widen, promote or roll back a staged release.", invoke_without_command=True)
commands.add_typer(keys, name="keys")
commands.add_typer(audit, name="audit")
commands.add_typer(rollout, name="rollout")


def _filter(help: str, *names: str, metavar: str = "NAME") -> Any:
    return typer.Option(*names, help=help, metavar=metavar, show_default=False)


def _stands_alone(context: typer.Context) -> bool:
    """A subcommand does not get its group's options, and without `--url` would act on another service."""
    if (subcommand := context.invoked_subcommand) is None:
        return True
    for option in context.command.params:
        if (source := context.get_parameter_source(option.name or "")) and source.name == "COMMANDLINE":
            from ..errors import RequestError

            raise RequestError(f"Put {option.opts[0]} after `{subcommand}`, if that takes it.")
    return False


_TIMES = ["%Y-%m-%d", "%Y-%m-%dT%H:%M", "%Y-%m-%d %H:%M", "%Y-%m-%dT%H:%M:%S", "%Y-%m-%dT%H:%M:%S%z"]


@keys.callback()
def list_keys(
    context: typer.Context, as_json: o.Json = False, url: o.Url = None, data: o.Data = None
) -> None:
    if _stands_alone(context):
        from . import oversight

        oversight.list_keys(oversight.Search(url, data), as_json=as_json)


@keys.command()
def create(
    user: Annotated[str, typer.Argument(metavar="USER")],
    tenant: Annotated[
        str | None, _filter("Default: an operator's own, or else `default`.", metavar="NAME")
    ] = None,
    scope: Annotated[list[str] | None, _filter("Repeatable, or with commas between.")] = None,
    days: Annotated[float | None, _filter("How long it is valid.", metavar="N")] = None,
    as_json: o.Json = False,
    url: o.Url = None,
    data: o.Data = None,
) -> None:
    """Print a new key. It cannot be shown again."""
    from . import oversight

    scopes = " ".join(scope or ()).replace(",", " ").split()
    oversight.create_key(oversight.Search(url, data), user, tenant, scopes, days, as_json=as_json)


@keys.command()
def revoke(id: Annotated[str, typer.Argument(metavar="ID")], url: o.Url = None, data: o.Data = None) -> None:
    """End a key, and stop the tool calls of its runs."""
    from . import oversight

    oversight.revoke_key(oversight.Search(url, data), id)


@audit.callback()
def search(
    context: typer.Context,
    user: o.OfUser = None,
    tenant: o.OfTenant = None,
    agent: Annotated[str | None, _filter("Only this agent's.")] = None,
    action: Annotated[str | None, _filter("A tool, or such as key.create.")] = None,
    kind: Annotated[str | None, _filter("call, denial, decision or action.", metavar="KIND")] = None,
    outcome: Annotated[str | None, _filter("Such as succeeded or approve.")] = None,
    run: Annotated[str | None, _filter("Only this run's.", metavar="RUN")] = None,
    text: Annotated[str | None, _filter("Within the arguments or the reason.", metavar="TEXT")] = None,
    since: Annotated[
        datetime | None, typer.Option(formats=_TIMES, metavar="TIME", help="Local time.")
    ] = None,
    until: Annotated[
        datetime | None, typer.Option(formats=_TIMES, metavar="TIME", help="Not included.")
    ] = None,
    limit: Annotated[int, typer.Option(min=1, metavar="N", help="How many rows to list.")] = 50,
    export: Annotated[
        Path | None, _filter("Write every row to a .jsonl or .csv file.", metavar="FILE")
    ] = None,
    as_json: o.Json = False,
    url: o.Url = None,
    data: o.Data = None,
) -> None:
    if not _stands_alone(context):
        return
    from . import oversight

    filters: dict[str, Any] = {"user": user, "tenant": tenant, "agent": agent, "action": action, "kind": kind}
    filters |= {"outcome": outcome, "run_id": run, "text": text}
    filters |= {"since": since and since.astimezone(), "until": until and until.astimezone()}
    if export:
        oversight.export_audit(oversight.Search(url, data), filters, export)
    else:
        oversight.list_audit(oversight.Search(url, data), filters, limit, as_json=as_json)


@audit.command()
def verify(as_json: o.Json = False, url: o.Url = None, data: o.Data = None) -> None:
    """Check the whole chain. Exits with 1 if a row was changed or removed."""
    from . import oversight

    raise typer.Exit(0 if oversight.verify_audit(oversight.Search(url, data), as_json=as_json) else 1)


@commands.command()
def usage(
    by: Annotated[str, typer.Option(metavar="LIST", help="Of day, tenant, label, agent, model.")] = "tenant",
    tenant: o.OfTenant = None,
    since: Annotated[datetime | None, typer.Option(formats=_TIMES[:1], metavar="DAY", help="In UTC.")] = None,
    until: Annotated[
        datetime | None, typer.Option(formats=_TIMES[:1], metavar="DAY", help="Included.")
    ] = None,
    as_json: o.Json = False,
    url: o.Url = None,
    data: o.Data = None,
) -> None:
    """Add up tokens and cost."""
    from . import oversight

    groups = by.lower().replace(",", " ").split()
    within = {"tenant": tenant, "since": since and since.date(), "until": until and until.date()}
    oversight.show_usage(oversight.Search(url, data), groups, within, as_json=as_json)


@commands.command()
def rates(
    name: Annotated[str | None, typer.Argument(metavar="[NAME]", help="Such as tool:refund.")] = None,
    rate: Annotated[str | None, typer.Argument(metavar="[RATE]", help="Such as 10/s, or reset.")] = None,
    as_json: o.Json = False,
    url: o.Url = None,
    data: o.Data = None,
) -> None:
    """List the rates of a running service, or change one."""
    from . import oversight

    oversight.show_rates(oversight.Search(url, data), name, rate, as_json=as_json)


@commands.command()
def alerts(
    limit: Annotated[int, typer.Option(min=1, max=1000, metavar="N")] = 20,
    as_json: o.Json = False,
    url: o.Url = None,
    data: o.Data = None,
) -> None:
    """List the newest alerts."""
    from . import oversight

    oversight.list_alerts(oversight.Search(url, data), limit, as_json=as_json)


@commands.command()
def schedules(as_json: o.Json = False, url: o.Url = None, data: o.Data = None) -> None:
    """List a service's schedules, with each one's next time and last run."""
    from . import oversight

    oversight.list_schedules(oversight.Search(url, data), as_json=as_json)


@commands.command()
def status(as_json: o.Json = False, url: o.Url = None, data: o.Data = None) -> None:
    """Show a service's nodes, versions, workers, queues and breakers."""
    from . import fleet

    fleet.show_status(fleet.Search(url, data), as_json=as_json)


@commands.command()
def scale(
    name: Annotated[
        str, typer.Argument(metavar="POOL", help="executors, planners, inspectors or a tool pool.")
    ],
    size: Annotated[str, typer.Argument(metavar="N", help="A number, a range such as 2-8, or reset.")],
    as_json: o.Json = False,
    url: o.Url = None,
    data: o.Data = None,
) -> None:
    """Set a pool's number of workers, or a range to autoscale in."""
    from . import fleet

    fleet.scale(fleet.Search(url, data), name, size, as_json=as_json)


@commands.command()
def deploy(
    app: o.App,
    model: o.Model = None,
    requirements: o.Requirements = None,
    gate: o.Gate = None,
    percent: o.Percent = None,
    user: o.Users = None,
    scope: o.Scopes = None,
    tenant: o.Tenants = None,
    threshold: o.Thresholds = None,
    url: o.Url = None,
    data: o.Data = None,
) -> None:
    """Ship an app's folder to a running service, as a new version: for all, or for an audience."""
    from . import fleet, rollouts

    staging = rollouts.staging_of(rollouts.audience_of(percent, user, scope, tenant), threshold or [])
    fleet.deploy(fleet.Search(url, data), app, model, requirements, cases=gate, staging=staging)


@rollout.callback()
def show_rollout(
    context: typer.Context, as_json: o.Json = False, url: o.Url = None, data: o.Data = None
) -> None:
    if _stands_alone(context):
        from . import rollouts

        rollouts.show(rollouts.Search(url, data), lambda admin: admin.rollout(), as_json=as_json)


@rollout.command()
def widen(
    percent: o.Percent = None,
    user: o.Users = None,
    scope: o.Scopes = None,
    tenant: o.Tenants = None,
    version: o.Candidate = None,
    as_json: o.Json = False,
    url: o.Url = None,
    data: o.Data = None,
) -> None:
    """Add to the candidate's audience."""
    from . import rollouts

    more = rollouts.audience_of(percent, user, scope, tenant)
    search = rollouts.Search(url, data)
    rollouts.show(search, lambda admin: admin.widen_rollout(**more, version=version), as_json=as_json)


@rollout.command()
def promote(
    version: o.Candidate = None, as_json: o.Json = False, url: o.Url = None, data: o.Data = None
) -> None:
    """Make the candidate the current version."""
    from . import rollouts

    search = rollouts.Search(url, data)
    rollouts.show(search, lambda admin: admin.promote_rollout(version=version), as_json=as_json)


@rollout.command()
def rollback(
    reason: o.Reason = None,
    version: o.Candidate = None,
    as_json: o.Json = False,
    url: o.Url = None,
    data: o.Data = None,
) -> None:
    """Give the candidate no more goals. It finishes those that it has."""
    from . import rollouts

    search = rollouts.Search(url, data)
    rollouts.show(search, lambda admin: admin.roll_back(reason, version=version), as_json=as_json)


@commands.command()
def doctor(
    app: Annotated[str | None, typer.Argument(metavar="[APP]", help="Also check it, and its models.")] = None,
    model: o.Model = None,
    as_json: o.Json = False,
    url: o.Url = None,
    data: o.Data = None,
) -> None:
    """Say what is wrong with this set-up, and how to mend it. Exits with 1 on a fault."""
    from .doctor import doctor

    raise typer.Exit(0 if doctor(app, model, url, data, as_json=as_json) else 1)
