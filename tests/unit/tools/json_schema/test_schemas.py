"""Schemas as they are really written, whether an OpenAPI document or an MCP server gives them."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from jsonschema import Draft202012Validator

from triga import OpenApi, ToolError
from triga.tools.blobs import blobs_at
from triga.tools.files import FileStore
from triga.tools.json_schema.keywords import ANNOTATIONS, HAS_SCHEMA, HAS_SCHEMA_LIST, HAS_SCHEMA_MAP
from triga.tools.json_schema.normalize import Unusable, as_parameters, simplified
from triga.tools.remote.listings import RemoteToolSpec
from triga.tools.remote.schema_signature import SchemaSignature

NO_FILES = FileStore(blobs_at("nowhere"))
TEXT, WHOLE = {"type": "string"}, {"type": "integer"}


def ref(name):
    return {"$ref": f"#/components/schemas/{name}"}


def of_document(shape, **schemas):
    body = {"content": {"application/json": {"schema": {"properties": {"it": shape}}}}}
    paths = {"/things": {"post": {"requestBody": body}}}
    document = {"openapi": "3.0.3", "paths": paths, "components": {"schemas": schemas}}
    return OpenApi("api", document, base_url="http://127.0.0.1:9").as_tools()[0].signature


def of_server(shape):
    return of_root({"type": "object", "properties": {"it": shape}})


def of_root(schema):
    offer = RemoteToolSpec(name="tool", shown=as_parameters(simplified(schema, schema)), original=schema)
    return SchemaSignature(offer, lambda arguments: None)


def taken(signature, value):
    return signature.repair_and_bind({"it": value}, NO_FILES)[0]["it"]


def fault(signature, value):
    with pytest.raises(ToolError) as raised:
        taken(signature, value)
    assert raised.value.code == "bad_arguments"
    return raised.value.message


@pytest.mark.parametrize("source", [of_document, of_server])
@pytest.mark.parametrize(
    ("shape", "right", "wrong"),
    [
        ({"multipleOf": 0.01}, [19.99, 0.07, -1.1, 5, 1e21], [19.999, 1e-9]),
        ({"multipleOf": 1e-8}, [0.00000123], [1.5e-8]),
        ({"multipleOf": 3}, [3 * 10**30], [3 * 10**30 + 1]),
        ({"type": "integer", "multipleOf": 0}, [7], ["x"]),
        ({"type": "string", "enum": ["a"], "nullable": True}, ["a", None], ["b"]),
        ({"type": "integer", "x-nullable": True}, [None], ["x"]),
        ({"minimum": 0, "exclusiveMinimum": True, "maximum": 9, "exclusiveMaximum": False}, [1, 9], [0, 10]),
        ({"type": "Int", "minimum": "2", "maximum": None, "description": 5}, [2], [1, "x"]),
        ({"type": "any", "maxLength": 2.0, "minLength": -1}, [[], "ab"], ["abc"]),
        ({"type": "string", "enum": [1, True]}, ["1", "true"], ["2"]),
        ({"type": "integer", "enum": ["1", "2"]}, [1], [3]),
        ({"type": "boolean", "enum": ["true", "auto"]}, [True, "auto"], [False]),
        ({"type": "array", "enum": ["a", "b"]}, [["a", "b"]], [["c"]]),
        ({"properties": {"a": TEXT | {"required": True}, "b": TEXT}}, [{"a": "x"}], [{"b": "x"}]),
        ({"properties": {"a": "integer", "b": None}, "required": ["a", "a"]}, [{"a": 1}], [{"a": "x"}]),
        ({"type": "object", "properties": [], "required": False}, [{"a": 1}], [3]),
        ({"items": [WHOLE], "additionalItems": False}, [[1]], [[1, 2], ["x"]]),
        ({"dependencies": {"a": ["b"]}}, [{"a": 1, "b": 2}], [{"a": 1}]),
        ({"oneOf": [WHOLE, {"type": "number"}]}, [5, 0.5], ["x"]),
        ({"oneOf": [{"properties": {"a": WHOLE}}, {"properties": {"b": WHOLE}}]}, [{"a": 1}], [{"c": 1}]),
        ({"oneOf": [{"required": ["a"]}, {"required": ["b"]}]}, [{"a": 1}], [{"a": 1, "b": 1}, {}]),
        ({"additionalProperties": False, "oneOf": [{"properties": {"a": WHOLE}}]}, [{"a": 1}], [{"b": 1}]),
        ({"additionalProperties": False, "properties": {"a": WHOLE}, "required": ["gone"]}, [{}], [{"b": 1}]),
        ({"allOf": [{"properties": {"a": TEXT}}, {"properties": {"a": WHOLE}}]}, [{"a": 1}], [{"a": []}]),
        ({"$defs": {"N": WHOLE}, "items": {"$ref": "#/$defs/N"}}, [[1]], [["x"]]),
        ({"$defs": {"N": WHOLE | {"$anchor": "n"}}, "items": {"$ref": "#n"}}, [[1]], [["x"]]),
        ({"pattern": "^[a-z]+$"}, ["abc"], ["abc\n"]),
        ({"pattern": r"^[$]\$[^]$"}, ["$$\n"], ["$$"]),
        ({"pattern": r"^(?<q>\p{Lu})\k<q>\u{1F600}$"}, ["ÉÉ😀"], ["ÉA😀"]),
        ({"pattern": r"^\W\w$"}, ["éa", "-é"], ["aa"]),
        ({"pattern": r"^[\w-.]+$"}, ["a-b.c"], ["a b"]),
        ({"pattern": r"^([a-z]|[\uD800-\uDBFF][\uDC00-\uDFFF])+$"}, ["a😀"], ["A"]),
        ({"pattern": "/^[a-z]+$/i"}, ["Abc"], ["1"]),
        ({"pattern": "(unclosed", "maxLength": 1}, ["a"], ["ab"]),
    ],
)  # fmt: skip
def test_a_schema_means_what_its_author_meant(source, shape, right, wrong):
    signature = source(shape)
    Draft202012Validator.check_schema(signature.schema, format_checker=None)
    assert [taken(signature, value) for value in right] == right
    assert all("it" in fault(signature, value) for value in wrong)


@pytest.mark.parametrize(
    "schema",
    [
        {"it": TEXT},
        {"properties": ["it"]},
        {"properties": [TEXT | {"name": "it", "required": True}]},
        {"type": "object", "required": ["it"]},
        {"type": ["object", "null"], "properties": {"it": TEXT}},
        {"$schema": "draft-4", "$ref": "#/definitions/A", "definitions": {"A": {"properties": {"it": TEXT}}}},
    ],
)
def test_a_servers_parameters_are_found_however_it_lists_them(schema):
    signature = of_root(schema)
    assert (signature.names, taken(signature, "a")) == (["it"], "a")


ID = TEXT | {"readOnly": True}
BASE = {"properties": {"id": ID, "title": TEXT}}
DEMAND = {"required": ["id", "title"]}
# So many fields that the references are no longer inlined.
WIDE = {"properties": {f"n{index}": {} for index in range(1100)}}


@pytest.mark.parametrize(
    "shape",
    [
        {"allOf": [ref("Base"), DEMAND]},
        {"allOf": [DEMAND, ref("Base")]},
        ref("Base") | DEMAND,
        {"allOf": [ref("Base"), WIDE, DEMAND]},
        {"allOf": [ref("Base") | {"nullable": True}, DEMAND]},
        {"allOf": [ref("Base"), {"properties": {"id": TEXT}} | DEMAND]},
        BASE | {"oneOf": [DEMAND, {"required": ["other"]}]},
        DEMAND | {"anyOf": [ref("Base")]},
        DEMAND | {"properties": {"id": {"allOf": [ref("Id")]}, "title": TEXT}},
        DEMAND | {"properties": {"id": ID | {"items": ref("Missing")}, "title": TEXT}},
    ],
)
def test_a_read_only_field_is_neither_shown_nor_demanded(shape):
    signature = of_document(shape, Base=BASE, Id=ID)
    assert taken(signature, {"title": "Lamp"}) == {"title": "Lamp"}
    assert '"id"' not in json.dumps(signature.schema)
    assert "it" in fault(signature, {})


def test_a_read_only_field_is_not_demanded_where_two_parts_meet_deep_down():
    parts = [{"properties": {"owner": shape}} for shape in (ref("Node"), DEMAND)]
    node = {"properties": BASE["properties"] | {"next": {"allOf": [ref("Node"), DEMAND]}}}
    signature, value = of_document({"allOf": parts}, Node=node), {"title": "a", "next": {"title": "b"}}
    assert taken(signature, {"owner": value}) == {"owner": value}
    assert "'title' is a required" in fault(signature, {"owner": value | {"next": {}}})


KIND = {"properties": {"kind": TEXT, "name": TEXT}, "required": ["kind"]}
CAT, DOG = {"properties": {"lives": WHOLE}}, {"properties": {"bark": TEXT}, "required": ["bark"]}
BY_NAME = {"discriminator": {"propertyName": "kind"}}
MAPPED = {"discriminator": {"propertyName": "kind", "mapping": {"c": ref("Cat")["$ref"], "d": "Dog"}}}
FORMS = {"oneOf": [ref("Cat"), ref("Dog")]}


@pytest.mark.parametrize(("rule", "cat", "dog"), [(BY_NAME, "Cat", "Dog"), (MAPPED, "c", "d")])
@pytest.mark.parametrize("layout", ["listed", "extended", "both", "wide"])
def test_a_discriminator_picks_the_form(layout, rule, cat, dog):
    parent = ref("Pet") if layout in ("extended", "both") else KIND
    signature = of_document(
        ref("Pet"),
        Pet=rule | (KIND if layout in ("extended", "both") else {}) | ({} if layout == "extended" else FORMS),
        Cat={"allOf": [parent, CAT, {"properties": {"friend": ref("Pet")}}]},
        Dog={"allOf": [parent, DOG, WIDE if layout == "wide" else {}]},
    )
    assert all(f'"enum": ["{value}"]' in json.dumps(signature.schema) for value in (cat, dog))
    for value in ({"kind": cat}, {"kind": cat, "lives": 9, "friend": {"kind": dog, "bark": "loud"}}):
        assert taken(signature, value) == value
    assert "'bark' is a required" in fault(signature, {"kind": dog})
    assert "'bark' is a required" in fault(signature, {"kind": cat, "friend": {"kind": dog}})
    assert "it.bark: There is no such field" in fault(signature, {"kind": cat, "bark": "loud"})
    assert "it.lives" in fault(signature, {"kind": cat, "lives": "many"})
    assert "it" in fault(signature, {"name": "Rex"})
    if layout != "extended":
        assert f"'fish' is not one of ['{cat}', '{dog}']" in fault(signature, {"kind": "fish"})


def test_a_form_with_values_of_its_own_keeps_them():
    forms = {
        name: {"properties": {"kind": {"enum": [own]}}} for name, own in [("Cat", "feline"), ("Dog", "dog")]
    }
    signature = of_document(FORMS | BY_NAME, **forms)
    assert taken(signature, {"kind": "feline"}) == {"kind": "feline"}
    assert "not one of ['feline', 'dog']" in fault(signature, {"kind": "Cat"})


def test_a_schema_may_extend_itself():
    loop = {"allOf": [ref("Other")], "if": ref("Loop"), "properties": {"n": WHOLE}}
    signature = of_document(ref("Loop"), Loop=loop, Other={"allOf": [ref("Loop")]})
    assert taken(signature, {"n": "1"}) == {"n": 1}


def test_arguments_have_a_limit_of_depth():
    signature = of_document(ref("Node"), Node={"properties": {"next": ref("Node")}, "nullable": True})
    fits, too_deep = (json.loads('{"next":' * levels + "null" + "}" * levels) for levels in (63, 64))
    assert taken(signature, fits) == fits
    assert "over 64 levels" in fault(signature, too_deep)


def test_a_web_of_schemas_is_cut_off_far_from_its_root():
    def links(index):
        return {f"to{step}": ref(f"S{(index * 7 + step) % 600}") for step in range(1, 21)}

    signature = of_document(
        ref("S0"), **{f"S{n}": {"properties": links(n) | {"n": WHOLE}} for n in range(600)}
    )
    assert len(json.dumps(signature.schema)) < 100_000
    assert "it.to1.n" in fault(signature, {"to1": {"n": "x"}})
    far = {"to20": {"to20": {"to20": {"n": 1}}}}
    assert taken(signature, far) == far


WORDS = ["a", "b", "string", "object", "array", "integer", "true", "1", "#", "#/properties/it", "^(", ""]
KEYS = [
    *sorted({*HAS_SCHEMA, *HAS_SCHEMA_LIST, *HAS_SCHEMA_MAP, *ANNOTATIONS}),
    "a", "b", "type", "enum", "const", "required", "$ref",
    "nullable", "discriminator", "propertyName", "mapping", "pattern", "minimum", "multipleOf", "minItems",
    "exclusiveMinimum", "maxLength", "uniqueItems", "dependencies", "dependentRequired", "additionalItems",
]  # fmt: skip
ANYTHING = st.recursive(
    st.sampled_from([*WORDS, None, True, False, 0, -1, 2.5, float("inf")]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(KEYS), inner, max_size=4),
    max_leaves=12,
)


@settings(max_examples=200, deadline=None, derandomize=True, database=None)
@given(st.dictionaries(st.sampled_from(KEYS), ANYTHING, max_size=5), ANYTHING)
def test_any_schema_gives_a_valid_one_or_a_reason(shape, value):
    try:
        signature = of_server(shape)
    except Unusable as reason:
        assert "refers to" in str(reason)
        return
    Draft202012Validator.check_schema(signature.schema, format_checker=None)
    json.dumps(signature.schema, allow_nan=False)
    try:
        signature.repair_and_bind({"it": value}, NO_FILES)
    except ToolError as error:
        assert error.code == "bad_arguments"
