"""What `triga scale`, `deploy` and `status` do."""

import re
import time
from pathlib import Path

from ..client.sync_client import Client
from ..errors import RequestError, TrigaError, Unavailable
from ..runtime.schema.rollouts import Staging
from ..runtime.schema.status import PoolView, StatusView
from .places import Search
from .terminal import answer, answer_json, answer_table, count, duration, say

_DEPLOY_PATIENCE = 900


def scale(search: Search, name: str, size: str, *, as_json: bool) -> None:
    if not (found := re.fullmatch(r"([0-9]{1,6})(?:(?:-|\.\.)([0-9]{1,6}))?|reset", size.strip().lower())):
        raise RequestError(
            f"Give a number, a range to autoscale in such as 2-8, or `reset`; not {size!r:.40}."
        )
    least, most = (int(number) if number else None for number in found.groups())
    with search.service() as place:
        pool = place.client.admin.scale(name, least, max_workers=most)
    if as_json:
        answer_json(pool.model_dump(mode="json"))
    else:
        answer(f"{pool.name}: {count(pool.workers, 'worker')} now, and {_bounds(pool)} from here on.")


def deploy(
    search: Search,
    address: str,
    model: str | None,
    requirements: Path | None,
    *,
    cases: Path | None,
    staging: Staging | None,
) -> None:
    from ..control_plane.release import bundled
    from ..control_plane.shipping.bundles import databases_in, names_in
    from .apps import load_app

    blueprint = load_app(address, model)
    release, bundle = bundled(blueprint, address, requirements)
    if cases:
        from .evals import run_replay

        if not run_replay(blueprint, cases):
            raise TrigaError(f"Version {release.version} fails its cases in {cases}, so nothing was shipped.")
    with search.service() as place:
        files = count(len(names_in(bundle)), "file")
        say(f"Shipping {files}, {len(bundle) / 1000:,.0f} kB, as {release.version}.")
        for name in databases_in(bundle):
            say(f"{name} is shipped as a read-only copy, so a tool that writes to it will fail.", "yellow")
        fields = {
            "release": release.model_dump_json(),
            "staging": staging.model_dump_json() if staging else "",
        }
        parts = {"data": fields, "files": {"bundle": ("bundle.zip", bundle)}}
        client = place.client
        client._call(client._client._connection.fetch(StatusView, "POST", "deployments", **parts))
        status = _await_start(client, release.version)
    if staging:
        answer(f"Version {release.version} takes the new goals of {staging.audience}.")
        say("`triga rollout` compares it with the current version.")
        return
    older = sum(each.runs for each in status.versions if each.state == "draining")
    answer(f"Version {release.version} takes new goals.")
    if older:
        say(f"Earlier versions have {count(older, 'run')} left, which they finish themselves.")


def _await_start(client: Client, version: str) -> StatusView:
    began, has_warned = time.monotonic(), False
    while (waited := time.monotonic() - began) < _DEPLOY_PATIENCE:
        status = client.admin.status()
        state = next((each.state for each in status.versions if each.version == version), None)
        if state in ("current", "candidate"):
            return status
        if state != "starting":
            why = status.deploy_error or _why_replaced(client, version)
            raise Unavailable(f"Version {version} was not deployed, and the service goes on as it was. {why}")
        if waited > 30 and not has_warned:
            has_warned = True
            say("Its workers are still installing, or waiting for room on the cluster. See `triga status`.")
        time.sleep(0.3)
    raise Unavailable(f"Version {version} has not started yet. It takes over if it does. See `triga doctor`.")


def _why_replaced(client: Client, version: str) -> str:
    rollout = client.admin.rollout()
    if rollout and (rollout.version, rollout.state) == (version, "rolled_back"):
        return f"It was rolled back. {rollout.reason}"
    return "A later deploy has taken its place."


def show_status(search: Search, *, as_json: bool) -> None:
    with search.service() as place:
        status = place.client.admin.status()
    if as_json:
        return answer_json(status.model_dump(mode="json"))
    tables = [
        (
            ["node", "address", "workers", "resources"],
            [[n.id[:8], n.address, n.workers, _resources(n.resources)] for n in status.nodes],
        ),
        (
            ["version", "state", "runs", "workers", "pending", "error"],
            [[v.version, v.state, v.runs, v.workers, v.pending, v.error] for v in status.versions],
        ),
        (
            ["pool", "workers", "target", "pending", "running", "queued", "waited", "error"],
            [
                [
                    p.name,
                    p.workers,
                    _bounds(p),
                    p.pending,
                    p.running,
                    p.queued,
                    p.waited and duration(p.waited),
                    p.error,
                ]
                for p in status.pools
            ],
        ),
        (["open breaker", "tenant"], [[each["address"], each["tenant"]] for each in status.open_breakers]),
    ]
    for heading, rows in tables:
        if rows:
            answer_table(heading, rows)
            answer("")
    return None if status.open_breakers else answer("No breaker is open.")


def _bounds(pool: PoolView) -> str:
    return str(pool.min_workers) + (f"-{pool.max_workers}" if pool.max_workers > pool.min_workers else "")


def _resources(amounts: dict[str, float]) -> str:
    return ", ".join(f"{n:g} {name}" for name, n in sorted(amounts.items()) if "memory" not in name)
