"""`{{name.key}}` references in a planned call's arguments, to an item or a task's result, or part of one."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from ..runtime.output import UnusableReply
from ..tools.results import to_text

_REFERENCE = re.compile(r"\{\{ *([\w-]+)((?:\.[^.{} ]+)*) *\}\}")


def names_in(value: Any) -> Iterator[str]:
    """Yields the name of every task or item that the value refers to."""
    if isinstance(value, dict | list):
        for inner in value.values() if isinstance(value, dict) else value:
            yield from names_in(inner)
    elif isinstance(value, str):
        yield from (found[1] for found in _REFERENCE.finditer(value))


def fill_in(value: Any, known: Mapping[str, Any]) -> Any:
    """Replaces references. One that is a whole string keeps its type. Inserted text is not expanded again."""
    if isinstance(value, dict):
        return {name: fill_in(inner, known) for name, inner in value.items()}
    if isinstance(value, list):
        return [fill_in(inner, known) for inner in value]
    if not isinstance(value, str):
        return value
    if whole := _REFERENCE.fullmatch(value):
        return _look_up(whole, known)
    return _REFERENCE.sub(lambda found: to_text(_look_up(found, known)), value)


def _look_up(reference: re.Match[str], known: Mapping[str, Any]) -> Any:
    try:
        found = known[reference[1]]
        for step in reference[2].split(".")[1:]:
            found = found[int(step)] if isinstance(found, list) else found[step]
    except (LookupError, TypeError, ValueError):
        raise UnusableReply(f"Its arguments name {reference[0]:.100}, and there is no such value.") from None
    return found
