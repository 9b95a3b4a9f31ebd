"""Rewrites the keywords of one schema, of any draft or dialect, as valid ones of draft 2020-12.

A keyword with no clear meaning is dropped. That only accepts more values, and the server validates too.
"""

import json
import math
import re
from collections.abc import Callable, Iterator
from typing import Any

from .conform import Schema, conform

HAS_SCHEMA = {"items", "additionalProperties", "not", "if", "then", "else", "contains", "propertyNames"}
HAS_SCHEMA_LIST = {"allOf", "anyOf", "oneOf", "prefixItems"}
HAS_SCHEMA_MAP = {"properties", "patternProperties", "dependentSchemas"}
IN_PLACE = {"allOf", "anyOf", "oneOf", "not", "if", "then", "else", "dependentSchemas"}
ANNOTATIONS = {"description", "default", "examples", "deprecated", "format", "readOnly", "contentMediaType"}

_TYPE_ALIASES = {
    "string": "str text file binary date datetime date-time uuid",
    "integer": "int long int32 int64",
    "number": "float double decimal",
    "boolean": "bool",
    "array": "list tuple",
    "object": "dict map",
    "null": "none",
}
_TYPES = {alias: kind for kind, others in _TYPE_ALIASES.items() for alias in (kind, *others.split())}
_BOUNDS = {"exclusiveMinimum": "minimum", "exclusiveMaximum": "maximum"}
_COUNTS = [end + what for end in ("min", "max") for what in ("Length", "Items", "Contains", "Properties")]
_INVALID: Any = object()


def normalize_keywords(schema: Any) -> Schema:
    """Returns a schema with valid draft 2020-12 keywords. Its subschemas are left as they are."""
    if not isinstance(schema, dict):
        schema = {"type": schema}  # as in `"properties": {"name": "string"}`
    result = {}
    for key, value in _upgrade_keywords(schema):
        value = _PARSERS[key](value) if key in _PARSERS else _INVALID
        if value is not _INVALID:
            result[key] = value
    flagged = [name for name, prop in result.get("properties", {}).items() if has_flag(prop, "required")]
    if flagged:
        result["required"] = list(dict.fromkeys([*result.get("required", ()), *flagged]))
    for exclusive, bound in _BOUNDS.items():
        if has_flag(schema, exclusive) and bound in result:
            result[exclusive] = result.pop(bound)
    if schema.get("type") in ("file", "binary"):
        result["format"] = "binary"
    if "properties" in result:
        result.setdefault("type", "object")
    if "enum" in result and isinstance(result.get("type"), str):
        _reconcile_enum(result)
    return result


def has_flag(holder: Any, name: str) -> bool:
    return isinstance(holder, dict) and _flag(holder.get(name)) is True


def _upgrade_keywords(schema: Schema) -> Iterator[tuple[str, Any]]:
    is_tuple = isinstance(schema.get("items"), list)
    for key, value in schema.items():
        if is_tuple and key in ("items", "additionalItems"):
            yield "prefixItems" if key == "items" else "items", value
        elif key == "properties" and isinstance(value, list):  # a list of names, or of named schemas
            props = [each if isinstance(each, dict) else {"name": each} for each in value]
            yield key, {each["name"]: each for each in props if isinstance(each.get("name"), str)}
        elif key == "dependencies" and isinstance(value, dict):
            yield "dependentRequired", value
            yield "dependentSchemas", {name: each for name, each in value.items() if isinstance(each, dict)}
        else:
            yield key, value


def _reconcile_enum(result: Schema) -> None:
    """Makes `enum` and `type` agree. Unquoted YAML gives `type: string, enum: [1, 2]`, which nothing fits."""
    kind, choices = result["type"], result["enum"]
    if kind == "array" and not any(isinstance(each, list) for each in choices):
        items = result.get("items")
        result["items"] = {"enum": result.pop("enum")} | (items if isinstance(items, dict) else {})
    elif kind == "string":
        result["enum"] = [json.dumps(each) if isinstance(each, int | float) else each for each in choices]
    elif kind != "array":
        result["enum"] = [conform(each, {"type": kind}) for each in choices]
        if any(isinstance(each, str) for each in result["enum"]):
            del result["type"]


def _type(value: Any) -> Any:
    kinds = [_TYPES.get(str(each).lower()) for each in (value if isinstance(value, list) else [value])]
    if value is None or not kinds or None in kinds:
        return _INVALID
    return list(dict.fromkeys(kinds)) if isinstance(value, list) else kinds[0]


def _number(value: Any) -> Any:
    value = conform(value, {"type": "number"}) if isinstance(value, str) else value
    return value if type(value) is int or (type(value) is float and math.isfinite(value)) else _INVALID


def _count(value: Any) -> Any:
    value = _number(value)
    return int(value) if value is not _INVALID and value >= 0 else _INVALID


def _positive(value: Any) -> Any:
    value = _number(value)
    return value if value is not _INVALID and value > 0 else _INVALID


def _flag(value: Any) -> Any:
    value = conform(value, {"type": "boolean"}) if isinstance(value, str) else value
    return value if isinstance(value, bool) else _INVALID


def _text(value: Any) -> Any:
    return value if isinstance(value, str) else _INVALID


def _pattern(value: Any) -> Any:
    """Reads a pattern, which some documents write as a JavaScript literal between slashes."""
    if literal := re.fullmatch(r"/(\^.*|.*\$)/([gimsu]*)", value if isinstance(value, str) else ""):
        return f"(?i){literal[1]}" if "i" in literal[2] else literal[1]
    return _text(value)


def _names(value: Any) -> Any:
    if not isinstance(value, list):
        return _INVALID
    return list(dict.fromkeys(str(each) for each in value if type(each) in (str, int))) or _INVALID


def _dependent_required(value: Any) -> Any:
    if not isinstance(value, dict):
        return _INVALID
    return {name: _names(each) for name, each in value.items() if _names(each) is not _INVALID}


def _json_value(value: Any) -> Any:
    """Drops a value that is not JSON: one NaN in one tool's schema makes a provider refuse every request."""
    try:
        json.dumps(value, allow_nan=False)
    except (TypeError, ValueError):
        return _INVALID
    return value


def _list(value: Any) -> Any:
    return value if isinstance(value, list) and value else _INVALID


def _schema(value: Any) -> Any:
    return value if isinstance(value, dict) or _type(value) is not _INVALID else _flag(value)


_PARSERS: dict[str, Callable[[Any], Any]] = {
    **dict.fromkeys(HAS_SCHEMA, _schema),
    **dict.fromkeys(HAS_SCHEMA_LIST, _list),
    **dict.fromkeys(HAS_SCHEMA_MAP, lambda value: value if isinstance(value, dict) else _INVALID),
    **dict.fromkeys([*_BOUNDS, *_BOUNDS.values()], _number),
    **dict.fromkeys(_COUNTS, _count),
    **dict.fromkeys(["uniqueItems", "deprecated", "readOnly"], _flag),
    **dict.fromkeys(["description", "format", "contentMediaType"], _text),
    **dict.fromkeys(["const", "default"], _json_value),
    **dict.fromkeys(["enum", "examples"], lambda value: _json_value(_list(value))),
    "type": _type,
    "multipleOf": _positive,
    "pattern": _pattern,
    "required": _names,
    "dependentRequired": _dependent_required,
}
