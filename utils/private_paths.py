"""Makes Triga's files private to their owner, whatever the umask.

Modes are set per path: a umask would also affect the user's tools, and a folder may hold the user's files.
"""

import contextlib
import logging
import re
import stat
from pathlib import Path

log = logging.getLogger(__name__)


def make_file(path: Path) -> None:
    """Creates a private file. An existing one is never opened, since closing it drops SQLite's locks."""
    with contextlib.suppress(FileExistsError):
        path.touch(0o600, exist_ok=False)
    restrict(path)


def restrict(path: Path) -> None:
    """Removes all permissions of the group and of others. The path need not exist."""
    try:
        if _is_shared(path):
            path.chmod(stat.S_IMODE(path.stat().st_mode) & ~0o077)
    except FileNotFoundError:
        pass
    except PermissionError:
        log.warning("Other users can read %s, and only its owner can change that: chmod go= %s", path, path)


def restrict_entries(folder: Path, own: re.Pattern[str]) -> None:
    """Restricts the folder if all its entries match `own`, Triga's names, and otherwise those that do."""
    if folder.is_dir() and _is_shared(folder):
        entries = list(folder.iterdir())
        owned = [entry for entry in entries if own.fullmatch(entry.name)]
        for path in [folder] if len(owned) == len(entries) else owned:
            restrict(path)


def _is_shared(path: Path) -> bool:
    return bool(path.stat().st_mode & 0o077)
