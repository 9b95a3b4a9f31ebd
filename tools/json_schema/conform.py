"""Repairs a value that a model wrote, so that it has the types and names that a JSON schema asks for.

Only unambiguous repairs are made. Anything else is left as it came, for validation to reject. Only the
structure of a schema counts here: bounds, patterns and formats are left to validation.
"""

import json
import math
import re
from collections.abc import Collection, Iterable, Sequence
from typing import Any, NamedTuple

Schema = dict[str, Any]

_SEPARATORS = re.compile(r"[\s_-]")
_LARGEST_EXACT_FLOAT = 2**53
_NO_JSON = object()
_TYPES = {
    type(None): ("null",),
    bool: ("boolean",),
    int: ("integer", "number"),
    float: ("number",),
    str: ("string",),
    list: ("array",),
    dict: ("object",),
}


def conform(value: Any, schema: Schema) -> Any:
    """Returns a repaired copy of `value`, or that very object if it needs no repair. It never raises."""
    try:
        return _Fitter(schema).fit(value, schema).value
    except RecursionError:
        return value


def schema_at(root: Schema, path: Sequence[str | int]) -> Schema:
    """Returns the subschema for one path in a value, or an empty one where a union leaves it ambiguous."""
    schema = _unwrap_nullable(root, root)
    for step in path:
        if isinstance(step, int):
            inner = item_schema(schema, step)
        else:
            inner = schema.get("properties", {}).get(step, schema.get("additionalProperties"))
        schema = _unwrap_nullable(inner, root)
    return schema


class _Fit(NamedTuple):
    value: Any
    fits: bool
    wrapped: bool = False
    """Whether the value was wrapped in a list, which is the last resort among a union's variants."""


class _Fitter:
    def __init__(self, root: Schema) -> None:
        self._root = root
        # Without this cache, a recursive union takes exponential time. It holds values so IDs stay unique.
        self._cache: dict[tuple[int, int], tuple[Any, _Fit]] = {}

    def fit(self, value: Any, schema: Any) -> _Fit:
        schema = _resolved(schema, self._root)
        if not isinstance(schema, dict):
            return _Fit(value, schema is not False)
        key = id(value), id(schema)
        if key not in self._cache:
            self._cache[key] = value, _Fit(value, False)  # stops a recursive list type from wrapping for ever
            self._cache[key] = value, self._fit(value, schema)
        return self._cache[key][1]

    def _fit(self, value: Any, schema: Schema) -> _Fit:
        if variants := schema.get("anyOf") or schema.get("oneOf"):
            return self._union(value, variants)
        if "enum" in schema or "const" in schema:
            return _fit_enum(value, schema["enum"] if "enum" in schema else [schema["const"]])
        kinds = schema.get("type")
        if kinds is None:
            return _Fit(value, True)
        if isinstance(kinds, str):
            return self._typed(value, kinds, schema)
        return _best_fit(value, [self._typed(value, kind, schema) for kind in kinds])

    def _union(self, value: Any, variants: list[Any]) -> _Fit:
        best = _best_fit(value, [self.fit(value, variant) for variant in variants])
        if not best.fits and len(_non_null(variants)) == 1:
            return self.fit(value, _non_null(variants)[0])  # a partial repair leaves only the real errors
        return best

    def _typed(self, value: Any, kind: str, schema: Schema) -> _Fit:
        if kind == "array":
            return self._array(value, schema)
        if kind == "object":
            found = _decoded(value)
            return self._object(found, schema) if isinstance(found, dict) else _Fit(value, False)
        return _fit_scalar(value, kind)

    def _array(self, value: Any, schema: Schema) -> _Fit:
        items = _decoded(value)
        wrapped = not isinstance(items, list)
        if wrapped:
            if not _is_lone_item(value) or schema.get("minItems", 0) > 1:
                return _Fit(value, False)
            items = [value]
        fits = [self.fit(item, item_schema(schema, index)) for index, item in enumerate(items)]
        if any(fit.value is not item for fit, item in zip(fits, items, strict=True)):
            items = [fit.value for fit in fits]
        return _Fit(items, all(fit.fits for fit in fits), wrapped)

    def _object(self, value: dict[str, Any], schema: Schema) -> _Fit:
        declared, required = schema.get("properties", {}), schema.get("required", ())
        names = self._key_renames(value, schema)
        repaired: dict[str, Any] = {}
        fits = True
        for key, item in value.items():
            name = names.get(key, key)
            fit = self.fit(item, declared.get(name, schema.get("additionalProperties")))
            if item is None and not fit.fits and name in declared and name not in required:
                continue  # null stands for the default
            repaired[name] = fit.value
            fits = fits and fit.fits
        is_same = repaired.keys() == value.keys() and all(repaired[key] is value[key] for key in value)
        return _Fit(value if is_same else repaired, fits and all(name in repaired for name in required))

    def _key_renames(self, value: dict[str, Any], schema: Schema) -> dict[str, str]:
        """Returns the declared name that each misspelt key stands for."""
        declared = schema.get("properties", {})
        # Where additional properties are allowed, a key is renamed only to a missing required one.
        wanted = schema.get("required", ()) if schema.get("additionalProperties") else declared
        names: dict[str, Any] = {}
        for key in value.keys() - declared.keys():
            if "propertyNames" in schema:
                names[key] = self.fit(key, schema["propertyNames"]).value
                continue
            alike = [name for name in declared if _fold_case(name) == _fold_case(key)]
            if len(alike) == 1 and alike[0] in wanted:
                names[key] = alike[0]
        renamed = {key: name for key, name in names.items() if isinstance(name, str) and name not in value}
        targets = list(renamed.values())
        return {key: name for key, name in renamed.items() if targets.count(name) == 1}


def _best_fit(value: Any, attempts: list[_Fit]) -> _Fit:
    fitting = [fit for fit in attempts if fit.fits]
    if any(fit.value is value for fit in fitting):
        return _Fit(value, True)
    fitting = [fit for fit in fitting if not fit.wrapped] or fitting
    if fitting and all(fit.value == fitting[0].value for fit in fitting):
        return fitting[0]
    return _Fit(value, False)


def _fit_enum(value: Any, choices: Collection[Any]) -> _Fit:
    if any(type(choice) is type(value) and choice == value for choice in choices):
        return _Fit(value, True)
    matches = [choice for choice in choices if _is_alike(value, choice)]
    return _Fit(matches[0], True) if len(matches) == 1 else _Fit(value, False)


def _is_alike(value: Any, choice: Any) -> bool:
    """Returns whether `value` is `choice`, apart from its case or its type."""
    fit = _fit_scalar(value, _TYPES.get(type(choice), ("",))[0])
    if fit.fits and isinstance(choice, str):
        return fit.value.lower() == choice.lower()
    return fit.fits and fit.value == choice


def _fit_scalar(value: Any, kind: str) -> _Fit:
    if kind == "string":
        is_number = type(value) is int  # a fraction has lost its spelling: 1.10 was read as 1.1
        return _Fit(str(value), True) if is_number else _Fit(value, isinstance(value, str))
    found = _decoded(value.lower()) if isinstance(value, str) else value
    is_whole = type(found) is float and found.is_integer() and abs(found) < _LARGEST_EXACT_FLOAT
    if kind == "integer" and is_whole:
        found = int(found)
    return _Fit(found, True) if kind in _TYPES.get(type(found), ()) else _Fit(value, False)


def _decoded(value: Any) -> Any:
    """Parses a string as JSON, giving `_NO_JSON` if it is not. Any other value is returned as it is."""
    if not isinstance(value, str):
        return value
    try:
        return json.loads(value, parse_float=_finite, parse_constant=_finite)
    except ValueError:
        return _NO_JSON


def _finite(text: str) -> float:
    number = float(text)
    if not math.isfinite(number):
        raise ValueError(f"{text} is not finite")
    return number


def _is_lone_item(value: Any) -> bool:
    """Returns whether a value may be wrapped in a list. Null, blank text and a malformed list may not."""
    if isinstance(value, str):
        return value.lstrip()[:1] not in ("", "[")
    return value is not None


def _fold_case(name: str) -> str:
    return _SEPARATORS.sub("", name).lower()


def item_schema(schema: Schema, index: int) -> Any:
    leading = schema.get("prefixItems", ())
    return leading[index] if index < len(leading) else schema.get("items")


def _non_null(variants: Iterable[Any]) -> list[Any]:
    return [variant for variant in variants if variant != {"type": "null"}]


def _resolved(schema: Any, root: Schema) -> Any:
    if isinstance(schema, dict) and isinstance(schema.get("$ref"), str):
        return root.get("$defs", {}).get(schema["$ref"].removeprefix("#/$defs/"))
    return schema


def _unwrap_nullable(schema: Any, root: Schema) -> Schema:
    schema = _resolved(schema, root)
    variants = _non_null(schema.get("anyOf", ())) if isinstance(schema, dict) else []
    if len(variants) == 1:
        schema = _resolved(variants[0], root)
    return schema if isinstance(schema, dict) else {}
