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
from .loading import Parcel


class KeptCode(BaseModel):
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


def keep(parcel: Parcel, blobs: Blobs, data: Path) -> str:
    """Stores an app that has an address, and returns the name by which `fetch` finds it."""
    assert parcel.address and parcel.home
    kept = KeptCode(
        address=parcel.address,
        home=parcel.home,
        data=str(data.absolute()),
        search_path=[folder for folder in parcel.search_path if not is_library(Path(folder))],
        paths=parcel.sources.paths,
        texts=parcel.sources.texts,
        code_digest=parcel.code_digest,
        model=parcel.model,
        listings=parcel.listings,
        wording=parcel.wording,
    )
    content = kept.model_dump_json().encode()
    blobs.write(f"bundles/{bundles.name_of(content)}", BytesIO(content))
    return bundles.name_of(content)


def fetch(name: str, version: str, blobs: Blobs, data: Path) -> Parcel:
    kept = KeptCode.model_validate_json(bundles.read(blobs, name))
    parcel = Parcel(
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
        parcel = _followed(parcel, Path(kept.data), data.absolute())
    if not Path(parcel.home or "").is_dir():
        raise Unavailable(
            f"Its folder {parcel.home} is gone, with the files that it may need.", code=UNLOADABLE
        )
    return parcel


def _followed(parcel: Parcel, old_data: Path, new_data: Path) -> Parcel:
    """A project that was moved or copied along with its data folder must use the files of its new place."""
    assert parcel.home
    project = os.path.commonpath([parcel.home, old_data])

    def moved(path: str) -> str:
        if not Path(path).is_relative_to(project):
            return path
        return os.path.normpath(new_data / os.path.relpath(path, old_data))

    if not any(moved(path) != path and Path(moved(path)).is_file() for path in parcel.sources.texts):
        return parcel
    sources = Sources(
        {module: moved(path) for module, path in parcel.sources.paths.items()},
        {moved(path): text for path, text in parcel.sources.texts.items()},
    )
    search_path = list(map(moved, parcel.search_path))
    return replace(parcel, home=moved(parcel.home), search_path=search_path, sources=sources)
