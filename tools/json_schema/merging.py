"""Merges normalized schemas, and removes the constraints that no request could satisfy."""

from itertools import permutations
from typing import Any

from .conform import Schema
from .keywords import ANNOTATIONS, HAS_SCHEMA, HAS_SCHEMA_LIST, HAS_SCHEMA_MAP, IN_PLACE
from .references import References

_NUMBERS = {"integer", "number"}
_CONSTRAINING = IN_PLACE - {"not", "if"}


def merge(first: Any, second: Any) -> Any:
    """Merges two schemas. Only a conflict becomes `allOf`, which models and `conform` handle poorly."""
    if first is True or second is False:
        return second
    if second is True or first is False:
        return first
    if _have_no_common_type(first, second):  # a subtype that changes the type overrides its base
        return {"anyOf": [first, second]}
    shared = (first.keys() & second.keys()) - ANNOTATIONS - {"properties", "required", "enum"}
    # A consumer that inlines the `$ref` would overwrite one of the two sets of properties.
    is_beside_reference = any("$ref" in a and "properties" in b for a, b in permutations((first, second)))
    if is_beside_reference and "$ref" in first:
        first, second = second, first
    if is_beside_reference or any(first[key] != second[key] for key in shared):
        return first | {"allOf": [*first.get("allOf", ()), second]}
    merged = second | first
    if "enum" in first and "enum" in second:
        merged["enum"] = [each for each in first["enum"] if each in second["enum"]] or first["enum"]
    if "required" in merged:
        merged["required"] = list(dict.fromkeys([*first.get("required", ()), *second.get("required", ())]))
    if "properties" in first and "properties" in second:
        ours, theirs = first["properties"], second["properties"]
        merged["properties"] = {
            name: merge(ours.get(name, True), theirs.get(name, True)) for name in ours | theirs
        }
    return merged


def _have_no_common_type(first: Schema, second: Schema) -> bool:
    types = first.get("type"), second.get("type")
    return all(isinstance(each, str) for each in types) and len(set(types)) == 2 and set(types) != _NUMBERS


def or_null(schema: Schema) -> Schema:
    annotations = {key: value for key, value in schema.items() if key in ANNOTATIONS}
    assertions = {key: value for key, value in schema.items() if key not in ANNOTATIONS}
    return {"anyOf": [assertions, {"type": "null"}]} | annotations if assertions else schema


def make_satisfiable(root: Schema, *, without_read_only: bool) -> Schema:
    """Removes impossible constraints. One subschema may require a property that only another describes."""
    return _Relaxer(root, without_read_only).relax(root, set(), False)


class _Relaxer:
    def __init__(self, root: Schema, without_read_only: bool) -> None:
        self._references = References(root)
        self._without_read_only = without_read_only

    def relax(self, schema: Any, hidden: set[str], is_shared: bool) -> Any:
        """Relaxes recursively. `hidden` are read-only; `is_shared` means a parent lists properties too."""
        if not isinstance(schema, dict):
            return schema
        hidden = hidden | self._read_only(schema)
        schema = self._relax_one(schema, hidden, is_shared)
        is_shared |= "properties" in schema
        for key, value in schema.items():
            outer = (hidden, is_shared) if key in _CONSTRAINING else (set(), False)
            if key in HAS_SCHEMA_LIST:
                schema[key] = [self.relax(each, *outer) for each in value]
            elif key in HAS_SCHEMA_MAP or key == "$defs":
                schema[key] = {name: self.relax(each, *outer) for name, each in value.items()}
            elif key in HAS_SCHEMA:
                schema[key] = self.relax(value, *outer)
        return schema

    def _relax_one(self, schema: Schema, hidden: set[str], is_shared: bool) -> Schema:
        schema, listed = dict(schema), schema.get("properties", {})
        subschemas = [sub for key in ("allOf", "anyOf", "oneOf") for sub in schema.get(key, ())]
        unmet = hidden | {name for sub in subschemas for name in self._read_only(sub) if name not in listed}
        if schema.get("additionalProperties") is False and "patternProperties" not in schema:
            # It would reject the other subschemas' properties. `unknown_keys` still rejects the rest.
            if any(map(_has_properties, subschemas)) or (is_shared and listed):
                del schema["additionalProperties"]
            else:
                unmet |= set(schema.get("required", ())) - listed.keys()
        if listed:
            schema["properties"] = {name: prop for name, prop in listed.items() if name not in hidden}
        if "required" in schema:
            schema["required"] = [name for name in schema["required"] if name not in unmet]
        return schema

    def _read_only(self, schema: Any) -> set[str]:
        if not self._without_read_only:
            return set()
        with_bases = self._references.with_bases
        return {
            name
            for each in with_bases(schema)
            for name, prop in each.get("properties", {}).items()
            if any(sub.get("readOnly") for sub in with_bases(prop))
        }


def _has_properties(sub: Any) -> bool:
    return isinstance(sub, dict) and bool(sub.keys() & {"properties", "$ref", "allOf", "anyOf", "oneOf"})
