"""Joins the parts of a plain schema, and takes out the demands that no request could meet."""

from typing import Any

from .conform import Schema
from .keywords import NOTES, OF_LIST, OF_NAMED, OF_ONE, OF_THE_SAME_VALUE
from .references import References

_NUMBERS = {"integer", "number"}
_DEMANDS = OF_THE_SAME_VALUE - {"not", "if"}


def both(first: Any, second: Any) -> Any:
    """One schema for both, where they do not disagree. Neither models nor repairs read `allOf` well."""
    if first is True or second is False:
        return second
    if second is True or first is False:
        return first
    if _have_no_common_type(first, second):  # a subtype means to replace what it inherits
        return {"anyOf": [first, second]}
    shared = (first.keys() & second.keys()) - NOTES - {"properties", "required", "enum"}
    # Whoever puts a definition in its reference's place would lose one of two lists of properties.
    is_beside_reference = any(
        "$ref" in a and "properties" in b for a, b in ((first, second), (second, first))
    )
    if is_beside_reference and "$ref" in first:
        first, second = second, first
    if is_beside_reference or any(first[key] != second[key] for key in shared):
        return first | {"allOf": [*first.get("allOf", ()), second]}
    joined = second | first
    if "enum" in first and "enum" in second:
        joined["enum"] = [each for each in first["enum"] if each in second["enum"]] or first["enum"]
    if "required" in joined:
        joined["required"] = list(dict.fromkeys([*first.get("required", ()), *second.get("required", ())]))
    if "properties" in first and "properties" in second:
        ours, theirs = first["properties"], second["properties"]
        joined["properties"] = {
            name: both(ours.get(name, True), theirs.get(name, True)) for name in ours | theirs
        }
    return joined


def _have_no_common_type(first: Schema, second: Schema) -> bool:
    kinds = first.get("type"), second.get("type")
    return all(isinstance(kind, str) for kind in kinds) and len(set(kinds)) == 2 and set(kinds) != _NUMBERS


def or_null(part: Schema) -> Schema:
    notes = {key: value for key, value in part.items() if key in NOTES}
    rules = {key: value for key, value in part.items() if key not in NOTES}
    return {"anyOf": [rules, {"type": "null"}]} | notes if rules else part


def satisfiable(whole: Schema, *, without_read_only: bool) -> Schema:
    """It needs the whole schema, since one part may require a field of which only another part tells."""
    return _Settler(whole, without_read_only).part(whole, set(), False)


class _Settler:
    def __init__(self, whole: Schema, without_read_only: bool) -> None:
        self._references = References(whole)
        self._without_read_only = without_read_only

    def part(self, part: Any, hidden: set[str], is_shared: bool) -> Any:
        """`hidden` are the value's read-only fields. It `is_shared` if an outer part lists fields too."""
        if not isinstance(part, dict):
            return part
        hidden = hidden | self._read_only(part)
        part = self._own(part, hidden, is_shared)
        is_shared |= "properties" in part
        for key, value in part.items():
            outer = (hidden, is_shared) if key in _DEMANDS else (set(), False)
            if key in OF_LIST:
                part[key] = [self.part(each, *outer) for each in value]
            elif key in OF_NAMED or key == "$defs":
                part[key] = {name: self.part(each, *outer) for name, each in value.items()}
            elif key in OF_ONE:
                part[key] = self.part(value, *outer)
        return part

    def _own(self, part: Schema, hidden: set[str], is_shared: bool) -> Schema:
        part, listed = dict(part), part.get("properties", {})
        forms = [form for key in ("allOf", "anyOf", "oneOf") for form in part.get(key, ())]
        unmet = hidden | {name for form in forms for name in self._read_only(form) if name not in listed}
        if part.get("additionalProperties") is False and "patternProperties" not in part:
            # It would refuse the fields that the other parts list. Unknown ones are refused in any case.
            if any(map(_lists_fields, forms)) or (is_shared and listed):
                del part["additionalProperties"]
            else:
                unmet |= set(part.get("required", ())) - listed.keys()
        if listed:
            part["properties"] = {name: shape for name, shape in listed.items() if name not in hidden}
        if "required" in part:
            part["required"] = [name for name in part["required"] if name not in unmet]
        return part

    def _read_only(self, part: Any) -> set[str]:
        if not self._without_read_only:
            return set()
        lineage = self._references.lineage
        return {
            name
            for each in lineage(part)
            for name, shape in each.get("properties", {}).items()
            if any(form.get("readOnly") for form in lineage(shape))
        }


def _lists_fields(form: Any) -> bool:
    return isinstance(form, dict) and bool(form.keys() & {"properties", "$ref", "allOf", "anyOf", "oneOf"})
