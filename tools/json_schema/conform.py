"""Brings a value, as a model wrote it, to the form that a JSON schema asks for.

A repair is made only where it has one reading. Anything else is left as it came, for validation to
refuse. Only a schema's shape counts here: bounds, patterns and formats are validation's business.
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
    """Never raises, and never alters `value`. If there is nothing to repair, it returns that very object."""
    try:
        return _Fitter(schema).fit(value, schema).value
    except RecursionError:
        return value


def schema_at(root: Schema, path: Sequence[str | int]) -> Schema:
    """The part of a schema that governs one place in a value; empty where a union leaves that open."""
    schema = _sole_form(root, root)
    for step in path:
        if isinstance(step, int):
            inner = _item_schema(schema, step)
        else:
            inner = schema.get("properties", {}).get(step, schema.get("additionalProperties"))
        schema = _sole_form(inner, root)
    return schema


class _Fit(NamedTuple):
    value: Any
    fits: bool
    wrapped: bool = False
    """It was made a list, which is the last resort among a union's forms."""


class _Fitter:
    def __init__(self, root: Schema) -> None:
        self._root = root
        # Without this, a recursive union takes exponential time. It holds each value, so no ID is reused.
        self._known: dict[tuple[int, int], tuple[Any, _Fit]] = {}

    def fit(self, value: Any, schema: Any) -> _Fit:
        schema = _resolved(schema, self._root)
        if not isinstance(schema, dict):
            return _Fit(value, schema is not False)
        key = id(value), id(schema)
        if key not in self._known:
            self._known[key] = value, _Fit(value, False)  # or a list of itself would be wrapped for ever
            self._known[key] = value, self._fit(value, schema)
        return self._known[key][1]

    def _fit(self, value: Any, schema: Schema) -> _Fit:
        if forms := schema.get("anyOf") or schema.get("oneOf"):
            return self._union(value, forms)
        if "enum" in schema or "const" in schema:
            return _choice(value, schema["enum"] if "enum" in schema else [schema["const"]])
        kinds = schema.get("type")
        if kinds is None:
            return _Fit(value, True)
        if isinstance(kinds, str):
            return self._typed(value, kinds, schema)
        return _best(value, [self._typed(value, kind, schema) for kind in kinds])

    def _union(self, value: Any, forms: list[Any]) -> _Fit:
        best = _best(value, [self.fit(value, form) for form in forms])
        if not best.fits and len(real := _besides_null(forms)) == 1:
            return self.fit(value, real[0])  # what can be repaired is, so that only true faults are told
        return best

    def _typed(self, value: Any, kind: str, schema: Schema) -> _Fit:
        if kind == "array":
            return self._array(value, schema)
        if kind == "object":
            found = _decoded(value)
            return self._object(found, schema) if isinstance(found, dict) else _Fit(value, False)
        return _scalar(value, kind)

    def _array(self, value: Any, schema: Schema) -> _Fit:
        items = _decoded(value)
        wrapped = not isinstance(items, list)
        if wrapped:
            if not _is_lone_item(value) or schema.get("minItems", 0) > 1:
                return _Fit(value, False)
            items = [value]
        fits = [self.fit(item, _item_schema(schema, index)) for index, item in enumerate(items)]
        if any(fit.value is not item for fit, item in zip(fits, items, strict=True)):
            items = [fit.value for fit in fits]
        return _Fit(items, all(fit.fits for fit in fits), wrapped)

    def _object(self, value: dict[str, Any], schema: Schema) -> _Fit:
        declared, required = schema.get("properties", {}), schema.get("required", ())
        names = self._names(value, schema)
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

    def _names(self, value: dict[str, Any], schema: Schema) -> dict[str, str]:
        """The name that each misspelt key stands for."""
        declared = schema.get("properties", {})
        # Where other keys are welcome, a stranger is one of them, unless a required one is missing.
        wanted = schema.get("required", ()) if schema.get("additionalProperties") else declared
        names: dict[str, Any] = {}
        for key in value.keys() - declared.keys():
            if "propertyNames" in schema:
                names[key] = self.fit(key, schema["propertyNames"]).value
            elif len(alike := [name for name in declared if _folded(name) == _folded(key)]) == 1:
                names[key] = alike[0] if alike[0] in wanted else key
        renamed = {key: name for key, name in names.items() if isinstance(name, str) and name not in value}
        targets = list(renamed.values())
        return {key: name for key, name in renamed.items() if targets.count(name) == 1}


def _best(value: Any, attempts: list[_Fit]) -> _Fit:
    fitting = [fit for fit in attempts if fit.fits]
    if any(fit.value is value for fit in fitting):
        return _Fit(value, True)
    fitting = [fit for fit in fitting if not fit.wrapped] or fitting
    if fitting and all(fit.value == fitting[0].value for fit in fitting):
        return fitting[0]
    return _Fit(value, False)


def _choice(value: Any, choices: Collection[Any]) -> _Fit:
    if any(type(choice) is type(value) and choice == value for choice in choices):
        return _Fit(value, True)
    meant = [choice for choice in choices if _spells(value, choice)]
    return _Fit(meant[0], True) if len(meant) == 1 else _Fit(value, False)


def _spells(value: Any, choice: Any) -> bool:
    """Whether `value` is `choice`, in another case or another type."""
    fit = _scalar(value, _TYPES.get(type(choice), ("",))[0])
    if fit.fits and isinstance(choice, str):
        return fit.value.lower() == choice.lower()
    return fit.fits and fit.value == choice


def _scalar(value: Any, kind: str) -> _Fit:
    if kind == "string":
        is_number = type(value) is int  # a fraction has lost its spelling: 1.10 was read as 1.1
        return _Fit(str(value), True) if is_number else _Fit(value, isinstance(value, str))
    found = _decoded(value.lower()) if isinstance(value, str) else value
    if (
        kind == "integer"
        and type(found) is float
        and found.is_integer()
        and abs(found) < _LARGEST_EXACT_FLOAT
    ):
        found = int(found)
    return _Fit(found, True) if kind in _TYPES.get(type(found), ()) else _Fit(value, False)


def _decoded(value: Any) -> Any:
    """What a string holds as JSON. Any other value stands for itself."""
    if not isinstance(value, str):
        return value
    try:
        return json.loads(value, parse_float=_finite, parse_constant=_finite)
    except ValueError:
        return _NO_JSON


def _finite(text: str) -> float:
    if not math.isfinite(number := float(text)):
        raise ValueError(f"{text} is not finite")
    return number


def _is_lone_item(value: Any) -> bool:
    """Nothing is not an item, and neither is a list that was written badly or cut off."""
    if isinstance(value, str):
        return value.lstrip()[:1] not in ("", "[")
    return value is not None


def _folded(name: str) -> str:
    return _SEPARATORS.sub("", name).lower()


def _item_schema(schema: Schema, index: int) -> Any:
    leading = schema.get("prefixItems", ())
    return leading[index] if index < len(leading) else schema.get("items")


def _besides_null(forms: Iterable[Any]) -> list[Any]:
    return [form for form in forms if form != {"type": "null"}]


def _resolved(schema: Any, root: Schema) -> Any:
    if isinstance(schema, dict) and isinstance(reference := schema.get("$ref"), str):
        return root.get("$defs", {}).get(reference.removeprefix("#/$defs/"))
    return schema


def _sole_form(schema: Any, root: Schema) -> Schema:
    schema = _resolved(schema, root)
    if isinstance(schema, dict) and len(forms := _besides_null(schema.get("anyOf", ()))) == 1:
        schema = _resolved(forms[0], root)
    return schema if isinstance(schema, dict) else {}
