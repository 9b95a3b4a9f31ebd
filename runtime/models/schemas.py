"""Tool names and JSON schemas in the form that every server takes."""

import functools
import hashlib
import itertools
import re
from typing import Any

_PORTABLE_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_-]{0,63}")
_MAPPED_NAME = re.compile(r".*_[0-9a-f]{12}")
_DEFINITIONS = ("$defs", "definitions")
_MOST_INLINED = 200
"""Definitions that refer to each other would be copied once for each path through them."""


@functools.lru_cache(1024)
def portable_name(name: str) -> str:
    """The hash keeps `a.b` and `a/b` apart, and needs no table, so history maps the same way.

    A name that looks like a mapped one is mapped too, so that it cannot be taken for another tool's.
    """
    if _PORTABLE_NAME.fullmatch(name) and not _MAPPED_NAME.fullmatch(name):
        return name
    stem = re.sub(r"^(?![A-Za-z_])|[^A-Za-z0-9_-]", "_", name)
    if len(stem) > 51:
        stem = f"{stem[:20]}_{stem[-30:]}"  # the end of a dotted name says most
    return f"{stem}_{hashlib.sha256(name.encode(errors='surrogatepass')).hexdigest()[:12]}"


def tool_parameters(schema: dict[str, Any]) -> dict[str, Any]:
    """An object schema with no choice at its root: one such tool would fail the whole request.

    The alternatives' properties all become optional. Arguments are still checked against the original.
    """
    schema = dict(inline_references(schema))
    properties = dict(schema.get("properties", {}))
    for keyword in ("allOf", "anyOf", "oneOf"):
        for branch in schema.pop(keyword, ()):
            branch = tool_parameters(branch) if isinstance(branch, dict) else {"properties": {}}
            for name, form in branch["properties"].items():
                known = properties.setdefault(name, form)
                if known != form:
                    properties[name] = {"allOf" if keyword == "allOf" else "anyOf": [known, form]}
            if keyword == "allOf" and branch.get("required"):
                schema["required"] = list(dict.fromkeys([*schema.get("required", ()), *branch["required"]]))
    return schema | {"type": "object", "properties": properties}


def inline_references(schema: dict[str, Any], *, prefix: str = "") -> dict[str, Any]:
    """Puts each definition where it is used: behind a `$ref`, vLLM returns nested objects as strings.

    Recursive definitions stay in `$defs`, with `prefix` before their names, so that those of several
    schemas can share one root.
    """
    definitions = {
        f"#/{section}/{name}": definition
        for section in _DEFINITIONS
        for name, definition in schema.get(section, {}).items()
        if isinstance(definition, dict)
    }
    if not definitions:
        return schema
    recursive: list[str] = []
    inlined = itertools.count()

    def new_name(reference: str) -> str:
        return prefix + reference.rpartition("/")[2]

    def expand(node: Any, within: tuple[str, ...]) -> Any:
        if isinstance(node, list):
            return [expand(item, within) for item in node]
        if not isinstance(node, dict):
            return node
        expanded = {key: expand(value, within) for key, value in node.items()}
        reference = node.get("$ref")
        if not isinstance(reference, str) or reference not in definitions:
            return expanded
        if reference in within or next(inlined) >= _MOST_INLINED:
            if reference not in recursive:
                recursive.append(reference)
            return expanded | {"$ref": f"#/$defs/{new_name(reference)}"}
        del expanded["$ref"]
        return expand(definitions[reference], (*within, reference)) | expanded

    root = expand({key: value for key, value in schema.items() if key not in _DEFINITIONS}, ())
    for reference in recursive:  # grows while it is walked
        root.setdefault("$defs", {})[new_name(reference)] = expand(definitions[reference], (reference,))
    return root
