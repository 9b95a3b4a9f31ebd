"""Finds the keys, at any depth of some arguments, that a remote tool's schema does not know.

JSON Schema allows such keys unless it says otherwise, but most servers drop them in silence, and then act
on what is left. So an object that lists its properties is taken to have no others, unless it says so.
"""

from collections.abc import Iterator
from typing import Any

from .choices import meant
from .conform import Schema
from .references import pointed_at


def unknown_keys(value: Any, schemas: list[Any], root: Schema, place: str) -> Iterator[str]:
    """Yields a fault for each. `schemas` are all that may govern the value, which is at `place`."""
    if not isinstance(value, dict | list):
        return
    forms = _forms(schemas, root, value)
    if isinstance(value, list):
        for index, item in enumerate(value):
            inner = [_item_of(form, index) for form in forms if _may_be(form, "array")]
            yield from unknown_keys(item, inner, root, f"{place}.{index}")
        return
    forms = [form for form in forms if _may_be(form, "object")]
    listed = [name for form in forms for name in form.get("properties", ())]
    known = dict.fromkeys([*listed, *(name for form in forms for name in form.get("required", ()))])
    is_closed = listed and not any(map(_welcomes_others, forms))
    for name, item in value.items():
        if is_closed and name not in known:
            yield f"{place:.200}.{name:.200}: There is no such field (expected only {', '.join(known):.400})"
        else:
            inner = [form.get("properties", {}).get(name, form.get("additionalProperties")) for form in forms]
            yield from unknown_keys(item, inner, root, f"{place}.{name}")


def _forms(schemas: list[Any], root: Schema, value: Any) -> list[Schema]:
    """The schemas, and all that they refer to, combine or choose between."""
    found: dict[int, Schema] = {}
    unseen = list(schemas)
    for form in unseen:  # which grows meanwhile
        if not isinstance(form, dict) or id(form) in found:
            continue
        found[id(form)] = form
        unseen += [pointed_at(form["$ref"], root)] if "$ref" in form else []
        unseen += [*form.get("allOf", ()), *form.get("dependentSchemas", {}).values()]
        unseen += [form.get(key) for key in ("if", "then", "else")]
        choices = [*form.get("anyOf", ()), *form.get("oneOf", ())]
        for choice in meant(choices, value, root) or choices:
            unseen.append({"additionalProperties": True} if _is_any_object(choice) else choice)
    return list(found.values())


def _is_any_object(form: Any) -> bool:
    if not isinstance(form, dict):
        return form is True
    return _may_be(form, "object") and form.keys() <= {"type", "description", "default", "examples"}


def _welcomes_others(form: Schema) -> bool:
    return form.get("additionalProperties", False) is not False or "patternProperties" in form


def _may_be(form: Schema, kind: str) -> bool:
    return kind in form.get("type", kind)  # one name, or a list of them


def _item_of(form: Schema, index: int) -> Any:
    leading = form.get("prefixItems", ())
    return leading[index] if index < len(leading) else form.get("items")
