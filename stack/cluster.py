"""Prepares an app and its stores for a Ray cluster that Triga did not start."""

import asyncio
import contextlib
import functools
import os
import time
from collections.abc import Iterator
from dataclasses import dataclass

from ..actors.launch_config import LaunchConfig
from ..control_plane.release import Release, bundle_release
from ..control_plane.shipping import bundles
from ..control_plane.versions.blueprint import Blueprint
from ..control_plane.versions.first_version import first_names
from ..errors import DefinitionError, Unavailable
from ..runtime.models.endpoint import URL_VARIABLES
from ..runtime.settings import Settings
from ..runtime.store.redis.releases import Releases
from ..runtime.store.store import Address, Store
from ..utils.threads import LoopThread

# API keys are never forwarded. Each node has them in its own environment.
_FORWARDED_ENV = ("TRIGA_MODEL_URL", "TRIGA_TOOL_MODE", "TRIGA_VISION", "TRIGA_OFFLINE", "OTEL_")
_STATUS_TTL = 10  # seconds; a supervisor stores its status each second
_TRIAL_TIMEOUT = 600  # seconds, in which Ray may have to add nodes and install requirements


def address_of(settings: Settings) -> Address:
    redis, database = settings.redis, settings.database
    if not (redis and database and settings.files) or database.startswith("sqlite"):
        raise DefinitionError(
            "On a cluster, every node must reach the same stores. Give --redis, a PostgreSQL as --database, "
            "and --files (or TRIGA_REDIS, TRIGA_DATABASE and TRIGA_FILES)."
        )
    return Address(redis, database, settings.files, settings.redis_replicas, partitions=settings.partitions)


def check_ray_auth() -> None:
    """Requires a choice of RAY_AUTH_MODE: workers hold passwords and keys, and Ray is open by default."""
    if os.environ.get("RAY_AUTH_MODE", "").lower() not in ("token", "disabled"):
        raise DefinitionError(
            "Without a token, whoever reaches Ray's ports can run code and read every secret. Set "
            "RAY_AUTH_MODE=token and RAY_AUTH_TOKEN on every node, and here. If your network keeps those "
            "ports private, RAY_AUTH_MODE=disabled says so."
        )


@dataclass(frozen=True)
class ClusterStart:
    """An app whose code has been shipped, and which has not yet changed anything that a service does."""

    launch: LaunchConfig
    release: Release
    formerly: str
    """The name that an earlier Triga gave the same version."""

    def is_supervised(self) -> bool:
        """Returns whether a service is at work on the same Redis."""
        with _opened(self.launch.address) as (thread, store):
            return thread.call(_is_supervised(store.releases))

    def make_current(self, *, is_takeover: bool) -> None:
        """Gives new goals to the app. In a takeover, the running service first proves that it starts."""
        version, body = self.release.version, self.release.model_dump_json()
        with _opened(self.launch.address) as (thread, store):
            change = functools.partial(
                store.releases.change, version=version, body=body, formerly=self.formerly
            )
            if is_takeover:
                outcome = thread.call(change("try"))
                if outcome == "rollout_under_way":
                    raise _refusal(
                        "A rollout is under way. End it with `triga rollout promote` or `rollback`."
                    )
                if outcome != "already_current":
                    thread.call(_await_trial(store.releases, version))
            thread.call(change("start"))

    def withdraw(self) -> None:
        """Ends a trial that is under way, which the running service would otherwise go through with."""
        with _opened(self.launch.address) as (thread, store):
            thread.call(
                store.releases.change("refuse", self.release.version, error="The start was interrupted.")
            )


def prepare_cluster(
    blueprint: Blueprint, app: str, settings: Settings, listen: tuple[str, int] | None
) -> ClusterStart:
    """Checks the stores, migrates the archive and ships the code."""
    address = address_of(settings)
    check_ray_auth()
    release, bundle = bundle_release(blueprint, app, settings.requirements)
    assert release.code
    with _opened(address) as (thread, store):
        durable, take_over = settings.demands_durability, settings.take_over
        thread.call(store.open(durable=durable, archive=True, take_over=take_over))
        bundles.write(store.blobs, bundle)
    launch = LaunchConfig(
        address,
        settings,
        release.version,
        release.worker_groups,
        release.redaction,
        release.package(),
        listen,
        is_service=True,
        release=release.model_dump_json(),
        on_cluster=True,
        requirements=release.code.requirements,
        environment={name: value for name, value in os.environ.items() if name.startswith(_FORWARDED_ENV)},
        model_urls={name: value for name, value in os.environ.items() if name in URL_VARIABLES},
    )
    formerly = release.code.model_copy(update={"code_digest": first_names(blueprint).code_digest}).version
    return ClusterStart(launch, release, formerly)


@contextlib.contextmanager
def _opened(address: Address) -> Iterator[tuple[LoopThread, Store]]:
    thread, store = LoopThread("triga"), Store(address)
    try:
        yield thread, store
    finally:
        thread.call(store.aclose())
        thread.close()


async def _is_supervised(releases: Releases) -> bool:
    """Waits for the supervisor's next status, since its last one outlives it."""
    last = (await releases.cluster_status()).get("at", 0)
    while abs(time.time() - last) < _STATUS_TTL:
        if (await releases.cluster_status())["at"] != last:
            return True
        await asyncio.sleep(0.2)
    return False


async def _await_trial(releases: Releases, version: str) -> None:
    """Waits until the running supervisor has started the version's workers, or has given them up."""
    deadline = time.monotonic() + _TRIAL_TIMEOUT
    while (target := await releases.target()).next == version:
        if time.monotonic() > deadline:
            why = (
                f"Its workers were not up after {_TRIAL_TIMEOUT} s. The cluster needs room for both versions."
            )
            await releases.change("refuse", version, error=why)
        await asyncio.sleep(0.2)
    if target.current != version:
        raise _refusal(target.error or "Another version was deployed meanwhile.")


def _refusal(why: str) -> Unavailable:
    return Unavailable(f"The running service was not taken over, and goes on as it was. {why}")
