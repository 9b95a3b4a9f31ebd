"""A key of a document's `paths`, which vendors fill with more than a path.

OpenAPI allows one operation for each path and method, so they tell others apart by a `#fragment`, which is
never sent, by a `?query`, which is, or by a `:verb`.
"""

import re
from bisect import bisect_left
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from urllib.parse import unquote_plus

from .request import TEMPLATE

_SPANNING = re.compile(r"\{(?:[+*]+([^{}]+)|([^{}=]+)(?:[+*]|=[^{}]*(?:/|\*\*)[^{}]*))\}")
"""`{+name}`, `{name+}` and `{name=shelves/*}`."""
_EXPANSION = re.compile(r"\{[?&]([^{}]*)\}")


@dataclass
class Address:
    path: str
    fixed: list[tuple[str, str | None]] = field(default_factory=list)
    """The pairs of the query that are always sent."""
    asked: dict[str, str] = field(default_factory=dict)
    """The key in the query for each variable there."""
    optional: list[str] = field(default_factory=list)
    """The keys of `{?page,size}`."""
    spanning: list[str] = field(default_factory=list)
    """The variables that may hold slashes."""


def address_of(key: str, variables: Collection[str] = ()) -> Address:
    """`variables` are the declared ones, which some write as `/:name`."""
    path, _, query = _EXPANSION.sub("", key.partition("#")[0]).strip().partition("?")
    spanning = [first or second for first, second in _SPANNING.findall(path)]
    path = _SPANNING.sub(lambda found: f"{{{found[1] or found[2]}}}", path).replace("=*}", "}")
    path = re.sub(
        r"(?<=/):(\w+)", lambda found: f"{{{found[1]}}}" if found[1] in variables else found[0], path
    )
    address = Address(path if path.startswith("/") or not path else f"/{path}", spanning=spanning)
    address.optional = [name.strip("* ") for names in _EXPANSION.findall(key) for name in names.split(",")]
    for name, sign, value in (pair.partition("=") for pair in query.split("&") if pair):
        if variable := TEMPLATE.fullmatch(value if sign else name):
            address.asked[variable[1]] = unquote_plus(name) if sign else variable[1]
        else:
            address.fixed.append((unquote_plus(name), unquote_plus(value) if sign else None))
    return address


class Rivals:
    """Finds the paths that an argument could turn another into, by adding segments or a `:verb`.

    The app may have left their operations out, or have given them stricter options.
    """

    def __init__(self, keys: Iterable[str]) -> None:
        self._shapes = sorted({_shape(address_of(key).path) for key in keys})

    def of(self, path: str, spanning: Collection[str]) -> list[str]:
        starts = [found.start() for found in TEMPLATE.finditer(path) if found[1] in spanning]
        if not starts and not path.endswith("}"):
            return []
        shape = _shape(path)
        lead = _shape(path[: starts[0]]) if starts else f"{shape}:"
        alike = self._shapes[bisect_left(self._shapes, lead) : bisect_left(self._shapes, f"{lead}\U0010ffff")]
        return [other for other in alike if len(TEMPLATE.sub("", other)) > len(TEMPLATE.sub("", shape))]


def _shape(path: str) -> str:
    return TEMPLATE.sub("{*}", path)
