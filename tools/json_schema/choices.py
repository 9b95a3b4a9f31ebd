"""Which forms of a choice a value is meant for, by a field such as `"kind": "cat"`."""

from typing import Any

from .conform import Schema
from .references import References


def meant(forms: list[Any], value: Any, root: Schema) -> list[Any]:
    """Those that no such field rules out."""
    if not isinstance(value, dict):
        return forms
    return [form for form in forms if not ruling_out(form, value, root)]


def ruling_out(form: Any, value: dict[str, Any], root: Schema) -> dict[str, list[Any]]:
    """The fields whose value the form does not take, with those that it does."""
    found = {}
    for part in References(root).lineage(form):
        for name, shape in part.get("properties", {}).items():
            if name not in value or not isinstance(shape, dict):
                continue
            taken = [shape["const"]] if "const" in shape else shape.get("enum", [])
            refused = shape["not"].get("enum", ()) if isinstance(shape.get("not"), dict) else ()
            if (taken and value[name] not in taken) or value[name] in refused:
                found.setdefault(name, taken)
    return found
