"""Named bytes that every node can read: in a folder, or in an object store that fsspec opens."""

import contextlib
import functools
import os
import re
import secrets
import shutil
from collections.abc import Iterator
from io import BytesIO
from pathlib import Path
from typing import Any, BinaryIO, Protocol

from ..errors import Unavailable
from ..utils.private_paths import restrict, restrict_entries

AWAY = "files_unavailable"
_SECRETS = ("owner-key", "audit-key", "mask-key", "store-id")
_FOLDERS = ("files", "values", "bundles")
_OWN_NAME = re.compile(r"file_[0-9a-f]{20}|run_[0-9a-f]{24}|[0-9a-f]{64}|\.[0-9a-f]{16}")


class Blobs(Protocol):
    """Each method blocks, and raises `OSError`, or `Unavailable` while a remote store is away."""

    def write(self, name: str, content: BinaryIO, *, unless_there: bool = False) -> None:
        """After a crash it is whole or absent, and once this returns it is whole."""

    def open(self, name: str) -> BinaryIO: ...

    def read(self, name: str) -> bytes: ...

    def written_at(self, name: str) -> float: ...

    def names_in(self, folder: str) -> list[str]: ...

    def remove(self, name: str) -> None:
        """With all that is beneath it. It need not exist."""

    def restrict(self) -> None:
        """Closes to other users what an older Triga, or a copy, has left open."""


def blobs_at(where: str | Path) -> Blobs:
    where = str(where).removeprefix("file://").removeprefix("local://")
    return _Remote(where) if "://" in where else _Folder(Path(where))


def check(blobs: Blobs) -> None:
    """Readies a store for use."""
    try:
        blobs.restrict()
        folder = f"probe-{secrets.token_hex(8)}"
        blobs.write(f"{folder}/probe", BytesIO(b"probe"))
        blobs.read(f"{folder}/probe")
        blobs.remove(folder)
    except OSError as error:
        raise Unavailable(
            f"The file store cannot be used ({error}). Correct --files, or its credentials."
        ) from None


class _Folder:
    def __init__(self, root: Path) -> None:
        self._root = root

    def write(self, name: str, content: BinaryIO, *, unless_there: bool = False) -> None:
        path = self._root / name
        folders = path.parents[: name.count("/") + 1]
        for folder in reversed(folders):
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        draft = path.with_name(f".{secrets.token_hex(8)}")
        with open(os.open(draft, os.O_WRONLY | os.O_CREAT, 0o600), "wb") as target:
            shutil.copyfileobj(content, target)
            target.flush()
            os.fsync(target.fileno())
        with contextlib.suppress(FileExistsError):
            (os.link if unless_there else os.replace)(draft, path)
        draft.unlink(missing_ok=True)
        for folder in folders:
            descriptor = os.open(folder, os.O_RDONLY)
            try:
                os.fsync(descriptor)
            finally:
                os.close(descriptor)

    def open(self, name: str) -> BinaryIO:
        return (self._root / name).open("rb")

    def read(self, name: str) -> bytes:
        return (self._root / name).read_bytes()

    def written_at(self, name: str) -> float:
        return (self._root / name).stat().st_mtime

    def names_in(self, folder: str) -> list[str]:
        return [path.name for path in (self._root / folder).glob("*")]

    def remove(self, name: str) -> None:
        path = self._root / name
        while path.is_dir():
            with contextlib.suppress(FileNotFoundError):  # another process is removing it too
                shutil.rmtree(path)
        path.unlink(missing_ok=True)

    def restrict(self) -> None:
        for name in _SECRETS:
            restrict(self._root / name)
        for name in _FOLDERS:
            restrict_entries(self._root / name, _OWN_NAME)


class _Remote:
    def __init__(self, url: str) -> None:
        self._url = url

    def write(self, name: str, content: BinaryIO, *, unless_there: bool = False) -> None:
        with self._at(name) as (system, path), contextlib.suppress(FileExistsError):
            if unless_there:
                system.pipe_file(path, content.read(), mode="create")
                return
            with system.open(path, "wb") as target:
                shutil.copyfileobj(content, target)

    def open(self, name: str) -> BinaryIO:
        with self._at(name) as (system, path):
            return system.open(path, "rb")

    def read(self, name: str) -> bytes:
        with self._at(name) as (system, path):
            return system.cat_file(path)

    def written_at(self, name: str) -> float:
        with self._at(name) as (system, path):
            return system.modified(path).timestamp()

    def names_in(self, folder: str) -> list[str]:
        with self._at(folder) as (system, path), contextlib.suppress(FileNotFoundError):
            return [found.rstrip("/").rpartition("/")[2] for found in system.ls(path, detail=False)]
        return []

    def remove(self, name: str) -> None:
        with self._at(name) as (system, path), contextlib.suppress(FileNotFoundError):
            system.rm(path, recursive=True)

    def restrict(self) -> None:
        """Who may read an object store is set in that store."""

    @functools.cached_property
    def _opened(self) -> tuple[Any, str]:
        import fsspec

        try:
            return fsspec.url_to_fs(self._url, use_listings_cache=False)
        except (ImportError, ValueError) as error:
            raise Unavailable(
                f"--files cannot be opened: {error}. For S3, install Triga's `s3` extra."
            ) from None

    @contextlib.contextmanager
    def _at(self, name: str) -> Iterator[tuple[Any, str]]:
        system, root = self._opened
        try:
            yield system, f"{root.rstrip('/')}/{name}"
        except (FileNotFoundError, FileExistsError):
            raise
        except Exception as error:  # each store's library has errors of its own
            message = f"The file store cannot be used ({error}). Check it, --files and its credentials."
            raise Unavailable(message, code=AWAY) from error
