"""Keeps what Triga stores from the machine's other users, whatever the umask.

Modes are set path by path. The umask also holds for the user's tools, and a folder may hold the user's files.
"""

import contextlib
import logging
import re
import stat
from pathlib import Path

log = logging.getLogger(__name__)


def make_file(path: Path) -> None:
    """One that exists is never opened: to close it would release the locks that SQLite has on it."""
    with contextlib.suppress(FileExistsError):
        path.touch(0o600, exist_ok=False)
    restrict(path)


def restrict(path: Path) -> None:
    """Takes every right from the group and from others. The path need not exist."""
    try:
        if _is_open(path):
            path.chmod(stat.S_IMODE(path.stat().st_mode) & ~0o077)
    except FileNotFoundError:
        pass
    except PermissionError:
        log.warning("Other users can read %s, and only its owner can change that: chmod go= %s", path, path)


def restrict_entries(folder: Path, own: re.Pattern[str]) -> None:
    """Restricts a folder whose entries all have Triga's `own` names, or else those entries alone."""
    if folder.is_dir() and _is_open(folder):
        entries = list(folder.iterdir())
        owned = [entry for entry in entries if own.fullmatch(entry.name)]
        for path in [folder] if len(owned) == len(entries) else owned:
            restrict(path)


def _is_open(path: Path) -> bool:
    return bool(path.stat().st_mode & 0o077)
