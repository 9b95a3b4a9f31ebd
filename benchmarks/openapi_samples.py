"""Arguments that fit a tool's schema."""

import functools
import math
import re
import warnings
from typing import Any

from hypothesis import Phase, find, settings
from hypothesis.errors import HypothesisException
from hypothesis.strategies import characters, from_regex

_FULL_DEPTH = 4
"""Below it, an object has only its required properties."""
_DEEPEST = 20


class Sampler:
    def __init__(self, root: dict[str, Any], file_id: str) -> None:
        self._root = root
        self._file_id = file_id
        self._count = 0

    def arguments(self) -> dict[str, Any]:
        return self._value(self._root, 0)

    def _value(self, schema: Any, depth: int) -> Any:
        schema = self._flat(schema, 0)
        self._count += 1  # so that values which change places are found
        kinds = schema.get("type", "array" if "items" in schema else "object" if "required" in schema else "")
        kind = kinds if isinstance(kinds, str) else min(kinds, key=lambda each: each == "null")
        if "const" in schema:
            return schema["const"]
        if schema.get("enum"):
            return next((each for each in schema["enum"] if each not in (None, "")), schema["enum"][0])
        if depth > _DEEPEST or kind == "null":
            return None
        if kind == "object":
            return self._object(schema, depth)
        if kind == "array":
            wanted = 0 if depth > _FULL_DEPTH else 1 if schema.get("uniqueItems") or depth > 1 else 2
            count = min(max(wanted, schema.get("minItems", 0)), schema.get("maxItems", math.inf))
            shapes = [*schema.get("prefixItems", ()), *[schema.get("items")] * count][:count]
            return [self._value(shape, depth + 1) for shape in shapes]
        if kind in ("integer", "number"):
            return self._number(schema, kind)
        return True if kind == "boolean" else self._text(schema)

    def _flat(self, schema: Any, depth: int) -> dict[str, Any]:
        """One schema, with the first form of each choice."""
        flat = dict(schema) if isinstance(schema, dict) and depth < _DEEPEST else {}
        others = list(flat.pop("allOf", ()))
        if "$ref" in flat:
            others.append(self._root["$defs"][flat.pop("$ref").rpartition("/")[2]])
        others += flat.pop("anyOf", [])[:1]
        choices = [self._flat(form, depth + 1) for form in flat.pop("oneOf", ())]
        for other in (self._flat(each, depth + 1) for each in [*others, *choices[:1]]):
            ours, theirs = flat.get("properties", {}), other.get("properties", {})
            both = {name: {"allOf": [ours.get(name), theirs.get(name)]} for name in ours | theirs}
            required = [*flat.get("required", ()), *other.get("required", ())]
            flat = other | flat | ({"properties": both} if both else {})
            flat |= {"required": required} if required else {}
        rivals = {name for form in choices[1:] for name in form.get("required", ())}
        if rivals := rivals - set(flat.get("required", ())):
            flat["properties"] = {n: s for n, s in flat.get("properties", {}).items() if n not in rivals}
        return flat

    def _object(self, schema: dict[str, Any], depth: int) -> dict[str, Any]:
        shapes, others = schema.get("properties", {}), schema.get("additionalProperties")
        optional = list(shapes) or ([f"key{self._count}"] if others else [])
        names = [*schema.get("required", ()), *optional[: None if depth < _FULL_DEPTH else 0]]
        names += optional[: schema.get("minProperties", 0)]
        chosen = list(dict.fromkeys(names))[: schema.get("maxProperties")]
        return {name: self._value(shapes.get(name, others), depth + 1) for name in chosen}

    def _number(self, schema: dict[str, Any], kind: str) -> float:
        step = schema.get("multipleOf", 1 if kind == "integer" else 0.01)
        low = schema.get("minimum", schema.get("exclusiveMinimum", -math.inf) + step)
        high = schema.get("maximum", schema.get("exclusiveMaximum", math.inf) - step)
        number = min(max(round((1999 + self._count) * step, 9), low), high)
        return int(number) if kind == "integer" else number

    def _text(self, schema: dict[str, Any]) -> str:
        if "starts with file_" in schema.get("description", ""):
            return self._file_id
        least, most = schema.get("minLength", 0), schema.get("maxLength", 10_000)
        text = f"{self._count}a &=+?%#z".ljust(least, "x")[:most]
        return _matching(schema["pattern"], least, most) or text if "pattern" in schema else text


@functools.cache
def _matching(pattern: str, least: int, most: int) -> str | None:
    pattern = re.sub(r"\(\?<\w+>", "(", re.sub(r"\\p\{L\w*\}", "a", pattern))
    pattern = re.sub(r"\\p\{\w+\}", "1", pattern).replace(r"\z", "$")
    try:
        with warnings.catch_warnings(action="ignore"):
            for text in (unit * max(least, 1) for unit in "a1A"):
                if re.search(pattern, text):
                    return text
            printable = characters(min_codepoint=32, max_codepoint=126)
            return find(
                from_regex(pattern, fullmatch=True, alphabet=printable),
                lambda text: max(least, 1) <= len(text) <= most and text.strip(" .") != "",
                settings=settings(database=None, derandomize=True, phases=[Phase.generate], max_examples=200),
            )
    except (re.error, HypothesisException):
        return None
