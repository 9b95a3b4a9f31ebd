"""Packs an app's folder into a zip archive, from which any node can run exactly that code."""

import contextlib
import hashlib
import os
import tempfile
import zipfile
from collections.abc import Iterator
from io import BytesIO
from pathlib import Path

from pydantic import TypeAdapter

from ...errors import DefinitionError, Unavailable
from ...runtime.skills import SkillsByAgent
from ...secrecy.secret_files import holds_credentials
from ...tools.blobs import Blobs
from .read_only import is_sqlite, remove_tree, seal

UNLOADABLE = "version_mismatch"
"""The error code for a version whose code cannot be fetched or loaded."""
MAX_BYTES = 100 * 2**20
MAX_FILES = 20_000
# These are left out whatever a .gitignore says. Hidden files include .env, .git, .ssh and Triga's data.
_ALWAYS_IGNORED = [".*", "*.env", "*.pem", "*.key", "__pycache__/", "*.pyc", "node_modules/", "*.egg-info/"]
_NOT_CODE = ("pyvenv.cfg", "owner-key", "stack.json")  # files that identify a virtualenv or a data folder
# Skills travel as they were read, since their folder may be hidden, ignored or outside the app's.
_SKILLS_FILE = ".triga-skills.json"
_SKILLS = TypeAdapter(SkillsByAgent)


def pack(folder: Path, skills: SkillsByAgent | None = None) -> bytes:
    """Returns the folder as a zip archive. The same files always give the same bytes."""
    packed, size = BytesIO(), 0
    with zipfile.ZipFile(packed, "w") as archive:
        for number, (path, is_unignored) in enumerate(_files_in(folder), 1):
            size += path.stat().st_size
            if size > MAX_BYTES or number > MAX_FILES:
                raise DefinitionError(
                    f"{folder} holds over {MAX_BYTES // 2**20} MiB or {MAX_FILES:,} files, at {path.name}. "
                    "List what the app does not need in .gitignore, or give it a folder of its own."
                )
            entry = zipfile.ZipInfo(path.relative_to(folder).as_posix())
            content = path.read_bytes()
            # The app may need such a file, so it raises an error instead of being left out silently.
            if not is_unignored and holds_credentials(path.name, content):
                raise DefinitionError(
                    f"{path} seems to hold credentials, and would be copied to the file store and to every "
                    f"node. List it in .gitignore, or to ship it all the same, list !{entry.filename} there."
                )
            archive.writestr(entry, content, zipfile.ZIP_DEFLATED)
        if skills:
            archive.writestr(zipfile.ZipInfo(_SKILLS_FILE), _SKILLS.dump_json(skills), zipfile.ZIP_DEFLATED)
    return packed.getvalue()


def skills_in(unpacked: Path) -> SkillsByAgent:
    path = unpacked / _SKILLS_FILE
    return _SKILLS.validate_json(path.read_bytes()) if path.is_file() else {}


def name_of(bundle: bytes) -> str:
    return hashlib.sha256(bundle).hexdigest()


def names_in(bundle: bytes) -> list[str]:
    return zipfile.ZipFile(BytesIO(bundle)).namelist()


def databases_in(bundle: bytes) -> list[str]:
    archive = zipfile.ZipFile(BytesIO(bundle))
    return [name for name in archive.namelist() if is_sqlite(archive.open(name))]


def write(blobs: Blobs, bundle: bytes) -> str:
    """Stores a bundle or a snapshot under the hash of its content, and returns that name."""
    name = name_of(bundle)
    blobs.write(f"bundles/{name}", BytesIO(bundle))
    return name


def read(blobs: Blobs, name: str) -> bytes:
    try:
        bundle = blobs.read(f"bundles/{name}")
    except OSError as error:
        message = f"The app's code cannot be read from the file store: {error}"
        raise Unavailable(message, code=UNLOADABLE) from None
    if name_of(bundle) != name:
        raise Unavailable("The app's code in the file store has been changed.", code=UNLOADABLE)
    return bundle


def unpack(blobs: Blobs, name: str, parent: Path) -> Path:
    """Returns a read-only folder with the bundle's files. It is unpacked once per node, atomically."""
    folder = parent / name[:20]
    if not folder.is_dir():
        bundle = read(blobs, name)
        parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        staging = Path(tempfile.mkdtemp(dir=parent))
        zipfile.ZipFile(BytesIO(bundle)).extractall(staging)
        seal(staging)
        with contextlib.suppress(OSError):  # another worker was first
            os.rename(staging, folder)
            folder.chmod(0o555)
        remove_tree(staging)
    return folder


def _files_in(root: Path) -> Iterator[tuple[Path, bool]]:
    """Yields each file, and whether a `!` line of a .gitignore includes it explicitly."""
    from pathspec import GitIgnoreSpec

    always_ignored = GitIgnoreSpec.from_lines(_ALWAYS_IGNORED)

    def rules_in(folder: Path) -> list[tuple[Path, GitIgnoreSpec]]:
        own = folder / ".gitignore"
        if not own.is_file():
            return []
        return [(folder, GitIgnoreSpec.from_lines(own.read_text(errors="replace").splitlines()))]

    def walk(folder: Path, rules: list[tuple[Path, GitIgnoreSpec]]) -> Iterator[tuple[Path, bool]]:
        rules = [*rules, *rules_in(folder)]
        for path in sorted(folder.iterdir()):
            slash = "/" if path.is_dir() else ""
            is_ignored = {s.check_file(f"{path.relative_to(base)}{slash}").include for base, s in rules}
            if path.is_symlink() or True in is_ignored:
                continue
            if path.is_file():
                yield path, False in is_ignored
            elif slash and not any((path / marker).exists() for marker in _NOT_CODE):
                yield from walk(path, rules)

    if any((root / marker).exists() for marker in _NOT_CODE):
        raise DefinitionError(f"{root} is a data folder or an environment. Give the app a folder of its own.")
    top = next((folder for folder in (root, *root.parents) if (folder / ".git").exists()), root)
    above = [folder for folder in root.parents if folder.is_relative_to(top)]
    return walk(root, [(root, always_ignored), *(rule for folder in above for rule in rules_in(folder))])
