"""The types and helpers that the modules of this package share."""

import functools
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

MAX_RESULT = 16 * 1024 * 1024
HIDDEN = "<hidden>"
"""The placeholder for a field that its class hides, so that the model does not take it for empty."""


class TooLarge(Exception):
    """The result is over `MAX_RESULT`, or has no end."""


@dataclass(frozen=True)
class Unconvertible:
    """The placeholder for a value that cannot be converted, with advice for the tool's author."""

    what: str
    fix: str = "Return a dict of the fields that matter, or give its class a to_dict() or a __str__()"


@dataclass(frozen=True)
class LazyItems:
    """An iterable that may be endless. An error in it counts as the tool's own."""

    source: Any


@dataclass(frozen=True)
class LazyRows:
    """Rows that are still in their database. An error in fetching them does not count as the tool's."""

    source: Any
    columns: list[str] | None = None


def record(columns: Iterable[Any], values: Iterable[Any]) -> dict[str, Any]:
    return dict(zip(distinct(tuple(map(str, columns))), values, strict=True))


@functools.lru_cache(maxsize=64)
def distinct(columns: tuple[str, ...]) -> tuple[str, ...]:
    """Makes column names unique. If a join has two columns named `id`, the second becomes `id_2`."""
    taken, counts, names = set(columns), dict[str, int](), []
    for column in columns:
        name = column
        while column in counts and name in taken:
            counts[column] += 1
            name = f"{column}_{counts[column]}"
        counts.setdefault(column, 1)
        taken.add(name)
        names.append(name)
    return tuple(names)
