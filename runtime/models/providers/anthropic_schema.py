"""Reduces an output schema to the subset that Anthropic can enforce."""

from typing import Any

from ..schemas import inline_references

_KEPT = ("type", "enum", "const", "required", "description")


class _Unsupported(Exception):
    pass


def closed_schema(schema: dict[str, Any]) -> dict[str, Any] | None:
    """Returns the schema with closed objects and no bounds, or None if it cannot be expressed that way.

    The instructions still state the bounds, and the output is validated against the original. Recursive
    schemas give None, as do free-form values and mappings, which closing would force to be empty.
    """
    try:
        return _closed(inline_references(schema))
    except _Unsupported:
        return None


def _closed(node: Any) -> dict[str, Any]:
    if not isinstance(node, dict) or node.keys() & {"$ref", "allOf", "prefixItems", "patternProperties"}:
        raise _Unsupported
    closed = {keyword: node[keyword] for keyword in _KEPT if keyword in node}
    if choices := node.get("anyOf") or node.get("oneOf"):
        if "properties" in node:
            raise _Unsupported
        return {"anyOf": [_closed(choice) for choice in choices]}
    if not closed.keys() & {"type", "enum", "const"}:
        raise _Unsupported
    kinds = node["type"] if isinstance(node.get("type"), list) else [node.get("type")]
    if "object" in kinds:
        if node.get("additionalProperties", "properties" not in node) is not False:
            raise _Unsupported
        properties = {name: _closed(subschema) for name, subschema in node.get("properties", {}).items()}
        closed |= {"properties": properties, "additionalProperties": False}
    if "array" in kinds:
        closed["items"] = _closed(node.get("items"))
    return closed
