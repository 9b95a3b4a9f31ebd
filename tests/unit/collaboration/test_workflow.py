"""Defining a workflow: what it is found to use, its version, and the mistakes that are refused."""

import types

import pytest

from triga import Agent, App, DefinitionError, Flow, Limits, Schedule, Team, tool, workflow


@tool
def marked() -> None: ...


def plain() -> None: ...


def only_a_step() -> None: ...


class Shop:
    @tool
    def sell(self) -> None: ...

    @tool
    def burn(self) -> None: ...

    @property
    def costly(self):
        raise AssertionError("No property is run.")


shop, tools = Shop(), types.ModuleType("tools")
tools.remote = tool(name="from_a_module")(plain)
desks = {"a": Agent("in_a_dict"), "b": Team("team", [Agent("member")])}


async def helper(flow):
    await flow.run(defined_later, "Go")
    await helper(flow)


@workflow
async def job(flow: Flow, kind: str):
    await flow.call(plain)
    await flow.step(only_a_step)
    [await flow.call(each) for each in (marked, shop.sell, tools.remote, shop.costly)]
    await flow.run(desks.get(kind), "Go")
    await helper(flow)


defined_later = Agent("defined_later")


def test_what_the_code_names_is_found():
    assert set(job.agent.tools) == {"plain", "marked", "sell", "from_a_module"}
    assert {each.name for each in job.children} == {"in_a_dict", "team", "defined_later"}


def test_an_object_that_is_listed_and_named_gives_its_tools_once():
    @workflow(uses=[shop])
    async def listed(flow: Flow):
        await flow.call(shop.sell)

    assert set(listed.agent.tools) == {"sell", "burn"}


def test_the_version_covers_a_workflows_code_its_childrens_prompts_and_an_undo():
    async def one(flow): ...

    async def other(flow):
        return 1

    def version(code=one, instructions="", undo=None):
        uses = [Agent("a", instructions=instructions), tool(undo=undo)(plain)]
        return App(workflow(name="job", uses=uses)(code))._blueprint.version

    others = {version(other), version(instructions="Be brief."), version(undo=lambda ctx, call: None)}
    assert version() == version() and len({version(), *others}) == 4


async def untyped(flow, n): ...


async def needs_n(flow, n: int): ...


@pytest.mark.parametrize(
    ("define", "fault"),
    [
        (lambda: workflow(plain), "async def"),
        (lambda: workflow(untyped), "parameter 'n' has no type"),
        (lambda: workflow(uses=marked)(needs_n), "uses must be of type list"),
        (lambda: tool(effect="read", undo=print)(plain), "a read has none"),
        (lambda: tool(undo=plain)(plain), r"function of \(ctx, call\)"),
        (lambda: App(workflow(needs_n), triggers=[Schedule("daily", "@daily")]), "wrong about 'n'"),
        (lambda: App(Agent("a"), triggers=[Schedule("daily", "@daily")]), "Say what is to be done"),
        (lambda: App(workflow(uses=[Agent("a", limits=Limits(tokens=1))])(needs_n)), "is no entry"),
        (lambda: App(workflow(uses=[Agent("needs_n")])(needs_n)), "two agents, teams or workflows named"),
    ],
)
def test_a_mistake_is_refused_with_its_cause(define, fault):
    with pytest.raises(DefinitionError, match=fault):
        define()
