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
from typing import Any
from urllib.parse import unquote, urlsplit

SQLITE = b"SQLite format 3\0"
_WRITE_VERSION = 18  # the place in the header. SQLite only reads a file that has more than 2 there
_WRITING = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC | os.O_APPEND
# Where an event's arguments have each path that it changes, and the descriptor which that is relative to.
_CHANGES: dict[str, list[tuple[int, int | None]]] = {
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
    """Covers what is in it. The folder itself stays writable, or some systems could not rename it."""
    for path in [path for path in folder.rglob("*") if path.is_file()]:
        with contextlib.suppress(FileNotFoundError):  # a write-ahead log, which has just been folded in
            _seal_database(path)
    for path in list(folder.rglob("*")):
        path.chmod(0o555 if path.is_dir() else 0o444)


def remove_tree(folder: Path) -> None:
    """Removes a folder, if it is there, with any sealed copies in it."""
    for inner, _, _ in os.walk(folder):
        with contextlib.suppress(OSError):
            os.chmod(inner, 0o700)
    shutil.rmtree(folder, ignore_errors=True)


def _seal_database(path: Path) -> None:
    with path.open("rb") as file:
        if file.read(len(SQLITE)) != SQLITE:
            return
    # With a write-ahead log, even a reader would have to create files beside it.
    with contextlib.suppress(sqlite3.Error), contextlib.closing(sqlite3.connect(path)) as database:
        database.execute("PRAGMA journal_mode=DELETE")
    with path.open("r+b") as file:
        file.seek(_WRITE_VERSION)
        file.write(b"\3")


def refuse_writes_into(folder: Path) -> None:
    """Holds for the rest of this process's life."""
    inside = os.path.realpath(folder) + os.sep

    def hook(event: str, args: tuple[Any, ...]) -> None:
        if event not in _CHANGES or (event == "open" and not args[2] & _WRITING):
            return
        for at, base_at in _CHANGES[event]:
            if isinstance(args[at], int):  # a descriptor, whose opening was judged
                continue
            path = os.fsdecode(args[at])
            if base_at is not None and args[base_at] not in (None, -1) and not os.path.isabs(path):
                continue
            if event == "sqlite3.connect" and not (path := _new_database(path)):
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
    """The file that connecting would create, if any. One that was shipped refuses writes by itself."""
    path = unquote(urlsplit(name).path) if name.startswith("file:") else name
    is_in_memory = path == ":memory:" or "mode=memory" in name
    return "" if is_in_memory or (os.path.isfile(path) and os.path.getsize(path)) else path
