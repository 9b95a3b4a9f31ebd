"""Makes a write into the copy of a deployed app fail, since whatever is written there would be lost.

File modes stop every process but root's, and workers in a container are often root. So SQLite's files are
also marked as read-only in their headers, and an audit hook refuses the writes that Python itself makes.
"""

import contextlib
import errno
import os
import shutil
import sqlite3
import sys
from pathlib import Path
from typing import IO, Any
from urllib.parse import unquote, urlsplit

_SQLITE_HEADER = b"SQLite format 3\0"
_WRITE_VERSION = 18  # an offset in the header. SQLite opens a file read-only if this byte is above 2
_WRITE_FLAGS = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC | os.O_APPEND
# For each audit event, the argument positions of every path that it changes and of that path's `dir_fd`.
_WRITE_EVENTS: dict[str, list[tuple[int, int | None]]] = {
    "open": [(0, None)],
    "sqlite3.connect": [(0, None)],
    "os.truncate": [(0, None)],
    "os.mkdir": [(0, 2)],
    "os.rmdir": [(0, 1)],
    "os.remove": [(0, 1)],
    "os.rename": [(0, 2), (1, 3)],
    "os.link": [(1, 3)],
    "os.symlink": [(1, 2)],
    "shutil.rmtree": [(0, 1)],
}


def seal(folder: Path) -> None:
    """Makes a folder's contents read-only. The folder stays writable, or some systems could not rename it."""
    for path in [path for path in folder.rglob("*") if path.is_file()]:
        with contextlib.suppress(FileNotFoundError):  # a write-ahead log that has just been checkpointed
            _seal_database(path)
    for path in list(folder.rglob("*")):
        path.chmod(0o555 if path.is_dir() else 0o444)


def remove_tree(folder: Path) -> None:
    """Removes a folder, if it is there, even if it holds read-only copies."""
    for inner, _, _ in os.walk(folder):
        with contextlib.suppress(OSError):
            os.chmod(inner, 0o700)
    shutil.rmtree(folder, ignore_errors=True)


def is_sqlite(file: IO[bytes]) -> bool:
    return file.read(len(_SQLITE_HEADER)) == _SQLITE_HEADER


def _seal_database(path: Path) -> None:
    with path.open("rb") as file:
        if not is_sqlite(file):
            return
    # With a write-ahead log, even a reader would have to create files beside it.
    with contextlib.suppress(sqlite3.Error), contextlib.closing(sqlite3.connect(path)) as database:
        database.execute("PRAGMA journal_mode=DELETE")
    with path.open("r+b") as file:
        file.seek(_WRITE_VERSION)
        file.write(b"\3")


def refuse_writes_into(folder: Path) -> None:
    """Installs an audit hook that refuses writes into the folder, for the rest of this process's life."""
    inside = os.path.realpath(folder) + os.sep

    def hook(event: str, args: tuple[Any, ...]) -> None:
        if event not in _WRITE_EVENTS or (event == "open" and not args[2] & _WRITE_FLAGS):
            return
        for at, base_at in _WRITE_EVENTS[event]:
            if isinstance(args[at], int):  # a file descriptor, which was checked when it was opened
                continue
            path = os.fsdecode(args[at])
            if base_at is not None and args[base_at] not in (None, -1) and not os.path.isabs(path):
                continue
            if event == "sqlite3.connect":
                path = _new_database(path)
                if not path:
                    continue
            if event == "os.mkdir" and os.path.isdir(path):  # it fails anyway, as `exist_ok` expects
                continue
            if os.path.realpath(path).startswith(inside):
                raise PermissionError(
                    errno.EROFS,
                    "A deployed app runs from a read-only copy of its folder. Keep what it writes at a path "
                    "outside that folder, or run it in place with `triga serve`",
                    os.path.basename(path),
                )

    sys.addaudithook(hook)


def _new_database(name: str) -> str:
    """Returns the file that connecting would create, or "". A shipped database refuses writes by itself."""
    path = unquote(urlsplit(name).path) if name.startswith("file:") else name
    is_in_memory = path == ":memory:" or "mode=memory" in name
    return "" if is_in_memory or (os.path.isfile(path) and os.path.getsize(path)) else path
