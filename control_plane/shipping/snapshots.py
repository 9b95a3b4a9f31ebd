"""The code of an app that runs in place, kept in the file store so that its runs outlive an edit."""

import os
from dataclasses import replace
from io import BytesIO
from pathlib import Path

from pydantic import BaseModel, ConfigDict

from ...errors import Unavailable
from ...tools.blobs import Blobs
from ...tools.remote.listings import Listing
from ..versions.digests import Wording
from ..versions.sources import Sources, is_library
from . import bundles
from .bundles import UNLOADABLE
from .loading import AppPackage


class CodeSnapshot(BaseModel):
    """It holds no data file. The modules keep their paths, so they find the user's real files."""

    model_config = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64")

    address: str
    home: str
    """The folder from which the app is imported."""
    data: str
    """Where the data folder was."""
    search_path: list[str]
    paths: dict[str, str]
    texts: dict[str, bytes]
    code_digest: str
    model: str | None
    listings: dict[str, Listing]
    wording: Wording


def keep(package: AppPackage, blobs: Blobs, data: Path) -> str:
    """Stores an app that has an address, and returns the name by which `fetch` finds it."""
    assert package.address and package.home
    kept = CodeSnapshot(
        address=package.address,
        home=package.home,
        data=str(data.absolute()),
        search_path=[folder for folder in package.search_path if not is_library(Path(folder))],
        paths=package.sources.paths,
        texts=package.sources.texts,
        code_digest=package.code_digest,
        model=package.model,
        listings=package.listings,
        wording=package.wording,
    )
    content = kept.model_dump_json().encode()
    blobs.write(f"bundles/{bundles.name_of(content)}", BytesIO(content))
    return bundles.name_of(content)


def fetch(name: str, version: str, blobs: Blobs, data: Path) -> AppPackage:
    kept = CodeSnapshot.model_validate_json(bundles.read(blobs, name))
    package = AppPackage(
        kept.address,
        None,
        kept.search_path,
        kept.code_digest,
        version,
        kept.model,
        sources=Sources(kept.paths, kept.texts),
        listings=kept.listings,
        home=kept.home,
        wording=kept.wording,
    )
    if Path(kept.data).is_relative_to(kept.home) or Path(kept.home).is_relative_to(Path(kept.data).parent):
        package = _followed(package, Path(kept.data), data.absolute())
    if not Path(package.home or "").is_dir():
        raise Unavailable(
            f"Its folder {package.home} is gone, with the files that it may need.", code=UNLOADABLE
        )
    return package


def _followed(package: AppPackage, old_data: Path, new_data: Path) -> AppPackage:
    """A project that was moved or copied along with its data folder must use the files of its new place."""
    assert package.home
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
