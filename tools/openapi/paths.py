"""Parses the keys of a document's `paths`, in which vendors put more than a path.

OpenAPI allows one operation for each path and method, so vendors tell further ones apart by a `#fragment`,
which is never sent, by a `?query`, which is, or by a `:verb`.
"""

import re
from bisect import bisect_left
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from urllib.parse import unquote_plus

from .request import TEMPLATE

_SPANNING = re.compile(r"\{(?:[+*]+([^{}]+)|([^{}=]+)(?:[+*]|=[^{}]*(?:/|\*\*)[^{}]*))\}")
"""A variable that may span several segments: `{+name}`, `{name+}` or `{name=shelves/*}`."""
_EXPANSION = re.compile(r"\{[?&]([^{}]*)\}")


@dataclass
class PathKey:
    path: str
    fixed: list[tuple[str, str | None]] = field(default_factory=list)
    """The query parameters that are always sent."""
    query_variables: dict[str, str] = field(default_factory=dict)
    """The query parameter that each variable in the query fills."""
    optional: list[str] = field(default_factory=list)
    """The optional query parameters, as in `{?page,size}`."""
    spanning: list[str] = field(default_factory=list)
    """The variables that may hold slashes."""


def parse_path_key(key: str, variables: Collection[str] = ()) -> PathKey:
    """Parses a key of `paths`. `variables` are the declared path parameters, which some write as `/:name`."""
    path, _, query = _EXPANSION.sub("", key.partition("#")[0]).strip().partition("?")
    spanning = [first or second for first, second in _SPANNING.findall(path)]
    path = _SPANNING.sub(lambda found: f"{{{found[1] or found[2]}}}", path).replace("=*}", "}")
    path = re.sub(r"(?<=/):(\w+)", lambda m: f"{{{m[1]}}}" if m[1] in variables else m[0], path)
    parsed = PathKey(path if path.startswith("/") or not path else f"/{path}", spanning=spanning)
    parsed.optional = [name.strip("* ") for names in _EXPANSION.findall(key) for name in names.split(",")]
    for name, sign, value in (pair.partition("=") for pair in query.split("&") if pair):
        if variable := TEMPLATE.fullmatch(value if sign else name):
            parsed.query_variables[variable[1]] = unquote_plus(name) if sign else variable[1]
        else:
            parsed.fixed.append((unquote_plus(name), unquote_plus(value) if sign else None))
    return parsed


class PathConflicts:
    """Finds the other paths that an argument could turn a path into, by adding segments or a `:verb`.

    Such calls are refused, since the app may have excluded those operations or given them stricter options.
    """

    def __init__(self, keys: Iterable[str]) -> None:
        self._templates = sorted({_anonymized(parse_path_key(key).path) for key in keys})

    def of(self, path: str, spanning: Collection[str]) -> list[str]:
        starts = [found.start() for found in TEMPLATE.finditer(path) if found[1] in spanning]
        if not starts and not path.endswith("}"):
            return []
        template = _anonymized(path)
        prefix = _anonymized(path[: starts[0]]) if starts else f"{template}:"
        start, end = bisect_left(self._templates, prefix), bisect_left(self._templates, f"{prefix}\U0010ffff")
        alike = self._templates[start:end]
        return [other for other in alike if len(TEMPLATE.sub("", other)) > len(TEMPLATE.sub("", template))]


def _anonymized(path: str) -> str:
    return TEMPLATE.sub("{*}", path)
