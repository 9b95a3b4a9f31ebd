"""A key that an argument's type does not know is refused at any depth, and never dropped."""

import dataclasses
from typing import Annotated, Any

import pydantic
import pytest
from pydantic import BaseModel, ConfigDict, Field, model_validator
from typing_extensions import TypedDict

from triga import OpenApi, ToolError
from triga.tools.blobs import blobs_at
from triga.tools.definition import tools_in
from triga.tools.files import FileStore
from triga.tools.json_schema import patterns

NO_FILES = FileStore(blobs_at("nowhere"))
RIGHT, WRONG = {"region": "north"}, {"area": "north"}


class Model(BaseModel):
    region: str | None = None


class WithInit(Model):
    def __init__(self, **given):
        super().__init__(**given)


@dataclasses.dataclass
class Plain:
    region: str | None = None


@pydantic.dataclasses.dataclass
class Checked:
    region: str | None = None


class Keys(TypedDict, total=False):
    region: str


def bound(hint, value):
    def take(given: hint): ...

    return tools_in(take)[0].signature.bind({"given": value}, NO_FILES)["given"]


@pytest.mark.parametrize("kind", [Model, WithInit, Plain, Checked, Keys])
def test_an_unknown_key_is_refused_wherever_its_object_stands(kind):
    class Outer(BaseModel):
        default: kind
        more: "list[Outer]" = []

    places = [
        (kind, lambda value: value),
        (list[kind] | None, lambda value: [RIGHT, value]),
        (dict[str, tuple[int, kind]], lambda value: {"a": [1, value]}),
        (int | kind, lambda value: value),
        (Outer, lambda value: {"default": RIGHT, "more": [{"default": value}]}),
    ]
    for hint, put in places:
        assert "north" in repr(bound(hint, put(RIGHT)))
        with pytest.raises(ToolError, match="area") as raised:
            bound(hint, put(WRONG))
        assert raised.value.code == "bad_arguments"
    assert pydantic.TypeAdapter(kind).validate_python(WRONG) == kind(), "the type itself is unchanged"


def test_a_type_that_sets_extra_decides_for_itself_alone():
    class Lax(BaseModel):
        model_config = ConfigDict(extra="ignore")
        inner: Model | None = None

    class Open(Model, extra="allow"): ...

    assert bound(Lax, WRONG) == Lax()
    assert bound(Open, WRONG).area == "north"
    assert bound(dict[str, Any], WRONG) == WRONG
    with pytest.raises(ToolError, match=r"inner\.area"):
        bound(Lax, {"inner": WRONG})


def test_a_key_that_an_alias_or_a_validator_takes_is_known():
    class Aliased(BaseModel):
        region: Annotated[str, Field(validation_alias=pydantic.AliasChoices("region", "area"))] = ""

    class Renaming(Model):
        @model_validator(mode="before")
        @classmethod
        def rename(cls, given):
            return {"region": given["area"]}

    assert bound(Aliased, WRONG).region == bound(Renaming, WRONG).region == "north"


def sent(schema, value):
    body = {"content": {"application/json": {"schema": {"properties": {"where": schema}}}}}
    document = {
        "openapi": "3.1.0",
        "paths": {"/orders": {"post": {"operationId": "find", "requestBody": body}}},
        "components": {"schemas": {"Filter": {"properties": {"region": {}, "or": FILTER}}}},
    }
    [tool] = OpenApi("shop", document, base_url="http://127.0.0.1:9").as_tools()
    return tool.signature.repair_and_bind({"where": value}, NO_FILES)[0]["where"]


FILTER = {"$ref": "#/components/schemas/Filter"}
LISTED = {"properties": {"region": {}}}


@pytest.mark.parametrize(
    ("schema", "put"),
    [
        (LISTED, lambda value: value),
        (FILTER, lambda value: {"or": {"or": value}}),
        ({"anyOf": [{"type": "array", "items": LISTED}, {"type": "null"}]}, lambda value: [value]),
        ({"additionalProperties": LISTED}, lambda value: {"a": value}),
        ({"properties": {"kind": {}}, "oneOf": [LISTED]}, lambda value: {"kind": 1} | value),
    ],
)
def test_a_remote_object_that_lists_its_properties_has_no_others(schema, put):
    assert sent(schema, put(RIGHT)) == put(RIGHT)
    with pytest.raises(ToolError, match="area: There is no such field"):
        sent(schema, put(WRONG))


@pytest.mark.parametrize(
    "schema",
    [
        {"type": "object"},
        LISTED | {"additionalProperties": True},
        LISTED | {"patternProperties": {"^a": {}}, "additionalProperties": False},
        LISTED | {"discriminator": {"propertyName": "region"}},
        {"anyOf": [LISTED, {"type": "object"}]},
    ],
)
def test_a_remote_object_may_welcome_other_keys(schema):
    assert sent(schema, WRONG) == WRONG


def test_a_remote_pattern_that_would_take_years_refuses_the_call(monkeypatch):
    monkeypatch.setattr(patterns, "SECONDS", 0.1)
    slow, text = "^(a|a)+$", "a" * 80 + "!"
    assert sent({"pattern": slow}, "aa") == "aa"
    for schema, value in [({"pattern": slow}, text), ({"patternProperties": {slow: {}}}, {text: 1})]:
        with pytest.raises(ToolError, match="took too long"):
            sent(schema, value)
    with pytest.raises(ToolError, match="'b' was unexpected"):
        sent({"patternProperties": {"^a": {}}, "additionalProperties": False}, {"b": 1})
