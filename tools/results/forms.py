"""What the walk over a result and the code that opens its objects say to each other."""

import functools
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

MAX_RESULT = 16 * 1024 * 1024
HIDDEN = "<hidden>"
"""Stands for a field that its class keeps out of sight, so that the model does not take it for empty."""


class TooLarge(Exception):
    """The result is over `MAX_RESULT`, or has no end."""


@dataclass(frozen=True)
class Unknown:
    """Takes the place of a value whose data cannot be had."""

    what: str
    fix: str = "Return a dict of the fields that matter, or give its class a to_dict() or a __str__()"


@dataclass(frozen=True)
class Fetched:
    """Rows that are still with their database. Fetching them is no part of the tool's work."""

    rows: Any
    columns: list[str] | None = None


def record(columns: Iterable[Any], values: Iterable[Any]) -> dict[str, Any]:
    return dict(zip(distinct(tuple(map(str, columns))), values, strict=True))


@functools.lru_cache(maxsize=64)
def distinct(columns: tuple[str, ...]) -> tuple[str, ...]:
    """A join may have two columns of one name. The second `id` becomes `id_2`."""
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
