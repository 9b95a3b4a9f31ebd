"""`triga doctor`: what is wrong with this set-up, and how to mend it. It changes nothing."""

import asyncio
import os
import shutil
from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Literal

from ..control_plane.versions.blueprint import Blueprint
from ..errors import Forbidden, TrigaError, Unavailable
from ..runtime.schema.status import StatusView
from ..runtime.settings import Settings, read_settings
from ..runtime.store.checkup import check_database, durability_at
from ..stack.local_redis import server_at_hand
from ..tools import blobs
from .apps import load_app
from .places import Search
from .terminal import answer, answer_json, duration, one_line

_LATE = 30  # seconds
_LITTLE_DISK = 2**30


@dataclass(frozen=True)
class Finding:
    level: Literal["ok", "warning", "fault"]
    subject: str
    text: str


def doctor(app: str | None, model: str | None, url: str | None, data: Path | None, *, as_json: bool) -> bool:
    """Returns whether there is no fault."""
    findings = list(_guarded("settings", lambda: _examine(app, model, url, data)))
    if as_json:
        answer_json(list(map(asdict, findings)))
    else:
        answer("\n".join(f"{each.level:8}{each.subject:14}{one_line(each.text, 1000)}" for each in findings))
    return all(each.level != "fault" for each in findings)


def _guarded(subject: str, look: Callable[[], Iterator[Finding]]) -> Iterator[Finding]:
    try:
        yield from look()
    except TrigaError as error:
        yield Finding("fault", subject, error.message)


def _examine(app: str | None, model: str | None, url: str | None, data: Path | None) -> Iterator[Finding]:
    settings = read_settings(data=data)
    for subject, look in {"data": _data, "redis": _redis, "database": _database, "files": _files}.items():
        yield from _guarded(subject, lambda look=look: look(settings))
    if settings.ray_address:
        yield from _guarded("cluster", lambda: _cluster(settings))
    if app:
        yield from _guarded("app", lambda: _app(load_app(app, model)))
    yield from _guarded("service", lambda: _service(Search(url, data), is_named=url is not None))


def _data(settings: Settings) -> Iterator[Finding]:
    folder = settings.data.absolute()
    nearest = next(path for path in (folder, *folder.parents) if path.exists())
    if not (nearest.is_dir() and os.access(nearest, os.W_OK)):
        raise Unavailable(f"{nearest} is no folder that you can write to. Choose another with --data.")
    if (free := shutil.disk_usage(nearest).free) < _LITTLE_DISK:
        yield Finding("warning", "data", f"Its disk has {free // 2**20} MiB left. Free some, or move --data.")
    elif nearest == folder and folder.stat().st_mode & 0o077:
        yield Finding("warning", "data", f"Other users can look into it. Run: chmod 700 {settings.data}")
    else:
        yield Finding("ok", "data", f"{settings.data} can be written.")


def _redis(settings: Settings) -> Iterator[Finding]:
    if settings.redis:
        found = asyncio.run(durability_at(settings))
        needs = ", ".join(found.unmet + found.hidden)
        if found.unmet and not settings.redis_unsafe:
            raise Unavailable(f"A crash may lose runs or repeat writes. Set: {needs}.")
        if needs:
            yield Finding(
                "warning", "redis", f"A crash may lose runs or repeat writes, unless it has: {needs}."
            )
        else:
            yield Finding("ok", "redis", "It answers, and is durable.")
    elif server := server_at_hand():
        yield Finding("ok", "redis", f"Triga starts its own, with {Path(server).name}.")
    else:
        what = "TRIGA_OFFLINE forbids a download" if settings.offline else "Valkey is downloaded at first use"
        yield Finding(
            "warning", "redis", f"None is on PATH, and {what}. To avoid that, install redis-server."
        )


def _database(settings: Settings) -> Iterator[Finding]:
    if settings.database:
        check_database(settings.database)
        yield Finding("ok", "database", "It answers.")


def _files(settings: Settings) -> Iterator[Finding]:
    if settings.files:
        blobs.check(blobs.blobs_at(settings.files))
        yield Finding("ok", "files", "The file store can be written and read.")


def _cluster(settings: Settings) -> Iterator[Finding]:
    from ..stack.cluster import address_of, check_ray_auth

    address_of(settings)
    check_ray_auth()
    if os.environ.get("RAY_AUTH_MODE") != "token":
        text = "Whoever reaches Ray's ports can run code. Set RAY_AUTH_MODE=token on every node, and here."
        yield Finding("warning", "cluster", text)


def _app(blueprint: Blueprint) -> Iterator[Finding]:
    blueprint.check_models()
    yield Finding("ok", "app", f"It loads, with the entries {', '.join(blueprint.entries)}.")
    for model in blueprint.models():
        if not getattr(model, "local", None):
            yield from _guarded("model", lambda model=model: asyncio.run(_probe(model)))


async def _probe(model: Any) -> Iterator[Finding]:
    client = model.connect()
    try:
        await client.probe()
    finally:
        await client.aclose()
    return iter([Finding("ok", "model", f"The model {model.name} answers.")])


def _service(search: Search, *, is_named: bool) -> Iterator[Finding]:
    try:
        with search.service() as place:
            status = place.client.admin.status()
    except Unavailable as error:
        if is_named or error.code != Unavailable.code:
            raise
        yield Finding("ok", "service", "None is running.")
    except Forbidden as error:
        yield Finding("warning", "service", f"It cannot be examined. {error.message}")
    else:
        yield from list(_troubles(status)) or [
            Finding("ok", "service", "Each pool has workers, and keeps up.")
        ]


def _troubles(status: StatusView) -> Iterator[Finding]:
    if (silence := status.supervisor_silent_for or 0) > _LATE:
        text = f"Silent for {duration(silence)}, so nothing is recovered or timed out. Restart the service."
        yield Finding("fault", "supervisor", text)
    if status.deploy_error:
        yield Finding("warning", "deploy", f"The last one failed. {status.deploy_error}")
    for version in status.versions:
        if version.error:
            text = (
                f"{version.version} cannot be served, so its runs wait: see `triga decide`. {version.error}"
            )
            yield Finding("fault", "version", text)
    for pool in status.pools:
        if pool.error:
            yield Finding("fault", pool.name, f"A worker cannot start. {pool.error}")
        elif pool.workers < pool.min_workers:
            text = (
                f"It has {pool.workers} of {pool.min_workers} workers. If that lasts, the cluster has "
                "no room or lacks a resource: see `ray status`, and add a node or scale down."
            )
            yield Finding("warning" if pool.workers else "fault", pool.name, text)
        elif pool.waited > _LATE:
            is_full = pool.concurrency and pool.running >= pool.concurrency
            fix = (
                "Raise its Pool's concurrency"
                if is_full
                else f"Try `triga scale {pool.name} {pool.workers + 1}`"
            )
            yield Finding("warning", pool.name, f"Work has waited for {duration(pool.waited)}. {fix}.")
    for breaker in status.open_breakers:
        text = f"{breaker['address']} keeps failing for {breaker['tenant']}. Check its server and its key."
        yield Finding("warning", "breaker", text)
