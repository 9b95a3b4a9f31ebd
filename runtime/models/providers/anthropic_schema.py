"""An output schema in the subset that Anthropic can enforce."""

from typing import Any

from ..schemas import inline_references

_KEPT = ("type", "enum", "const", "required", "description")


class _Inexpressible(Exception):
    pass


def closed_schema(schema: dict[str, Any]) -> dict[str, Any] | None:
    """Bounds are left out: the instructions state them, and the output is checked against the original.

    None for a recursive schema, a free-form value or a mapping, which closing would force to be empty.
    """
    try:
        return _closed(inline_references(schema))
    except _Inexpressible:
        return None


def _closed(node: Any) -> dict[str, Any]:
    if not isinstance(node, dict) or node.keys() & {"$ref", "allOf", "prefixItems", "patternProperties"}:
        raise _Inexpressible
    closed = {keyword: node[keyword] for keyword in _KEPT if keyword in node}
    if choices := node.get("anyOf") or node.get("oneOf"):
        if "properties" in node:
            raise _Inexpressible
        return {"anyOf": [_closed(choice) for choice in choices]}
    if not closed.keys() & {"type", "enum", "const"}:
        raise _Inexpressible
    kinds = node["type"] if isinstance(node.get("type"), list) else [node.get("type")]
    if "object" in kinds:
        if node.get("additionalProperties", "properties" not in node) is not False:
            raise _Inexpressible
        properties = {name: _closed(form) for name, form in node.get("properties", {}).items()}
        closed |= {"properties": properties, "additionalProperties": False}
    if "array" in kinds:
        closed["items"] = _closed(node.get("items"))
    return closed
