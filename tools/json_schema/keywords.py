"""The keywords of one schema, however they were written, as valid ones of draft 2020-12.

A keyword with no clear meaning is left out. That only lets more through, and the server has the last word.
"""

import json
import math
import re
from collections.abc import Callable, Iterator
from typing import Any

from .conform import Schema, conform

OF_ONE = {"items", "additionalProperties", "not", "if", "then", "else", "contains", "propertyNames"}
OF_LIST = {"allOf", "anyOf", "oneOf", "prefixItems"}
OF_NAMED = {"properties", "patternProperties", "dependentSchemas"}
OF_THE_SAME_VALUE = {"allOf", "anyOf", "oneOf", "not", "if", "then", "else", "dependentSchemas"}
NOTES = {"description", "default", "examples", "deprecated", "format", "readOnly", "contentMediaType"}

_SPELLINGS = {
    "string": "str text file binary date datetime date-time uuid",
    "integer": "int long int32 int64",
    "number": "float double decimal",
    "boolean": "bool",
    "array": "list tuple",
    "object": "dict map",
    "null": "none",
}
_TYPES = {spelling: kind for kind, others in _SPELLINGS.items() for spelling in (kind, *others.split())}
_BOUNDS = {"exclusiveMinimum": "minimum", "exclusiveMaximum": "maximum"}
_COUNTS = [end + what for end in ("min", "max") for what in ("Length", "Items", "Contains", "Properties")]
_NOTHING: Any = object()


def mended(schema: Any) -> Schema:
    """The schemas within it are left as they are."""
    if not isinstance(schema, dict):
        schema = {"type": schema}  # as in `"properties": {"name": "string"}`
    part = {}
    for key, value in _modern(schema):
        if key in _READERS and (value := _READERS[key](value)) is not _NOTHING:
            part[key] = value
    flagged = [name for name, shape in part.get("properties", {}).items() if has_flag(shape, "required")]
    if flagged:
        part["required"] = list(dict.fromkeys([*part.get("required", ()), *flagged]))
    for exclusive, bound in _BOUNDS.items():
        if has_flag(schema, exclusive) and bound in part:
            part[exclusive] = part.pop(bound)
    if schema.get("type") in ("file", "binary"):
        part["format"] = "binary"
    if "properties" in part:
        part.setdefault("type", "object")
    if "enum" in part and isinstance(part.get("type"), str):
        _reconcile_enum(part)
    return part


def has_flag(holder: Any, name: str) -> bool:
    return isinstance(holder, dict) and _flag(holder.get(name)) is True


def _modern(schema: Schema) -> Iterator[tuple[str, Any]]:
    is_tuple = isinstance(schema.get("items"), list)
    for key, value in schema.items():
        if is_tuple and key in ("items", "additionalItems"):
            yield "prefixItems" if key == "items" else "items", value
        elif key == "properties" and isinstance(value, list):  # of names, or of schemas with a name
            shapes = [each if isinstance(each, dict) else {"name": each} for each in value]
            yield key, {each["name"]: each for each in shapes if isinstance(each.get("name"), str)}
        elif key == "dependencies" and isinstance(value, dict):
            yield "dependentRequired", value
            yield "dependentSchemas", {name: each for name, each in value.items() if isinstance(each, dict)}
        else:
            yield key, value


def _reconcile_enum(part: Schema) -> None:
    """No value would fit `type: string` with `enum: [1, 2]`, which is what YAML without quotes gives."""
    kind, choices = part["type"], part["enum"]
    if kind == "array" and not any(isinstance(each, list) for each in choices):
        items = part.get("items")
        part["items"] = {"enum": part.pop("enum")} | (items if isinstance(items, dict) else {})
    elif kind == "string":
        part["enum"] = [json.dumps(each) if isinstance(each, int | float) else each for each in choices]
    elif kind != "array":
        part["enum"] = [conform(each, {"type": kind}) for each in choices]
        if any(isinstance(each, str) for each in part["enum"]):
            del part["type"]


def _type(value: Any) -> Any:
    kinds = [_TYPES.get(str(each).lower()) for each in (value if isinstance(value, list) else [value])]
    if value is None or not kinds or None in kinds:
        return _NOTHING
    return list(dict.fromkeys(kinds)) if isinstance(value, list) else kinds[0]


def _number(value: Any) -> Any:
    value = conform(value, {"type": "number"}) if isinstance(value, str) else value
    return value if type(value) is int or (type(value) is float and math.isfinite(value)) else _NOTHING


def _count(value: Any) -> Any:
    value = _number(value)
    return int(value) if value is not _NOTHING and value >= 0 else _NOTHING


def _step(value: Any) -> Any:
    value = _number(value)
    return value if value is not _NOTHING and value > 0 else _NOTHING


def _flag(value: Any) -> Any:
    value = conform(value, {"type": "boolean"}) if isinstance(value, str) else value
    return value if isinstance(value, bool) else _NOTHING


def _text(value: Any) -> Any:
    return value if isinstance(value, str) else _NOTHING


def _pattern(value: Any) -> Any:
    """Some are written as JavaScript's literals, between slashes."""
    if isinstance(value, str) and (literal := re.fullmatch(r"/(\^.*|.*\$)/([gimsu]*)", value)):
        return f"(?i){literal[1]}" if "i" in literal[2] else literal[1]
    return _text(value)


def _names(value: Any) -> Any:
    if not isinstance(value, list):
        return _NOTHING
    return list(dict.fromkeys(str(each) for each in value if type(each) in (str, int))) or _NOTHING


def _names_by_name(value: Any) -> Any:
    if not isinstance(value, dict):
        return _NOTHING
    return {name: names for name, each in value.items() if (names := _names(each)) is not _NOTHING}


def _data(value: Any) -> Any:
    """One NaN in one tool's schema would have a provider refuse every request."""
    try:
        json.dumps(value, allow_nan=False)
    except (TypeError, ValueError):
        return _NOTHING
    return value


def _list(value: Any) -> Any:
    return value if isinstance(value, list) and value else _NOTHING


def _schema(value: Any) -> Any:
    return value if isinstance(value, dict) or _type(value) is not _NOTHING else _flag(value)


_READERS: dict[str, Callable[[Any], Any]] = {
    **dict.fromkeys(OF_ONE, _schema),
    **dict.fromkeys(OF_LIST, _list),
    **dict.fromkeys(OF_NAMED, lambda value: value if isinstance(value, dict) else _NOTHING),
    **dict.fromkeys([*_BOUNDS, *_BOUNDS.values()], _number),
    **dict.fromkeys(_COUNTS, _count),
    **dict.fromkeys(["uniqueItems", "deprecated", "readOnly"], _flag),
    **dict.fromkeys(["description", "format", "contentMediaType"], _text),
    **dict.fromkeys(["const", "default"], _data),
    **dict.fromkeys(["enum", "examples"], lambda value: _data(_list(value))),
    "type": _type,
    "multipleOf": _step,
    "pattern": _pattern,
    "required": _names,
    "dependentRequired": _names_by_name,
}
