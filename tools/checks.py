"""The checks that every kind of definition shares."""

import functools
import inspect
import math
import re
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
    """Looser than other names, which become parts of task IDs and queues, where a dot has a meaning."""
    if not isinstance(name, str) or not TOOL_NAME.fullmatch(name):
        raise DefinitionError(
            f"{name!r:.150} cannot name a tool ({place}). Use up to 128 letters, digits, '_', '-' or '.', "
            "starting with a letter."
        )


def is_positive(value: Any) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool) and 0 < value < math.inf


def place_of(function: Any) -> str:
    """Where a function was written, for a message to its author."""
    function = function.func if isinstance(function, functools.partial) else function
    code = getattr(inspect.unwrap(function), "__code__", None)
    return f"{code.co_filename}:{code.co_firstlineno}" if code else repr(function)


def takes_one_argument(function: Any) -> bool:
    return not isinstance(function, type) and callable(function) and _players(function, "one")


def needs_arguments(function: Any) -> bool:
    return not _players(function)


def _players(function: Any, *arguments: Any) -> bool:
    try:
        inspect.signature(function).bind(*arguments)
    except TypeError:
        return False
    except ValueError:  # it is written in C, and does not say
        pass
    return True
