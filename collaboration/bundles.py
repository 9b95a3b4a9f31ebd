"""An app's folder as one archive, by which any node can run exactly that code."""

import contextlib
import hashlib
import os
import tempfile
import zipfile
from collections.abc import Iterator
from io import BytesIO
from pathlib import Path

from ..errors import DefinitionError, Unavailable
from ..tools.blobs import Blobs
from .read_only import SQLITE, remove_tree, seal

UNLOADABLE = "version_mismatch"
"""The code of an error which says that a version's code cannot be had or loaded."""
MAX_BYTES = 100 * 2**20
MAX_FILES = 20_000
# Whatever a .gitignore says. Hidden files take in .env, .git, .ssh and Triga's own data.
_NEVER = [".*", "*.env", "*.pem", "*.key", "__pycache__/", "*.pyc", "node_modules/", "*.egg-info/"]
_NOT_CODE = ("pyvenv.cfg", "owner-key", "stack.json")  # by which an environment and a data folder are known


def pack(folder: Path) -> bytes:
    """The same files always give the same bytes."""
    packed, size = BytesIO(), 0
    with zipfile.ZipFile(packed, "w") as archive:
        for number, path in enumerate(_files_in(folder), 1):
            if (size := size + path.stat().st_size) > MAX_BYTES or number > MAX_FILES:
                raise DefinitionError(
                    f"{folder} holds over {MAX_BYTES // 2**20} MiB or {MAX_FILES:,} files, at {path.name}. "
                    "List what the app does not need in .gitignore, or give it a folder of its own."
                )
            entry = zipfile.ZipInfo(path.relative_to(folder).as_posix())
            archive.writestr(entry, path.read_bytes(), zipfile.ZIP_DEFLATED)
    return packed.getvalue()


def name_of(bundle: bytes) -> str:
    return hashlib.sha256(bundle).hexdigest()


def names_in(bundle: bytes) -> list[str]:
    return zipfile.ZipFile(BytesIO(bundle)).namelist()


def databases_in(bundle: bytes) -> list[str]:
    archive = zipfile.ZipFile(BytesIO(bundle))
    return [name for name in archive.namelist() if archive.open(name).read(len(SQLITE)) == SQLITE]


def read(blobs: Blobs, name: str) -> bytes:
    try:
        bundle = blobs.read(f"bundles/{name}")
    except OSError as error:
        raise Unavailable(
            f"The app's code cannot be read from the file store: {error}", code=UNLOADABLE
        ) from None
    if name_of(bundle) != name:
        raise Unavailable("The app's code in the file store has been changed.", code=UNLOADABLE)
    return bundle


def unpack(blobs: Blobs, name: str, beneath: Path) -> Path:
    """Once for each node. A folder appears only when it is whole, and is read-only."""
    folder = beneath / name[:20]
    if not folder.is_dir():
        bundle = read(blobs, name)
        beneath.mkdir(mode=0o700, parents=True, exist_ok=True)
        draft = Path(tempfile.mkdtemp(dir=beneath))
        zipfile.ZipFile(BytesIO(bundle)).extractall(draft)
        seal(draft)
        with contextlib.suppress(OSError):  # another worker was first
            os.rename(draft, folder)
            folder.chmod(0o555)
        remove_tree(draft)
    return folder


def _files_in(root: Path) -> Iterator[Path]:
    from pathspec import GitIgnoreSpec

    never = GitIgnoreSpec.from_lines(_NEVER)

    def rules_in(folder: Path) -> list[tuple[Path, GitIgnoreSpec]]:
        if not (own := folder / ".gitignore").is_file():
            return []
        return [(folder, GitIgnoreSpec.from_lines(own.read_text(errors="replace").splitlines()))]

    def walk(folder: Path, rules: list[tuple[Path, GitIgnoreSpec]]) -> Iterator[Path]:
        rules = [*rules, *rules_in(folder)]
        for path in sorted(folder.iterdir()):
            slash = "/" * path.is_dir()
            if path.is_symlink() or any(
                s.match_file(f"{path.relative_to(base)}{slash}") for base, s in rules
            ):
                continue
            if path.is_file():
                yield path
            elif slash and not any((path / sign).exists() for sign in _NOT_CODE):
                yield from walk(path, rules)

    if any((root / sign).exists() for sign in _NOT_CODE):
        raise DefinitionError(f"{root} is a data folder or an environment. Give the app a folder of its own.")
    top = next((folder for folder in (root, *root.parents) if (folder / ".git").exists()), root)
    above = [folder for folder in root.parents if folder.is_relative_to(top)]
    return walk(root, [(root, never), *(rule for folder in above for rule in rules_in(folder))])
