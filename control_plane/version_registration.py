"""Records the version with which a stack starts, so that later stacks can finish its runs."""

import asyncio
from pathlib import Path

from ..runtime.store.redis.releases import Releases
from ..runtime.store.store import Store
from .release import Release
from .shipping import snapshots
from .shipping.loading import AppPackage
from .versions.blueprint import Blueprint
from .versions.first_version import first_names


async def record_version(
    store: Store, blueprint: Blueprint, package: AppPackage | None, data: Path, edition: str | None
) -> None:
    """Stores the app's release and a snapshot of its sources.

    A service passes `edition`, a digest of its files, and may become current. A one-off stack passes None.
    """
    releases, release = store.releases, Release.of(blueprint)
    if package and package.address:
        release.kept = await asyncio.to_thread(snapshots.keep, package, store.blobs, data)
    elif earlier := await Release.load(releases, release.version):  # it was once started by its address
        release.kept = earlier.kept
    formerly = await _adopt_legacy_runs(releases, blueprint, release)
    body = release.model_dump_json()
    if edition is not None:
        await releases.change("start", release.version, body=body, edition=edition, formerly=formerly)
        return
    await releases.change("keep", release.version, body=body)
    target = await releases.target()
    for version in set(target.versions) - {release.version, *target.runs}:
        await releases.change("drop", version)


async def _adopt_legacy_runs(releases: Releases, blueprint: Blueprint, release: Release) -> str | None:
    """Attaches this code to the runs that Triga 0.1.0 stored for the same app, and returns its 0.1.0 ID.

    A version is adopted only once, so that a later edit which the old ID did not cover cannot pass for it.
    """
    target, unclaimed = await releases.target(), set()
    for version in filter(None, {target.current, *target.runs}):
        stored = await Release.load(releases, version)
        if not stored or stored.arguments is None:
            unclaimed.add(version)
        elif stored.same_as == release.version and stored.kept != release.kept:
            await _adopt(releases, version, release)
    if not unclaimed:
        return None
    name = first_names(blueprint).version
    if name in unclaimed:
        await _adopt(releases, name, release)
    return name


async def _adopt(releases: Releases, name: str, release: Release) -> None:
    adopted = release.model_copy(deep=True)
    adopted.catalogue.version, adopted.same_as = name, release.version
    await releases.change("keep", name, body=adopted.model_dump_json())
