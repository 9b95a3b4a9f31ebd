"""Validation helpers that the definitions of tools, pools and agents share."""

import functools
import inspect
import math
import re
import sys
import sysconfig
from pathlib import Path
from typing import Any

from ..errors import DefinitionError

NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_-]{0,63}")
TOOL_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_.-]{0,127}")


def check_name(kind: str, name: Any) -> None:
    if not isinstance(name, str) or not NAME.fullmatch(name):
        raise DefinitionError(
            f"{name!r:.80} cannot name {kind}. Use up to 64 letters, digits, '_' or '-', "
            "starting with a letter."
        )


def check_tool_name(place: str, name: Any) -> None:
    """Checks a tool's name. It may hold dots, unlike names that become parts of task IDs and queues."""
    if not isinstance(name, str) or not TOOL_NAME.fullmatch(name):
        raise DefinitionError(
            f"{name!r:.150} cannot name a tool ({place}). Use up to 128 letters, digits, '_', '-' or '.', "
            "starting with a letter."
        )


def is_positive(value: Any) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool) and 0 < value < math.inf


def place_of(function: Any) -> str:
    """Returns the file and line at which a function is defined, for error messages."""
    function = function.func if isinstance(function, functools.partial) else function
    code = getattr(inspect.unwrap(function), "__code__", None)
    return f"{code.co_filename}:{code.co_firstlineno}" if code else repr(function)


def is_library(file: Path | str) -> bool:
    """Whether the file was installed: with Python, or as a package or a package's command."""
    path = Path(file)
    is_command = path.parent == Path(sys.executable).parent
    is_standard = path.is_relative_to(sysconfig.get_path("stdlib"))
    return is_command or is_standard or not {"site-packages", "dist-packages"}.isdisjoint(path.parts)


def takes_one_argument(function: Any) -> bool:
    return not isinstance(function, type) and callable(function) and _accepts(function, "one")


def takes_two_arguments(function: Any) -> bool:
    """Returns whether a function can be called with its first two parameters alone, by their names."""
    if not (callable(function) and _accepts(function, "one", "two")):
        return False
    first = list(inspect.signature(function).parameters.values())[:2]
    return all(each.kind is each.POSITIONAL_OR_KEYWORD for each in first)


def needs_arguments(function: Any) -> bool:
    return not _accepts(function)


def _accepts(function: Any, *arguments: Any) -> bool:
    try:
        inspect.signature(function).bind(*arguments)
    except TypeError:
        return False
    except ValueError:  # a function written in C may have no signature
        pass
    return True


def is_strings(value: Any) -> bool:
    return isinstance(value, list | tuple) and all(isinstance(each, str) for each in value)
