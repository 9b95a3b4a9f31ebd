"""What a model is offered for a function, a method or a class, and what a wrong definition is told."""

from __future__ import annotations

import functools
import re
import socket
from dataclasses import dataclass
from enum import Enum
from typing import TYPE_CHECKING, Annotated, Literal

import cloudpickle
import jsonschema
import pytest
from pydantic import BaseModel, Field

from triga import Agent, App, Context, DefinitionError, File, Limits, Model, Pool, Team, tool
from triga.runtime.agent import tool_specs

if TYPE_CHECKING:
    from decimal import Decimal


class Size(Enum):
    SMALL = "small"
    LARGE = "large"


class Line(BaseModel):
    title: str
    size: Size = Size.SMALL


@dataclass
class Address:
    city: str


class Node(BaseModel):
    children: list[Node] = []


def offered(*tools):
    return {spec.name: spec for spec in tool_specs(Agent("a", tools=tools))}


def test_a_schema_is_self_contained_and_hides_the_context():
    def order(
        ctx: Context,
        lines: list[Line],
        to: Address,
        speed: Literal["slow", "fast"] = "slow",
        copies: Annotated[int, Field(ge=1, description="How many")] = 1,
    ) -> Decimal:
        """Place an order."""

    size = {"enum": ["small", "large"], "type": "string", "default": "small"}
    line = {
        "type": "object",
        "properties": {"title": {"type": "string"}, "size": size},
        "required": ["title"],
    }
    closed = {"type": "object", "additionalProperties": False}
    spec = offered(order)["order"]
    assert spec.description == "Place an order."
    assert spec.parameters == closed | {
        "required": ["lines", "to"],
        "properties": {
            "lines": {"type": "array", "items": line},
            "to": closed | {"properties": {"city": {"type": "string"}}, "required": ["city"]},
            "speed": {"type": "string", "enum": ["slow", "fast"], "default": "slow"},
            "copies": {"type": "integer", "minimum": 1, "description": "How many", "default": 1},
        },
    }


def test_a_string_annotation_is_a_description_and_an_infinite_default_is_not_shown():
    def find(
        ctx: Annotated[Context, "hidden"], most: Annotated[float, "The highest price"] = float("inf")
    ): ...

    shown = offered(find)["find"].parameters
    assert shown["properties"] == {"most": {"type": "number", "description": "The highest price"}}
    assert "required" not in shown


def test_a_recursive_type_keeps_references_that_resolve():
    def walk(tree: Node): ...

    schema = jsonschema.Draft202012Validator(offered(walk)["walk"].parameters)
    assert schema.is_valid({"tree": {"children": [{"children": []}]}})
    assert not schema.is_valid({"tree": {"children": [{"children": 3}]}})


def test_parameters_may_have_names_that_pydantic_keeps_and_the_context_may_be_optional():
    def odd(schema: str, model_config: int, _hidden: File, ctx: Context | None = None): ...

    assert list(offered(odd)["odd"].parameters["properties"]) == ["schema", "model_config", "_hidden"]


@pytest.mark.parametrize(
    "docstring",
    [
        "Look it up.\n\nArgs:\n    city: Where to look.",
        "Look it up.\n\nParameters\n----------\ncity : str\n    Where to look.",
        "Look it up.\n\n:param city: Where to look.",
    ],
    ids=["google", "numpy", "sphinx"],
)
def test_a_docstring_describes_each_parameter(docstring):
    def look(city: str): ...

    look.__doc__ = docstring
    spec = offered(look)["look"]
    assert spec.description == "Look it up."
    assert spec.parameters["properties"]["city"]["description"] == "Where to look."


def test_warnings_and_returns_in_a_docstring_reach_the_model():
    def drop(table: str):
        """Drop a table.

        Args:
            table: Its name.

        Warning:
            It cannot be undone.

        Returns:
            The rows lost.
        """

    expected = "Drop a table.\n\nWarning: It cannot be undone.\n\nReturns: The rows lost."
    assert offered(drop)["drop"].description == expected


class Shop:
    @tool(effect="read")
    def price(self, item: str): ...

    @tool
    @staticmethod
    def stock(item: str): ...

    @tool
    @classmethod
    def brand(cls, item: str): ...

    def unmarked(self, item: str): ...


class WebSearch:
    """Search the web."""

    def __call__(self, item: str):
        return item


@tool(effect="read")
class MarkedSearch(WebSearch): ...


class CallSearch:
    @tool(effect="read")
    def __call__(self, item: str): ...


@pytest.mark.parametrize(
    ("source", "effects"),
    [
        (Shop, {"brand": "write", "price": "read", "stock": "write"}),
        (Shop(), {"brand": "write", "price": "read", "stock": "write"}),
        (Shop().unmarked, {"unmarked": "write"}),
        (WebSearch(), {"web_search": "write"}),
        (tool(effect="read")(WebSearch()), {"web_search": "read"}),
        (MarkedSearch, {"marked_search": "read"}),
        (CallSearch, {"call_search": "read"}),
    ],
)
def test_methods_classes_and_callable_objects_are_tools(source, effects):
    tools = Agent("a", tools=[source]).tools
    assert {name: found.options.effect for name, found in tools.items()} == effects
    assert all(found.signature.names == ["item"] for found in tools.values())


async def test_a_tool_stays_callable_and_one_function_makes_two_tools():
    async def double(n: int):
        return 2 * n

    first, second = tool(name="first")(double), tool(name="second", effect="read")(double)
    assert await first(2) == 4
    assert list(offered(first, second, double)) == ["first", "second", "double"]


def test_an_agent_travels_by_value_with_its_schemas():
    def order(lines: list[Line]): ...

    agent = Agent("a", tools=[order], output=Line)
    assert tool_specs(cloudpickle.loads(cloudpickle.dumps(agent))) == tool_specs(agent)


def untyped(city): ...
def starred(*cities: str): ...
def unsendable(city: str, line: socket.socket): ...
def unresolved(amount: Decimal): ...
def looks_ahead(city: Annotated[str, Field(pattern="(?=O)")]): ...
def typed(city: str): ...
def yields(city: str):
    yield city


@pytest.mark.parametrize(
    ("define", "said"),
    [
        (lambda: offered(untyped), "parameter 'city' has no type"),
        (lambda: offered(starred), "by name"),
        (lambda: offered(unsendable), "parameter 'line'"),
        (lambda: offered(unresolved), "'Decimal' is not defined"),
        (lambda: offered(looks_ahead), "look-around"),
        (lambda: offered(yields), "yields"),
        (lambda: offered(Shop.price), "is a method"),
        (lambda: offered(lambda city: city), "A lambda"),
        (lambda: offered(functools.partial(typed, city="Oslo")), "A partial"),
        (lambda: tool(name="oslo")(functools.partial(typed, city="Oslo")), "A partial"),
        (lambda: offered(typed, tool(name="typed")(WebSearch())), "two tools named 'typed'"),
        (lambda: offered(tool(name="a b")(typed)), "cannot name a tool"),
        (lambda: tool(effect="delete")(typed), "effect must be"),
        (lambda: tool(timeout=0)(typed), "timeout must be"),
        (lambda: tool(retries=2)(typed), "no option 'retries'"),
        (lambda: tool(pool=Pool("db"))(typed), "pool's name"),
        (lambda: tool(effect="read", reconcile=print)(typed), "only a write"),
        (lambda: offered(tool(reconcile=lambda town: None)(typed)), "takes 'town'"),
        (lambda: App(Agent("a", tools=[tool(pool="db")(typed)])), "names the pool 'db'"),
        (lambda: Team("t", [Agent("a")], checks=[typed]), "must take (ctx, output)"),
    ],
)
def test_a_wrong_tool_is_told_the_fault_and_the_place(define, said):
    with pytest.raises(DefinitionError, match=re.escape(said)) as raised:
        define()
    assert re.search(r"test_definitions\.py:\d+", raised.value.message)


@pytest.mark.parametrize(
    ("define", "said"),
    [
        (lambda: tool("read"), "by name"),
        (lambda: offered("typed"), "is not a tool"),
        (lambda: offered(print), "Tool 'print'"),
        (lambda: offered(Address), "pass an instance"),
        (lambda: offered(tool(effect="read")(type("Kit", (Shop,), {}))), "on each method"),
        (lambda: Agent("a", tools=typed), "tools must be of type list"),
        (lambda: Agent("my agent"), "cannot name an agent"),
        (lambda: Agent("a", output=socket.socket), "cannot write output"),
        (lambda: Agent("a", output={"type": "object"}), "cannot write output"),
        (lambda: Agent("a", model=Model), "model must be"),
        (lambda: Agent("a", model=3), "model must be"),
        (lambda: Agent("a", limits={"turns": 1}), "limits must be of type Limits"),
        (lambda: Team("t", []), "one Agent or more"),
        (lambda: Team("t", [Agent("a"), Agent("a")]), "two agents named 'a'"),
        (lambda: App([Agent("a")]), "an argument of its own"),
        (lambda: App(Agent("a", tools=[Agent("b")]), Agent("b")), "two agents named 'b'"),
        (lambda: App(Agent("a"), pools=[Pool("p"), Pool("p")]), "two pools"),
        (lambda: Pool("p", concurrency=0), "from 1 up"),
        (lambda: Pool("p", resources={"GPU": "one"}), "amounts by name"),
        (lambda: Pool("p", lifespan=yields("Oslo")), "function itself"),
        (lambda: Limits(turns=0), "turns"),
        (lambda: Limits(turn=3), "turn"),
    ],
)
def test_any_other_wrong_definition_is_told_the_fault(define, said):
    with pytest.raises(DefinitionError, match=re.escape(said)):
        define()
