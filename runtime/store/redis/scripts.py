"""Joins the files in `lua/` into one library of Redis Functions, which a Redis loads once.

A script is the body of a function: it reads `args`, and returns a word or a table. Its first line holds its
flags. Its changes to records are written once it returns. A script that declares `no-writes` only reads.
One that fails while it works on a run answers with the error `DAMAGED RUN FAULT`.
"""

import functools
import hashlib
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from ...schema.records import RECORDS, WORKER_REQUIRED
from .keys import PREFIX

_FOLDER = Path(__file__).with_name("lua")
_SHARED = (
    *("keys", "records", "journal", "queues", "dispatch", "timers", "runs", "tasks", "calls", "decisions"),
    *("partitions", "shares", "scopes", "undos", "waits", "steering"),
    *("sessions", "rates", "budgets", "audit", "alerts", "tallies", "fan_outs", "versions", "damage"),
)
_LUA_TYPES = {str: "'string'", int: "'number'", bool: "'boolean'", list: "'table'"}

# Redis offers no Lua library while it loads this one, so the code is set up by the first call.
_REGISTER = """
local scripts
local function register(name, flags)
  local function callback(keys, argv)
    scripts = scripts or set_up()
    return scripts.run(scripts[name], flags[1] ~= 'no-writes', keys[1], argv[1], argv[2])
  end
  redis.register_function({function_name = LIBRARY .. '_' .. name, flags = flags, callback = callback})
end
"""


@dataclass(frozen=True)
class Library:
    name: str
    """It holds a digest of the code, so that two versions of Triga can share a Redis during an upgrade."""
    source: str

    def function(self, script: str) -> str:
        return f"{self.name}_{script}"


@functools.cache
def texts() -> dict[str, str]:
    """Returns the text of each `lua/GROUP/NAME.lua` by its name."""
    paths = sorted(path for path in _FOLDER.glob("*/*.lua") if path.parent.name != "shared")
    return {path.stem: path.read_text("utf-8") for path in paths}


def flags_of(text: str) -> list[str]:
    return text.partition("\n")[0].partition("flags=")[2].split()


@functools.cache
def library() -> Library:
    flags = {name: _lua_table(map(repr, flags_of(text))) for name, text in texts().items()}
    code = "\n".join([_set_up(texts()), _REGISTER, *(f"register('{name}', {flags[name]})" for name in flags)])
    name = f"{PREFIX}_{hashlib.sha256(code.encode()).hexdigest()[:12]}"
    return Library(name, f"#!lua name={name}\nlocal LIBRARY = '{name}'\n{code}")


@functools.cache
def standalone(text: str) -> str:
    """Returns a script for EVAL. Unlike a function, it sets up the shared code at each call."""
    shebang, is_change = text.partition("\n")[0], str("no-writes" not in flags_of(text)).lower()
    run = f"local scripts = set_up() return scripts.run(scripts.only, {is_change}, KEYS[1], ARGV[1])"
    return "\n".join([shebang, _set_up({"only": text}), run])


def _set_up(scripts: Mapping[str, str]) -> str:
    """Returns the Lua function `set_up`, which runs the shared code and returns the scripts as functions."""
    lines = ["local function set_up()", *_record_tables()]
    lines += ((_FOLDER / "shared" / f"{name}.lua").read_text("utf-8") for name in _SHARED)
    lines.append("return {run = damage.run_script,")
    for name, text in scripts.items():
        lines += f"{name} = function()", text.partition("\n")[2], "end,"
    return "\n".join([*lines, "} end"])


def _record_tables() -> Iterator[str]:
    """Yields `schema/records.py` as Lua."""
    yield "local TRANSITIONS, STATES, FIELDS, REQUIRED = {}, {}, {}, {}"
    for kind, record in RECORDS.items():
        moves = record.transitions
        yield f"TRANSITIONS.{kind} = {_lua_table(f'{state} = {_lua_set(moves[state])}' for state in moves)}"
        yield f"STATES.{kind} = {_lua_set(sorted({to for following in moves.values() for to in following}))}"
        yield f"FIELDS.{kind} = {_lua_set(record.fields)}"
    required = {kind: record.required for kind, record in RECORDS.items()} | {"worker": WORKER_REQUIRED}
    for kind, fields in required.items():
        yield f"REQUIRED.{kind} = {_lua_table(f'{name} = {_LUA_TYPES[of]}' for name, of in fields.items())}"


def _lua_set(names: Iterable[str]) -> str:
    return _lua_table(f"['{name}'] = true" for name in names)


def _lua_table(entries: Iterable[str]) -> str:
    return f"{{{', '.join(entries)}}}"
