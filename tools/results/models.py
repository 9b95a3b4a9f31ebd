"""Dumps a pydantic model by its own rules, except for the parts whose data pydantic would lose.

The model's aliases, exclusions, serializers and declared types all hold. Where it declares nothing, as
with `Any`, pydantic would drop a row's names, fail on an array or read an iterator without end.
"""

import functools
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from dataclasses import fields, is_dataclass
from typing import Any

from pydantic import BaseModel
from pydantic_core import PydanticSerializationUnexpectedValue, SchemaSerializer
from pydantic_core.core_schema import any_schema
from pydantic_core.core_schema import plain_serializer_function_ser_schema as serialize_with

from .forms import HIDDEN

Read = Callable[[Any, str], Any]
"""A function that converts a part of a model to JSON, given the part and the name of its field."""

_read: ContextVar[Read] = ContextVar("read")
_PLAIN = [{"type": name} for name in ("any", "str", "int", "float")]
_CLASSES: dict[str, Any] = {
    **dict.fromkeys(("any", "is-instance", "is-subclass", "callable"), object),
    **dict.fromkeys(("call", "named-tuple"), tuple),
    "generator": Iterator,
    "bytes": bytes,
    "dict": dict,
    "set": set,
    "frozenset": frozenset,
}
_PARTS = ("schema", "items_schema", "values_schema", "extras_schema", "choices", "definitions", "steps")
_PARTS += ("lax_schema", "strict_schema", "json_schema", "python_schema", "return_schema")


def is_model(kind: type) -> bool:
    return hasattr(kind, "__pydantic_fields__") and not hasattr(kind, "_sa_class_manager")


def dump(model: Any, read: Read, is_for_model: bool) -> Any:
    errors: list[Exception] = []

    def read_part(part: Any, name: str = "...") -> Any:
        try:
            return None if errors else read(part, name)
        except Exception as error:  # pydantic would wrap it, or try a union's next member
            errors.append(error)
            return None

    token = _read.set(read_part)
    try:
        if getattr(type(model), "model_dump", BaseModel.model_dump) is not BaseModel.model_dump:
            data = model.model_dump(mode="json", by_alias=True, fallback=read_part)
        else:
            serializer = _serializer(type(model), is_for_model)
            data = serializer.to_python(model, mode="json", by_alias=True, fallback=read_part, warnings=False)
    finally:
        _read.reset(token)
    if errors:
        raise errors[0]
    return data


@functools.lru_cache(maxsize=256)
def _serializer(kind: Any, hides: bool) -> SchemaSerializer:
    schema = _adapted(dict(kind.__pydantic_core_schema__), "root", hides, ())
    return SchemaSerializer(schema, _use_prebuilt=False)


def _adapted(schema: Any, name: str, hides: bool, hidden: tuple[str, ...]) -> Any:
    """Returns a copy of a core schema that hands the loosely typed parts of the field `name` to `Read`."""
    if isinstance(schema, list | tuple):
        return type(schema)(_adapted(each, name, hides, hidden) for each in schema)
    if not isinstance(schema, dict):
        return schema
    kind = schema.get("type")
    if not isinstance(kind, str):  # the members of a tagged union
        return {tag: _adapted(each, name, hides, hidden) for tag, each in schema.items()}
    if "serialization" not in schema and _is_loose(schema):
        delegate = functools.partial(_delegate, _class_of(schema), name)
        return schema | {"serialization": serialize_with(delegate)}
    if hides and kind in ("model", "dataclass"):
        hidden = _hidden_fields(schema["cls"])
    copy = schema | {key: _adapted(schema[key], name, hides, hidden) for key in _PARTS if key in schema}

    if schema.get("serialization", {}).get("type") == "function-wrap":
        copy["serialization"] = _adapted(schema["serialization"], name, hides, hidden)
    allows_extra = schema.get("config", {}).get("extra_fields_behavior") == "allow"
    if allows_extra and schema.get("schema", {}).get("type") == "model-fields":
        copy["schema"] = {"extras_schema": _adapted({"type": "any"}, "...", hides, ())} | copy["schema"]

    def field(name: str, declared: Any) -> Any:
        if name in hidden:
            return declared | {"schema": any_schema(serialization=serialize_with(lambda _: HIDDEN))}
        return _adapted(declared, name, hides, ())

    if kind in ("model-fields", "typed-dict"):
        copy["fields"] = {name: field(name, each) for name, each in schema["fields"].items()}
    elif kind == "dataclass-args":
        copy["fields"] = [field(each["name"], each) for each in schema["fields"]]
    if "computed_fields" in schema:
        copy["computed_fields"] = [
            _adapted(each, each["property_name"], hides, ()) for each in schema["computed_fields"]
        ]
    return copy


def _is_loose(schema: dict[str, Any]) -> bool:
    """Returns whether pydantic may lose data here. Even a plain dict's keys may collide, or a set reorder."""
    if schema["type"] in ("dict", "set", "frozenset"):
        return all(schema[part] in _PLAIN for part in ("items_schema", "values_schema") if part in schema)
    return schema["type"] in _CLASSES


def _class_of(schema: dict[str, Any]) -> Any:
    return type if schema["type"] == "is-subclass" else schema.get("cls") or _CLASSES[schema["type"]]


def _delegate(expected: Any, name: str, part: Any) -> Any:
    if not isinstance(part, expected):  # a union goes on to its next member
        raise PydanticSerializationUnexpectedValue(f"Expected {expected.__name__}")
    return _read.get()(part, name)


def _hidden_fields(kind: Any) -> tuple[str, ...]:
    if declared := getattr(kind, "__pydantic_fields__", None):
        return tuple(name for name, field in declared.items() if not field.repr)
    return tuple(each.name for each in fields(kind) if not each.repr) if is_dataclass(kind) else ()
