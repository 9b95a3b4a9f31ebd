"""Arguments as models send them, by example."""

from dataclasses import dataclass
from datetime import date
from enum import Enum
from typing import Annotated, Any, Literal

import pytest
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, StrictInt

from triga import Agent, DefinitionError, Pool, ToolError, tool
from triga.tools.blobs import blobs_at
from triga.tools.definition import tools_in
from triga.tools.files import FileStore
from triga.tools.json_schema.conform import conform

NO_FILES = FileStore(blobs_at("nowhere"))


class Colour(Enum):
    RED = "red"
    DARK_BLUE = "dark blue"


class Item(BaseModel):
    sku_code: str
    count: int = 1
    colour: Colour = Colour.RED


class Open(BaseModel):
    model_config = ConfigDict(extra="allow")
    name: str
    note: str = ""


@dataclass
class Point:
    x: int
    y: int = 0


class Leaf(BaseModel):
    kind: Literal["leaf"]
    label: str


class Both(BaseModel):
    kind: Literal["both"]
    parts: "list[Both | Either | Leaf]"


class Either(BaseModel):
    kind: Literal["either"]
    parts: "list[Both | Either | Leaf]"


Commas = Annotated[list[str], BeforeValidator(lambda v: v.split(",") if isinstance(v, str) else v)]


def bind(function, arguments):
    return tools_in(function)[0].signature.bind(arguments, NO_FILES)


def bound(hint, value):
    def take(given: hint): ...

    return bind(take, {"given": value})["given"]


def refusal(function, *arguments):
    with pytest.raises(ToolError) as raised:
        function(*arguments)
    assert raised.value.code == "bad_arguments"
    return raised.value.message


@pytest.mark.parametrize(
    ("hint", "sent", "meant"),
    [
        (int, "3", 3),
        (StrictInt, 3.0, 3),
        (StrictInt, " 3.0 ", 3),
        (StrictInt, "9007199254740993", 9007199254740993),
        (str, 90210, "90210"),
        (bool, "False", False),
        (Colour, "Dark Blue", Colour.DARK_BLUE),
        (Literal[1, 2], "2", 2),
        (Literal["1", "2"], 2, "2"),
        (list[str], "a, b", ["a, b"]),
        (list[str], '["a", 2]', ["a", "2"]),
        (list[Colour] | None, "RED", [Colour.RED]),
        (list[list[int]], [1, [2]], [[1], [2]]),
        (set[str], 4, {"4"}),
        (tuple[str, Colour], [1, "Red"], ("1", Colour.RED)),
        (str | list[str], 3, "3"),
        (int | None, "null", None),
        (dict[Colour, str], {"RED": 1}, {Colour.RED: "1"}),
        (dict[str, Any], '{"Key": "3"}', {"Key": "3"}),
        (Point, '{"X": "1", "y": null}', Point(1)),
        (Item, {"sku_code": "a", "COUNT": 2}, Item(sku_code="a", count=2)),
        (list[Item], '{"skuCode": 7, "Colour": "RED"}', [Item(sku_code="7")]),
        (Open, {"Name": "a", "Note": "b"}, Open(name="a", Note="b")),
        (
            Annotated[Both | Leaf, Field(discriminator="kind")],
            {"Kind": "BOTH", "parts": {"kind": "Leaf", "label": 1}},
            Both(kind="both", parts=[Leaf(kind="leaf", label="1")]),
        ),
    ],
)
def test_a_value_with_one_reading_is_repaired(hint, sent, meant):
    assert repr(bound(hint, sent)) == repr(meant)


@pytest.mark.parametrize(
    ("hint", "sent"),
    [
        (str, '{"a": 1}'),
        (str | None, "null"),
        (int | str, "3"),
        (str | int, 3),
        (str | list[str], '["a"]'),
        (Literal["a", "A"], "A"),
        (Any, "[1]"),
        (int | bool, True),
        (dict[str, Any], {"Key": None}),
    ],
)
def test_a_valid_value_is_left_alone(hint, sent):
    assert repr(bound(hint, sent)) == repr(sent)


def test_a_type_s_own_validator_comes_before_any_repair():
    def take(tags: Commas, zip_code: str): ...

    assert bind(take, {"tags": "a,b", "ZipCode": 1}) == {"tags": ["a", "b"], "zip_code": "1"}


def test_null_is_the_default_unless_it_is_allowed():
    def take(limit: int = 5, after: int | None = 7): ...

    assert bind(take, {"limit": None, "after": None}) == {"limit": 5, "after": None}


@pytest.mark.parametrize(
    ("hint", "sent", "expected"),
    [
        (Colour, "redd", "'red' or 'dark blue'"),
        (Colour, "dark_blue", "'red' or 'dark blue'"),
        (Colour, " red", "'red' or 'dark blue'"),
        (Literal["mb", "MB"], "Mb", "'mb' or 'MB'"),
        (Literal["mb"] | Annotated[Literal["MB"], "bytes"], "Mb", "'MB'"),
        (int, 3.5, "integer"),
        (int, "three", "integer"),
        (int, None, "integer"),
        (int, True, "integer"),
        (int | float | None, False, "number"),
        (Literal[0, 1], True, "one of 0, 1"),
        (str, True, "string"),
        (str, ["a"], "string"),
        (list[str], '["a", "b', "array"),
        (list[str], "", "array"),
        (list[str], None, "array"),
        (tuple[int, int], 1, "array"),
        (Point, '{"x": 1', "object"),
        (Annotated[int, Field(le=5)], 6, "less than or equal to 5"),
    ],
)
def test_a_refusal_names_the_parameter_what_was_expected_and_what_came(hint, sent, expected):
    message = refusal(bound, hint, sent)
    assert "given" in message and expected in message and f"got {sent!r}" in message


def test_a_refusal_tells_only_the_true_faults_at_any_depth():
    def order(items: list[Item] | None, day: date, speed: Literal["slow", "fast"]): ...

    message = refusal(bind, order, {"Items": [{"SKU_CODE": 1, "colour": "pink"}, {}], "when": "today"})
    assert "items.0.colour: Input should be 'red' or 'dark blue' (got 'pink')" in message
    assert "items.1.sku_code: Field required (expected string, got nothing)" in message
    assert "day: Field required (expected date," in message and "expected one of 'slow', 'fast'" in message
    assert "when: Extra inputs are not permitted (expected only items, day, speed; got 'today')" in message
    assert "0.sku_code" not in message


@pytest.mark.parametrize("sent", [{"city": "a", "City": "b"}, {"CITY": "a", "City": "b"}, {"USERID": 1}])
def test_no_key_is_chosen_among_several(sent):
    def take(city: str = "", user_id: int = 0, userId: int = 0): ...

    assert "Extra inputs" in refusal(bind, take, sent)


def test_a_deep_recursive_union_is_repaired_in_one_pass():
    def take(tree: Both | Either | Leaf): ...

    sent, meant = {"kind": "LEAF", "label": 1}, {"kind": "leaf", "label": "1"}
    for _ in range(40):  # 2 ** 40 visits, if each form walked the tree for itself
        sent, meant = {"kind": "Both", "parts": sent}, {"kind": "both", "parts": [meant]}
    assert conform({"tree": sent}, tools_in(take)[0].signature.schema) == {"tree": meant}


def test_endless_nesting_is_refused():
    assert "given" in refusal(bound, list[int], "[" * 100_000)
    assert conform(
        1, {"$ref": "#/$defs/L", "$defs": {"L": {"type": "array", "items": {"$ref": "#/$defs/L"}}}}
    )


def test_only_a_tool_s_name_may_be_long_or_hold_dots():
    def named(name):
        def take(n: int): ...

        return tools_in(tool(name=name)(take))[0].name

    assert named("math.hypot") == "math.hypot" and named("a" * 128)
    for wrong in (lambda: named("a" * 129), lambda: named(".a"), lambda: Agent("a.b"), lambda: Pool("a.b")):
        with pytest.raises(DefinitionError, match="cannot name"):
            wrong()


@pytest.mark.parametrize("hint", [str, list[str], Literal["1.1", "1.10"]])
def test_a_fraction_is_refused_for_a_string_since_its_spelling_is_lost(hint):
    with pytest.raises(ToolError, match=r"got 1\.1"):
        bound(hint, 1.10)
