"""OpenAPI's `discriminator` as plain JSON Schema: a choice of forms, each with its own values of a field.

So the model reads which value goes with which fields, and validation needs no keyword of OpenAPI's.
"""

import functools
import re
from typing import Any

from .conform import Schema
from .keywords import NOTES, mended
from .references import References

_NAMED = re.compile(r"#/(?:components/schemas|definitions|\$defs)/([^/]+)")
_HOMES = ("#/components/schemas", "#/definitions")


def tag_of(schema: Schema) -> str | None:
    """The property that tells the forms apart. Swagger 2 gives only its name."""
    given = schema.get("discriminator")
    tag = given.get("propertyName") if isinstance(given, dict) else given
    return tag if isinstance(tag, str) and tag else None


class Discriminators:
    def __init__(self, references: References) -> None:
        self._references = references

    def among_forms(self, schema: Schema, tag: str) -> Schema:
        """For a schema that lists its forms."""
        key = "oneOf" if "oneOf" in schema else "anyOf"
        mapping, forms = self._mapping(schema), schema[key]
        listed = {id(each) for form in forms for each in self._references.lineage(form)}
        # A mapping that points past the forms shows that their names are not the values.
        by_name = all(id(target) in listed for _, target in mapping.values())
        pinned = [self._pinned(form, tag, mapping, by_name) for form in forms]
        is_needed = mapping or any(self._declared(each, tag) for each in (schema, *forms))
        required = {"required": [*mended(schema).get("required", ()), tag]} if is_needed else {}
        return schema | {key: pinned} | required

    def among_subtypes(self, base: Schema, tag: str) -> Schema | None:
        """For a schema that others extend. None if none does."""
        mapping = self._mapping(base)
        found = {id(target): reference for reference, target in mapping.values() if target is not None}
        found |= self._subtypes.get(id(base), {})
        if not found.keys() - {id(base)}:
            return None
        found.pop(id(base), None)
        forms = [self._pinned({"$ref": reference}, tag, mapping, True) for reference in found.values()]
        taken = [value for form in forms for value in self._values(form, tag)]
        own = [value for value, (_, target) in mapping.items() if target is base]
        own = own or [value for value in self._values(base, tag) if value not in taken]
        plain = {k: v for k, v in base.items() if k not in (*NOTES, "discriminator", "nullable")}
        if own:
            forms.append({"properties": {tag: {"enum": own}}, "allOf": [plain]})
        elif not self._values(base, tag):  # the server may know subtypes that the document does not
            other = {"properties": {tag: {"not": {"enum": taken}}}, "additionalProperties": True}
            forms.append(other | {"allOf": [plain]})
        return {k: v for k, v in base.items() if k in (*NOTES, "nullable")} | {"anyOf": forms}

    def _pinned(self, form: Any, tag: str, mapping: dict[str, tuple[str, Any]], by_name: bool) -> Any:
        target = self._references.find(form.get("$ref")) if isinstance(form, dict) else None
        if not isinstance(target, dict):
            return form
        allowed = self._values(form, tag)
        values: list[Any] = [value for value, (_, mapped) in mapping.items() if mapped is target]
        named = _NAMED.fullmatch(form["$ref"])
        if not values and named and by_name and not target.keys() & {"oneOf", "anyOf"}:
            name = target.get("x-discriminator-value") or target.get("x-ms-discriminator-value") or named[1]
            defaults = [each["default"] for each in self._declared(form, tag) if each.get("default")]
            alike = [value for value in allowed if str(value).lower() == str(name).lower()]
            values = alike if allowed else [name, *(each for each in defaults[:1] if each != name)]
        if not values or values == allowed:
            return form
        return {"properties": {tag: {"enum": values}}, "allOf": [form]}

    def _mapping(self, schema: Schema) -> dict[str, tuple[str, Any]]:
        """For each value, the reference and its target. A schema may be given by its bare name."""
        given = schema["discriminator"].get("mapping") if isinstance(schema["discriminator"], dict) else None
        references = {
            value: str(to) if "#" in str(to) else f"{_HOMES[0]}/{to}"
            for value, to in (given.items() if isinstance(given, dict) else ())
        }
        return {value: (to, self._references.find(to)) for value, to in references.items()}

    def _declared(self, schema: Any, tag: str) -> list[Schema]:
        """All that a schema and its bases say of the property, the nearest first."""
        holders = [each.get("properties") for each in self._references.lineage(schema)]
        shapes = [each[tag] for each in holders if isinstance(each, dict) and tag in each]
        return [mended(each) for shape in shapes for each in self._references.lineage(shape)]

    def _values(self, schema: Any, tag: str) -> list[Any]:
        shapes = self._declared(schema, tag)
        return next(filter(None, ([s["const"]] if "const" in s else s.get("enum") for s in shapes)), [])

    @functools.cached_property
    def _subtypes(self) -> dict[int, dict[int, str]]:
        """The references of each base's subtypes. Both are known by their `id`."""
        found: dict[int, dict[int, str]] = {}
        for home in _HOMES:
            schemas = self._references.find(home)
            for name, schema in schemas.items() if isinstance(schemas, dict) else ():
                if isinstance(schema, dict) and "allOf" in schema:
                    reference = f"{home}/{name.replace('~', '~0').replace('/', '~1')}"
                    for base in filter(tag_of, self._references.lineage(schema)):
                        found.setdefault(id(base), {})[id(schema)] = reference
        return found
