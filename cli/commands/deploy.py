"""`triga deploy`, and `triga rollout`, which manages a deploy that was staged for an audience."""

import time
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from .. import options as o
from ..render.terminal import count, echo, echo_json, echo_table, log, one_line
from .eval import replay_cases

if TYPE_CHECKING:
    from ...client.admin import Admin
    from ...runtime.schema.rollouts import Measure, Staging
    from ...runtime.schema.status import RolloutView, StatusView

rollout_group = typer.Typer(
    help="Show, widen, promote or roll back a staged release.", invoke_without_command=True
)

Percent = Annotated[float | None, o.option("percent", "N", "This share of sessions.")]
Users = Annotated[list[str] | None, o.option("user", "NAME", "TENANT/NAME, if in one. Repeatable.")]
Scopes = Annotated[list[str] | None, o.option("scope", "NAME", "Its holders, such as a group. Repeatable.")]
Tenants = Annotated[list[str] | None, o.option("tenant", "NAME", "All its users. Repeatable.")]
Candidate = Annotated[str | None, o.option("version", "ID", "Only if this is the candidate.")]

_THRESHOLD_HELP = (
    "When to roll back. Repeatable. Default: failures=5, denials=5, fuses=5, tools=off (points of runs), "
    "cost=50 (percent), min_runs=20."
)
_START_TIMEOUT = 900  # seconds
_VERDICTS = {
    "unwatched": None,
    "too_few": "too few runs",
    "within": "within",
    "unsure": "past, but may be chance",
    "past": "past",
}


def deploy(
    app: o.App,
    model: o.Model = None,
    requirements: o.Requirements = None,
    gate: Annotated[
        Path | None, o.option("gate", "DIR", "Ship nothing unless these golden cases pass.", env=True)
    ] = None,
    percent: Percent = None,
    users: Users = None,
    scopes: Scopes = None,
    tenants: Tenants = None,
    thresholds: Annotated[list[str] | None, o.option("threshold", "NAME=N", _THRESHOLD_HELP)] = None,
    url: o.Url = None,
    data: o.Data = None,
) -> None:
    """Ship an app's folder to a running service, as a new version: for all, or for an audience."""
    from ...control_plane.release import bundle_release
    from ...control_plane.shipping.bundles import databases_in, names_in
    from ...errors import TrigaError
    from ...runtime.schema.status import StatusView
    from ..apps import load_app

    staging = staging_of(audience_of(percent, users, scopes, tenants), thresholds or [])
    locator = o.locate(url, data)
    blueprint = load_app(app, model)
    release, bundle = bundle_release(blueprint, app, requirements)
    if gate and not replay_cases(blueprint, gate):
        raise TrigaError(f"Version {release.version} fails its cases in {gate}, so nothing was shipped.")
    with locator.service() as target:
        files = count(len(names_in(bundle)), "file")
        log(f"Shipping {files}, {len(bundle) / 1000:,.0f} kB, as {release.version}.")
        for name in databases_in(bundle):
            log(f"{name} is shipped as a read-only copy, so a tool that writes to it will fail.", "yellow")
        fields = {
            "release": release.model_dump_json(),
            "staging": staging.model_dump_json() if staging else "",
        }
        parts = {"data": fields, "files": {"bundle": ("bundle.zip", bundle)}}
        client = target.client
        client._call(client._client._connection.fetch(StatusView, "POST", "deployments", **parts))
        status = _wait_until_started(client.admin, release.version)
    if staging:
        echo(f"Version {release.version} takes the new goals of {staging.audience}.")
        log("`triga rollout` compares it with the current version.")
        return
    echo(f"Version {release.version} takes new goals.")
    if draining := sum(each.runs for each in status.versions if each.state == "draining"):
        log(f"Earlier versions have {count(draining, 'run')} left, which they finish themselves.")


def _wait_until_started(admin: "Admin", version: str) -> "StatusView":
    from ...errors import Unavailable

    began, has_warned = time.monotonic(), False
    while time.monotonic() - began < _START_TIMEOUT:
        status = admin.status()
        state = next((each.state for each in status.versions if each.version == version), None)
        if state in ("current", "candidate"):
            return status
        if state != "starting":
            why = status.deploy_error or _why_replaced(admin.rollout(), version)
            raise Unavailable(f"Version {version} was not deployed, and the service goes on as it was. {why}")
        if time.monotonic() - began > 30 and not has_warned:
            has_warned = True
            log("Its workers are still installing, or waiting for room on the cluster. See `triga status`.")
        time.sleep(0.3)
    raise Unavailable(f"Version {version} has not started yet. It takes over if it does. See `triga doctor`.")


def _why_replaced(rollout: "RolloutView | None", version: str) -> str:
    if rollout and (rollout.version, rollout.state) == (version, "rolled_back"):
        return f"It was rolled back. {rollout.reason}"
    return "A later deploy has taken its place."


def audience_of(
    percent: float | None, users: list[str] | None, scopes: list[str] | None, tenants: list[str] | None
) -> dict[str, Any]:
    """Returns the audience options that were given, by the names of `Audience`'s fields."""
    from ...errors import RequestError

    if percent is not None and not 0 <= percent <= 100:
        raise RequestError(f"--percent is from 0 to 100, not {percent:g}.")
    given = {"percent": percent, "users": users, "scopes": scopes, "tenants": tenants}
    return {name: value for name, value in given.items() if value not in (None, [])}


def staging_of(audience: dict[str, Any], thresholds: list[str]) -> "Staging | None":
    """Parses the options of a staged deploy. Returns None for a deploy to everyone."""
    from pydantic import ValidationError

    from ...errors import RequestError, explain
    from ...runtime.schema.rollouts import Staging, Thresholds

    if not audience:
        if thresholds:
            raise RequestError("--threshold needs an audience: --percent, --user, --scope or --tenant.")
        return None
    parsed = {}
    for text in thresholds:
        name, _, value = (
            part.strip() for part in text.lower().replace("min-runs", "min_runs").partition("=")
        )
        if name not in Thresholds.model_fields or not value:
            names = ", ".join(Thresholds.model_fields)
            raise RequestError(
                f"--threshold takes NAME=N or NAME=off, not {text!r:.40}. The names are: {names}."
            )
        parsed[name] = None if value == "off" else value.removesuffix("%")
    try:
        return Staging.model_validate({"audience": audience, "thresholds": parsed})
    except ValidationError as error:
        raise RequestError(explain(error)) from None


@rollout_group.callback()
def show(context: typer.Context, as_json: o.Json = False, url: o.Url = None, data: o.Data = None) -> None:
    if o.has_no_subcommand(context):
        with o.locate(url, data).service() as target:
            _echo_rollout(target.client.admin.rollout(), as_json)


@rollout_group.command()
def widen(
    percent: Percent = None,
    users: Users = None,
    scopes: Scopes = None,
    tenants: Tenants = None,
    version: Candidate = None,
    as_json: o.Json = False,
    url: o.Url = None,
    data: o.Data = None,
) -> None:
    """Add to the candidate's audience."""
    audience = audience_of(percent, users, scopes, tenants)
    with o.locate(url, data).service() as target:
        _echo_rollout(target.client.admin.widen_rollout(**audience, version=version), as_json)


@rollout_group.command()
def promote(
    version: Candidate = None, as_json: o.Json = False, url: o.Url = None, data: o.Data = None
) -> None:
    """Make the candidate the current version."""
    with o.locate(url, data).service() as target:
        _echo_rollout(target.client.admin.promote_rollout(version=version), as_json)


@rollout_group.command()
def rollback(
    reason: Annotated[str | None, o.option("reason", "TEXT", "For the audit.")] = None,
    version: Candidate = None,
    as_json: o.Json = False,
    url: o.Url = None,
    data: o.Data = None,
) -> None:
    """Give the candidate no more goals. It finishes those that it has."""
    with o.locate(url, data).service() as target:
        _echo_rollout(target.client.admin.roll_back(reason, version=version), as_json)


def _echo_rollout(rollout: "RolloutView | None", as_json: bool) -> None:
    if as_json:
        return echo_json(rollout)
    if not rollout:
        return echo("There has been no rollout. Start one with `triga deploy APP --percent N`.")
    if rollout.ended_at is None:
        state = f"takes the new goals of {rollout.audience}; {rollout.baseline} takes the rest."
    else:
        ended_at = f"{rollout.ended_at.astimezone():%Y-%m-%d %H:%M:%S}"
        state = f"was {rollout.state.replace('_', ' ')} at {ended_at}. {rollout.reason or ''}"
    echo(one_line(f"Version {rollout.version} {state}", 2000) + "\n\n")
    old, new = dict(rollout.baseline_runs), dict(rollout.candidate_runs)
    counts = [[name, f"{old[name]:,}", f"{new[name]:,}", None, None] for name in old]
    heading = ["measure", "baseline", "candidate", "threshold", "verdict"]
    return echo_table(heading, counts + [_measure_row(measure) for measure in rollout.measures])


def _measure_row(measure: "Measure") -> list[str | None]:
    figure, margin = ("${:.4f}", "+{:g}%") if measure.name == "cost" else ("{:.1f}%", "+{:g} points")
    if measure.name.startswith("tool:"):
        margin = "±{:g} points"
    cells = [(figure, measure.baseline), (figure, measure.candidate), (margin, measure.threshold)]
    shown = [None if value is None else template.format(value) for template, value in cells]
    return [measure.name, *shown, _VERDICTS[measure.verdict]]
