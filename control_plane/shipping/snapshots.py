"""Stores the Python sources of an app that runs in place, so that its runs survive an edit of the code."""

import os
from dataclasses import replace
from pathlib import Path

from pydantic import BaseModel, ConfigDict

from ...errors import Unavailable
from ...runtime.skills import SkillsByAgent
from ...tools.blobs import Blobs
from ...tools.checks import is_library
from ...tools.remote.listings import Listing
from ..versions.digests import Wording
from ..versions.sources import Sources
from . import bundles
from .bundles import UNLOADABLE
from .loading import AppPackage


class CodeSnapshot(BaseModel):
    """The stored form of an `AppPackage`. It has no data files: its modules keep their real paths."""

    model_config = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64")

    address: str
    home: str
    """The folder from which the app is imported."""
    data: str
    """The path of the data folder when the snapshot was taken."""
    search_path: list[str]
    paths: dict[str, str]
    texts: dict[str, bytes]
    code_digest: str
    model: str | None
    listings: dict[str, Listing]
    wording: Wording
    skills: SkillsByAgent = {}


def keep(package: AppPackage, blobs: Blobs, data: Path) -> str:
    """Stores an app that has an address, and returns the name by which `fetch` finds it."""
    own_path = [folder for folder in package.search_path if not is_library(Path(folder))]
    fields = vars(package) | vars(package.sources) | {"data": str(data.absolute()), "search_path": own_path}
    return bundles.write(blobs, CodeSnapshot.model_validate(fields).model_dump_json().encode())


def fetch(name: str, version: str, blobs: Blobs, data: Path) -> AppPackage:
    fields = dict(CodeSnapshot.model_validate_json(bundles.read(blobs, name)))
    old_data, sources = Path(fields.pop("data")), Sources(fields.pop("paths"), fields.pop("texts"))
    package = _relocate(AppPackage(version, sources=sources, **fields), old_data, data.absolute())
    if not Path(package.home or "").is_dir():
        message = f"Its folder {package.home} is gone, with the files that it may need."
        raise Unavailable(message, code=UNLOADABLE)
    return package


def _relocate(package: AppPackage, old_data: Path, new_data: Path) -> AppPackage:
    """Rewrites the package's paths, if the project was moved or copied along with its data folder."""
    assert package.home
    if not (old_data.is_relative_to(package.home) or Path(package.home).is_relative_to(old_data.parent)):
        return package
    project = os.path.commonpath([package.home, old_data])

    def moved(path: str) -> str:
        if not Path(path).is_relative_to(project):
            return path
        return os.path.normpath(new_data / os.path.relpath(path, old_data))

    if not any(moved(path) != path and Path(moved(path)).is_file() for path in package.sources.texts):
        return package
    sources = Sources(
        {module: moved(path) for module, path in package.sources.paths.items()},
        {moved(path): text for path, text in package.sources.texts.items()},
    )
    search_path = list(map(moved, package.search_path))
    return replace(package, home=moved(package.home), search_path=search_path, sources=sources)
