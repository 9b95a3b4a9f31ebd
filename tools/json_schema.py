"""Others' JSON schemas, of any draft or of OpenAPI, as plain and self-contained ones of draft 2020-12."""

import re
from typing import Any
from urllib.parse import unquote

from .conform import Schema

_MOST_INLINED = 1_000
_MOST_PARTS = 10_000
_MAX_DEPTH = 64

_OF_ONE = {"items", "additionalProperties", "not", "if", "then", "else", "contains", "propertyNames"}
_OF_LIST = {"allOf", "anyOf", "oneOf", "prefixItems"}
_OF_NAMED = {"properties", "patternProperties", "dependentSchemas"}
_NOTES = {"description", "default", "examples", "deprecated", "format", "readOnly", "contentMediaType"}
_RULES = {
    "type", "enum", "const", "required", "dependentRequired", "pattern", "minLength", "maxLength", "minimum",
    "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf", "minItems", "maxItems", "uniqueItems",
    "minContains", "maxContains", "minProperties", "maxProperties",
}  # fmt: skip


class Unusable(Exception):
    """Says why something cannot be a tool."""


class _TooLarge(Unusable):
    def __init__(self) -> None:
        super().__init__(f"its schema has over {_MOST_PARTS:,} parts, or nests over {_MAX_DEPTH} deep")


def pointed_at(reference: Any, root: Any) -> Any:
    if not isinstance(reference, str) or not (reference == "#" or reference.startswith("#/")):
        raise Unusable(f"it refers to {reference!r:.120}, outside the document, which is never fetched")
    for step in unquote(reference).split("/")[1:]:
        step = step.replace("~1", "/").replace("~0", "~")
        try:
            root = root[int(step) if isinstance(root, list) else step]
        except (LookupError, TypeError, ValueError):
            raise Unusable(f"it refers to {reference!r:.120}, which does not exist") from None
    return root


def simplified(schema: Schema, root: Any, *, without_read_only: bool = False) -> Schema:
    """References into `root` are inlined. Those that recur, or all if there are too many, go to `$defs`."""
    try:
        return _Simplifier(root, without_read_only, inlines=True).whole(schema)
    except _TooLarge:
        return _Simplifier(root, without_read_only, inlines=False).whole(schema)


class _Simplifier:
    def __init__(self, root: Any, without_read_only: bool, *, inlines: bool) -> None:
        self._root = root
        self._without_read_only = without_read_only
        self._inlines = inlines
        self._room = _MOST_INLINED if inlines else _MOST_PARTS
        self._defined: list[str] = []

    def whole(self, schema: Schema) -> Schema:
        whole, definitions = self._part(schema, (), 0), {}
        for reference in self._defined:  # which grows meanwhile
            target = pointed_at(reference, self._root)
            definitions[self._name(reference)] = self._part(target, (reference,), 0)
        return whole | {"$defs": definitions} if definitions else whole

    def _name(self, reference: str) -> str:
        if reference not in self._defined:
            self._defined.append(reference)
        stem = re.sub(r"\W", "", reference.rpartition("/")[2], flags=re.ASCII)
        return f"{stem}_{self._defined.index(reference) + 1}"

    def _part(self, schema: Any, within: tuple[str, ...], depth: int) -> Any:
        self._room -= 1
        if self._room < 0 or depth > _MAX_DEPTH:
            raise _TooLarge
        if isinstance(schema, bool):
            return schema
        if not isinstance(schema, dict) or "$dynamicRef" in schema:
            raise Unusable("a part of its schema is no schema, or is a $dynamicRef")
        part: Schema = {}
        for key, value in schema.items():
            if key in _OF_LIST or (key == "items" and isinstance(value, list)):
                key = "prefixItems" if key == "items" else key
                part[key] = [self._part(each, within, depth + 1) for each in value]
            elif key in _OF_ONE:
                part[key] = self._part(value, within, depth + 1)
            elif key in _OF_NAMED:
                part[key] = {name: self._part(each, within, depth + 1) for name, each in value.items()}
            elif key in _RULES or key in _NOTES:
                part[key] = value
        _modernise(part)
        if _has_unlisted_properties(schema):
            part.setdefault("additionalProperties", True)
        others = part.pop("allOf", [])
        if "$ref" in schema:
            target = pointed_at(reference := schema["$ref"], self._root)
            if reference in within or not (self._inlines or depth <= 1):
                part["$ref"] = f"#/$defs/{self._name(reference)}"
            else:
                others.append(self._part(target, (*within, reference), depth + 1))
        for other in others:
            part = _both(part, other)
        if self._without_read_only:
            _drop_read_only(part)
        return _or_null(part) if schema.get("nullable") is True else part


def _has_unlisted_properties(schema: Schema) -> bool:
    """Whether it says so with a keyword that is not kept, as a base type does that has subtypes."""
    is_base = "discriminator" in schema and not schema.keys() & {"oneOf", "anyOf"}
    is_open = schema.get("unevaluatedProperties", False) is not False
    return is_base or is_open or schema.get("x-kubernetes-preserve-unknown-fields") is True


def _modernise(part: Schema) -> None:
    for bound, exclusive in (("minimum", "exclusiveMinimum"), ("maximum", "exclusiveMaximum")):
        if isinstance(part.get(exclusive), bool) and part.pop(exclusive) and bound in part:
            part[exclusive] = part.pop(bound)
    for key in ("required", "examples"):  # often misused as a flag and as a map
        if key in part and not (isinstance(part[key], list) and part[key]):
            del part[key]
    if "properties" in part:
        part.setdefault("type", "object")


def _both(first: Any, second: Any) -> Any:
    """One schema for both, where they do not disagree. Neither models nor repairs read `allOf` well."""
    if first is True or second is False:
        return second
    if second is True or first is False:
        return first
    shared = (first.keys() & second.keys()) - _NOTES - {"properties", "required"}
    if any(first[key] != second[key] for key in shared):
        return first | {"allOf": [*first.get("allOf", ()), second]}
    both = second | first
    if "required" in both:
        both["required"] = list(dict.fromkeys([*first.get("required", ()), *second.get("required", ())]))
    if "properties" in first and "properties" in second:
        ours, theirs = first["properties"], second["properties"]
        both["properties"] = {
            name: _both(ours.get(name, True), theirs.get(name, True)) for name in ours | theirs
        }
    return both


def _drop_read_only(part: Schema) -> None:
    for name, shape in list(part.get("properties", {}).items()):
        if isinstance(shape, dict) and shape.get("readOnly"):
            del part["properties"][name]
            part["required"] = [each for each in part.get("required", ()) if each != name]


def _or_null(part: Schema) -> Schema:
    notes = {key: value for key, value in part.items() if key in _NOTES}
    rules = {key: value for key, value in part.items() if key not in _NOTES}
    return {"anyOf": [rules, {"type": "null"}]} | notes if rules else part


def as_parameters(schema: Schema) -> Schema:
    """An object with no choice of forms at its root, which some providers refuse."""
    if schema.get("type", "object") != "object":
        raise Unusable("its parameters are not an object")
    root, properties = dict(schema), {}
    for form in (form for key in ("allOf", "anyOf", "oneOf") for form in root.pop(key, ())):
        for name, shape in form.get("properties", {}).items() if isinstance(form, dict) else ():
            if shape not in properties.setdefault(name, []):
                properties[name].append(shape)
    lifted = {name: forms[0] if len(forms) == 1 else {"anyOf": forms} for name, forms in properties.items()}
    shapes = {
        name: {} if shape is True else shape for name, shape in (lifted | root.get("properties", {})).items()
    }
    return root | {"type": "object", "properties": {n: s for n, s in shapes.items() if s is not False}}
