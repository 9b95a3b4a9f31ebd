"""Prepares an app and its stores for a Ray cluster that Triga did not start."""

import os

from ..actors.launch_config import LaunchConfig
from ..control_plane.release import bundle_release
from ..control_plane.shipping import bundles
from ..control_plane.versions.blueprint import Blueprint
from ..control_plane.versions.first_version import first_names
from ..errors import DefinitionError
from ..runtime.settings import Settings
from ..runtime.store.store import Address, Store
from ..utils.threads import LoopThread

# API keys are never forwarded. Each node has them in its own environment.
_FORWARDED_ENV = ("TRIGA_MODEL_URL", "TRIGA_TOOL_MODE", "TRIGA_OFFLINE", "OTEL_")


def address_of(settings: Settings) -> Address:
    redis, database = settings.redis, settings.database
    if not (redis and database and settings.files) or database.startswith("sqlite"):
        raise DefinitionError(
            "On a cluster, every node must reach the same stores. Give --redis, a PostgreSQL as --database, "
            "and --files (or TRIGA_REDIS, TRIGA_DATABASE and TRIGA_FILES)."
        )
    return Address(redis, database, settings.files, settings.redis_replicas)


def check_ray_auth() -> None:
    """Requires a choice of RAY_AUTH_MODE: workers hold passwords and keys, and Ray is open by default."""
    if os.environ.get("RAY_AUTH_MODE", "").lower() not in ("token", "disabled"):
        raise DefinitionError(
            "Without a token, whoever reaches Ray's ports can run code and read every secret. Set "
            "RAY_AUTH_MODE=token and RAY_AUTH_TOKEN on every node, and here. If your network keeps those "
            "ports private, RAY_AUTH_MODE=disabled says so."
        )


def prepare_cluster(
    blueprint: Blueprint, app: str, settings: Settings, listen: tuple[str, int] | None
) -> LaunchConfig:
    """Checks the stores, migrates the archive and ships the code."""
    address = address_of(settings)
    check_ray_auth()
    release, bundle = bundle_release(blueprint, app, settings.requirements)
    assert release.code
    thread, store = LoopThread("triga"), Store(address)
    try:
        durable, take_over = settings.demands_durability, settings.take_over
        thread.call(store.open(durable=durable, archive=True, take_over=take_over))
        bundles.write(store.blobs, bundle)
        formerly = release.code.model_copy(update={"code_digest": first_names(blueprint).code_digest}).version
        body = release.model_dump_json()
        thread.call(store.releases.change("start", release.version, body=body, formerly=formerly))
    finally:
        thread.call(store.aclose())
        thread.close()
    return LaunchConfig(
        address,
        settings,
        release.version,
        release.worker_groups,
        release.redaction,
        release.package(),
        listen,
        is_service=True,
        on_cluster=True,
        requirements=release.code.requirements,
        environment={name: value for name, value in os.environ.items() if name.startswith(_FORWARDED_ENV)},
    )
