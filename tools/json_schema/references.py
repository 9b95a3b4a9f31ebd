"""Follows a `$ref` within one document."""

import contextlib
import functools
from collections.abc import Iterator
from typing import Any
from urllib.parse import unquote

from .conform import Schema


class Unusable(Exception):
    """Says why something cannot be a tool."""


def pointed_at(reference: Any, root: Any) -> Any:
    if not isinstance(reference, str) or not (reference == "#" or reference.startswith("#/")):
        raise Unusable(
            f"it refers to {reference!r:.120}, outside the document, which is never fetched. "
            "Bundle the document into one file"
        )
    for step in unquote(reference).split("/")[1:]:
        step = step.replace("~1", "/").replace("~0", "~")
        try:
            root = root[int(step) if isinstance(root, list) else step]
        except (LookupError, TypeError, ValueError):
            raise Unusable(f"it refers to {reference!r:.120}, which does not exist") from None
    return root


class References:
    def __init__(self, root: Any) -> None:
        self._root = root

    def target(self, reference: Any) -> Any:
        try:
            return pointed_at(reference, self._root)
        except Unusable:
            found = self._elsewhere.get(str(reference), [])
            if not found or any(each != found[0] for each in found):
                raise
            return found[0]

    def find(self, reference: Any) -> Any:
        """None if there is no such target."""
        with contextlib.suppress(Unusable):
            return self.target(reference)

    def lineage(self, schema: Any) -> Iterator[Schema]:
        """The schema, and all that it refers to or extends."""
        unseen, seen = [schema], set()
        for each in unseen:  # which grows meanwhile
            if isinstance(each, dict) and id(each) not in seen:
                seen.add(id(each))
                yield each
                unseen += [self.find(each["$ref"])] if "$ref" in each else []
                unseen += each["allOf"] if isinstance(each.get("allOf"), list) else []

    @functools.cached_property
    def _elsewhere(self) -> dict[str, list[Any]]:
        """Targets by ID, by anchor, and in the `$defs` of a schema that was pasted into a larger one."""
        found: dict[str, list[Any]] = {}
        unseen = [self._root]
        for node in unseen:  # which grows meanwhile
            if isinstance(node, list):
                unseen += node
            elif isinstance(node, dict):
                unseen += node.values()
                for key, lead in (("$id", ""), ("$anchor", "#")):
                    if isinstance(node.get(key), str):
                        found.setdefault(lead + node[key], []).append(node)
                for key in ("$defs", "definitions"):
                    for name, each in node[key].items() if isinstance(node.get(key), dict) else ():
                        found.setdefault(f"#/{key}/{name}", []).append(each)
        return found
