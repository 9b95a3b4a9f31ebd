"""Joins each file in `lua/` to the shared code, to make the script that Redis runs.

A script is the body of a function: it reads `args`, and returns a word or a table. What it changed
in records is written once it returns. One that declares `no-writes` only reads.
"""

import functools
import hashlib
from dataclasses import dataclass
from pathlib import Path

from . import keys

_FOLDER = Path(__file__).with_name("lua")
_SHARED = (
    *("records", "journal", "queues", "signals", "runs", "tasks", "calls", "decisions", "sessions"),
    *("rates", "budgets", "oversight", "fans", "versions"),
)


@dataclass(frozen=True)
class Script:
    source: str
    sha: str


@functools.cache
def script(name: str) -> Script:
    shebang, body = (_FOLDER / f"{name}.lua").read_text("utf-8").split("\n", 1)
    commit = "" if "no-writes" in shebang else "runs.review_all()\nrecords.commit()\n"
    source = (
        f"{shebang}\n{_shared()}\nlocal function change()\n{body}\nend\n"
        f"local answer = change()\n{commit}return cjson.encode(answer)"
    )
    return Script(source, hashlib.sha1(source.encode(), usedforsecurity=False).hexdigest())


@functools.cache
def _shared() -> str:
    return keys.LUA + "\n".join((_FOLDER / "shared" / f"{name}.lua").read_text("utf-8") for name in _SHARED)
