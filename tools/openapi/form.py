"""Gathers the parameters and the body of an operation as the parameters of one tool."""

import re
from typing import Any

from ..json_schema.conform import Schema
from ..json_schema.keywords import NOTES, has_flag
from ..json_schema.normalize import as_parameters
from ..remote.source import free_name, parameter_stem
from .media import is_binary, without_null
from .request import FORM, MULTIPART, STYLES, Route, Slot, essence, is_json, takes_json

_FILE = {"type": "string", "description": "The id of a file, which starts with file_"}
_PLAIN_OBJECT = {
    "type",
    "properties",
    "required",
    "additionalProperties",
    "description",
    "examples",
    "default",
}
_SPANNING = ("allowReserved", "x-multi-segment", "x-ms-skip-url-encoding", "x-reservedExpansion")


class Form:
    """Its names are ones that every provider takes."""

    def __init__(self, route: Route) -> None:
        self.files: list[str] = []
        self._route = route
        self._shapes: Schema = {}
        self._required: list[str] = []

    def schema(self) -> Schema:
        required = {"required": self._required} if self._required else {}
        return as_parameters({"properties": self._shapes, **required, "additionalProperties": False})

    def add(self, slot: Slot, shape: Any, is_required: bool) -> str:
        stem = parameter_stem(slot.name)
        name = free_name(f"{slot.place}_{stem}" if stem in self._shapes else stem, self._shapes)
        self._route.slots[name], self._shapes[name] = slot, shape
        self._required += [name] * is_required
        return name

    def add_body(self, shape: Schema, encodings: dict[str, Any], is_required: bool) -> None:
        """The fields of a plain object are parameters of their own, which a policy can name."""
        self._route.needs_body = is_required
        kind, whole = essence(self._route.media_type), Slot(place="body", name="body")
        is_text = shape.get("type") == "string" and not is_binary(shape)
        if kind == MULTIPART and (file := _as_file(shape)):
            # The document gives the part no name. This is the one that such servers expect.
            self.files.append(self.add(Slot(place="field", name="file"), file, True))
        elif kind in (FORM, MULTIPART) and not is_text:
            self._add_form(shape, encodings, is_required)
        elif is_json(kind) or (takes_json(kind) and shape.keys() - NOTES and shape.get("type") != "string"):
            if _is_plain(shape) and shape.get("properties"):
                self._add_fields(shape, {})
            else:
                self.add(whole, shape, is_required)
        elif kind == FORM or (kind.startswith("text/") and not is_binary(shape)):
            self.add(whole, {"type": "string"}, is_required)
        else:
            self.files.append(self.add(whole, _FILE, is_required))

    def _add_form(self, shape: Schema, encodings: dict[str, Any], is_required: bool) -> None:
        flat = as_parameters(shape | {"type": "object"})
        # Only a parameter of its own can take a file.
        has_files = self._is_multipart() and any(map(_as_file, flat["properties"].values()))
        if has_files or (_is_plain(shape) and flat["properties"]):
            self._add_fields(flat, encodings)
            return
        self.add(Slot(place="body", name="body"), shape | {"type": "object"}, is_required)
        shapes = dict.fromkeys(encodings) | flat["properties"]
        self._route.fields = {name: _field(name, part, encodings) for name, part in shapes.items()}

    def _add_fields(self, body: Schema, encodings: dict[str, Any]) -> None:
        for name, part in body["properties"].items():
            file = _as_file(part) if self._is_multipart() else None
            slot = _field(name, part, encodings)
            if file:  # whatever its style says, each is a part
                slot = Slot(place="field", name=name, media_type=slot.media_type)
            added = self.add(slot, file or part, name in body.get("required", ()))
            self.files += [added] if file else []

    def _is_multipart(self) -> bool:
        return essence(self._route.media_type) == MULTIPART


def slot_of(parameter: dict[str, Any]) -> Slot:
    """A style that its place does not have is taken for the nearest that it does."""
    place, given = parameter["in"], str(parameter.get("style"))
    style = given if given in STYLES[place] else STYLES[place][0]
    explodes = style == "form" and given != "simple"
    return Slot(
        place=place,
        name=str(parameter["name"]),
        style=style,
        explode=explodes if parameter.get("explode") is None else has_flag(parameter, "explode"),
        as_json=any(map(is_json, [*(parameter.get("content") or ()), parameter.get("contentType") or ""])),
        objects_as_json=place == "field" and not parameter.keys() & {"style", "explode"},
        has_slashes=place == "path" and any(has_flag(parameter, name) for name in _SPANNING),
    )


def _field(name: str, shape: Any, encodings: dict[str, Any]) -> Slot:
    encoding = encodings.get(name) or {}
    slot = slot_of(encoding | {"in": "field", "name": name})
    shape = without_null(shape)
    if re.fullmatch(r"[\w.+-]+/[\w.+-]+(;[ -~]*)?", kind := str(encoding.get("contentType")), re.ASCII):
        slot.media_type = kind
    elif slot.objects_as_json and "object" in (
        shape.get("type"),
        without_null(shape.get("items")).get("type"),
    ):
        slot.media_type = "application/json"
    return slot


def _is_plain(shape: Schema) -> bool:
    undeclared = set(shape.get("required", ())) - set(shape.get("properties", ()))
    is_open = undeclared or shape.get("additionalProperties", False) is not False
    return not is_open and not shape.keys() - _PLAIN_OBJECT - {"deprecated"}


def _as_file(shape: Any) -> Schema | None:
    if is_binary(without_null(shape).get("items")):
        return {"type": "array", "items": _FILE}
    return _FILE if is_binary(shape) else None
