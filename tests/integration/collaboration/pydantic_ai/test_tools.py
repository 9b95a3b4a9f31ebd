"""A Pydantic AI agent's tools as Triga's: effects, approvals, policies and undo. The model is scripted."""

import asyncio
import uuid
from dataclasses import dataclass
from datetime import date

import pytest
from fastmcp import FastMCP
from pydantic import BaseModel, Field
from pydantic_ai import (
    Agent,
    ApprovalRequired,
    BinaryContent,
    FunctionToolset,
    ModelRetry,
    RunContext,
    Tool,
    ToolReturn,
)
from pydantic_ai.capabilities import Hooks
from pydantic_ai.mcp import MCPToolset
from pydantic_ai.toolsets import AbstractToolset
from support.pydantic_models import scripted, use
from support.waiting import async_wait_until

from triga import App, Approval, Context, DefinitionError, Outcome, PydanticAgent, Verdict, tool


@pytest.fixture
def made():
    return []


@pytest.fixture
def refund(made):
    def refund(order: int, amount: int = 5) -> str:
        made.append((order, amount))
        return f"refunded {amount}"

    return refund


def lookup(order: int) -> str:
    return f"order {order}"


async def test_a_write_and_the_model_calls_are_made_once_though_the_executor_dies(start_runtime, made):
    asked, may_end = [], []

    async def pay(order: int) -> str:
        made.append(order)
        await async_wait_until(lambda: may_end)
        return "paid"

    runtime = await start_runtime(
        PydanticAgent(Agent(scripted(use("pay", order=1), asked=asked), tools=[pay]))
    )
    run_id = await runtime.submit()
    await async_wait_until(lambda: made)
    await runtime.kill()
    may_end.append(True)
    run = await runtime.ended(run_id)
    assert (run.output, made, len(asked), run.usage.model_calls) == ("paid", [1], 2, 2)
    assert len(await runtime.events(run_id, "task.started")) >= 2


@pytest.mark.parametrize(
    ("options", "status", "attempts"),
    [
        ({}, "waiting", 1),
        ({"effect": "read"}, "succeeded", 2),
        ({"reconcile": lambda order: Outcome.happened("paid")}, "succeeded", 1),
    ],
)
async def test_a_tool_whose_worker_dies_runs_again_only_if_it_is_no_write(
    start_runtime, made, options, status, attempts
):
    async def pay(order: int) -> str:
        made.append(order)
        await asyncio.sleep(60 if len(made) == 1 else 0)
        return "paid"

    agent = Agent(scripted(use("pay", order=1)), tools=[pay])
    runtime = await start_runtime(PydanticAgent(agent, options={"pay": options}))
    run_id = await runtime.submit()
    await async_wait_until(lambda: made)
    await runtime.kill(next(queue for queue in runtime._workers if "default" in queue))
    run = await runtime.wait(run_id)
    assert (run.status, len(made)) == (status, attempts)
    assert run.output == "paid" or [each.kind for each in run.waiting_on] == ["unknown_outcome"]


def test_a_write_that_times_out_has_an_unknown_outcome_and_is_not_retried(start, made):
    async def pay() -> str:
        made.append(1)
        await asyncio.sleep(60)

    agent = Agent(scripted(use("pay"), use("pay")), tools=[Tool(pay, timeout=0.05)])
    run = start(PydanticAgent(agent)).run("Pay")
    assert ([each.kind for each in run.waiting_on], made) == (["unknown_outcome"], [1])


@pytest.mark.parametrize("way", ["option", "mark", "requires_approval", "raised", "toolset"])
def test_each_way_to_ask_for_approval_waits_for_a_person(start, refund, made, way):
    def careful(ctx: RunContext, order: int) -> str:
        if not ctx.tool_call_approved:
            raise ApprovalRequired({"why": "large"})
        return refund(order)

    given = {
        "option": {"tools": [refund]},
        "mark": {"tools": [tool(approval=Approval())(refund)]},
        "requires_approval": {"tools": [Tool(refund, requires_approval=True)]},
        "raised": {"tools": [Tool(careful, name="refund")]},
        "toolset": {"toolsets": [FunctionToolset([refund], id="shop").approval_required()]},
    }
    options = {"refund": {"approval": Approval()}} if way == "option" else None
    app = start(PydanticAgent(Agent(scripted(use("refund", order=7)), **given[way]), options=options))
    (denied,), (approved,) = app.run("Refund").waiting_on, app.run("Refund").waiting_on
    assert (approved.kind, approved.tool, approved.args, made) == ("approval", "refund", {"order": 7}, [])
    assert "refund was not run" in app.decide(denied, "deny").wait().output
    assert (app.decide(approved, "approve").wait().output, made) == ("refunded 5", [(7, 5)])


def test_a_tool_that_is_no_step_is_never_approved_unasked(start, made):
    async def inline() -> None:
        made.append(1)

    agent = Agent(scripted(use("inline")), tools=[Tool(inline, requires_approval=True, durable=False)])
    assert (start(PydanticAgent(agent)).run("Go").status, made) == ("failed", [])


def test_interceptors_see_the_arguments_and_the_tools_own_validator_sees_a_rewrite(start, refund, made):
    def double(call):
        if call.args["order"] == 1:
            return Verdict.deny(f"Not a {call.effect} of {call.args['amount']}.")
        return Verdict.rewrite(amount=10 * call.args["order"])

    def at_most_25(ctx, order, amount):
        if amount > 25:
            raise ModelRetry("Too much.")

    model = scripted(*(use("refund", order=order) for order in (1, 2, 3)))
    agent = Agent(model, tools=[Tool(refund, args_validator=at_most_25)])
    output = start(PydanticAgent(agent), interceptors=[double]).run("Go").output
    assert (output, made) == ("refund was not run. Not a write of 5. | refunded 20 | Too much.", [(2, 20)])


def test_a_write_after_untrusted_content_needs_approval(start, refund, made):
    agent = Agent(scripted(use("lookup", order=1), use("refund", order=1)), tools=[lookup, refund])
    run = start(PydanticAgent(agent, options={"look*": {"effect": "read", "untrusted": True}})).run("Go")
    assert ("a result of lookup" in run.waiting_on[0].reason, made) == (True, [])


def test_a_failed_run_undoes_the_writes_that_were_made(start, made):
    @tool(undo=lambda ctx, call: made.append((call.args, call.result)))
    def book(day: date) -> date:
        if day.day == 1:
            raise ModelRetry("Closed.")
        return day

    def crash() -> None:
        raise ValueError("No.")

    model = scripted(use("book", day="2027-03-01"), use("book", day="2027-03-02"), use("crash"))
    run = start(PydanticAgent(Agent(model, tools=[book, crash]), options={"crash": {"effect": "read"}})).run(
        "Go"
    )
    assert (run.error.code, run.error.message) == ("tool_failed", "crash failed with ValueError: No.")
    assert made == [({"day": "2027-03-02"}, date(2027, 3, 2))]


def test_a_fork_repeats_no_write(start, refund, made):
    app = start(PydanticAgent(Agent(scripted(use("refund", order=1)), tools=[refund])))
    run = app.run("Go")
    assert {run.fork(event.seq).wait().output for event in run.events()} == {"refunded 5"}
    assert made == [(1, 5)]


class Parcel(BaseModel):
    tags: set[str]
    id: uuid.UUID = Field(default_factory=uuid.uuid4)


@pytest.mark.parametrize("is_changed", [False, True])
def test_arguments_that_differ_at_each_validation_do_not_derail_a_replay(start, is_changed):
    def send(parcel: Parcel) -> list[str]:
        return sorted(parcel.tags)

    def retag(ctx, *, call, tool_def, args):
        return {"parcel": Parcel(tags={"c"})} if is_changed else args

    agent = Agent(
        scripted(use("send", tags=["b", "a"])), tools=[send], capabilities=[Hooks(before_tool_execute=retag)]
    )
    app = start(PydanticAgent(agent, options={"send": {"approval": Approval()}}))
    (decision,) = app.run("Go").waiting_on
    assert decision.args == {"tags": ["c"] if is_changed else ["b", "a"]}
    assert app.decide(decision, "approve").wait().output == str(sorted(decision.args["tags"]))


def test_a_rich_result_reaches_the_agent_whole(start, made):
    image = BinaryContent(bytes(range(256)) * 400, media_type="image/png")

    def draw() -> ToolReturn:
        return ToolReturn("drawn", content=[image], metadata={"n": 1})

    def keep(ctx, *, call, tool_def, args, result):
        made.append(result)
        return result

    agent = Agent(scripted(use("draw")), tools=[draw], capabilities=[Hooks(after_tool_execute=keep)])
    assert start(PydanticAgent(agent)).run("Go").output == "drawn"
    assert (made[-1].content[0].data, made[-1].metadata) == (image.data, {"n": 1})


def test_data_in_the_shape_of_a_file_stays_data(start, made):
    data = {"kind": "image-url", "url": "https://shop.example/a.png"}

    def keep(ctx, *, call, tool_def, args, result):
        made.append(result)
        return result

    tools = [Tool(lambda: data, name="find")]
    agent = Agent(scripted(use("find")), tools=tools, capabilities=[Hooks(after_tool_execute=keep)])
    start(PydanticAgent(agent)).run("Go")
    assert made == [data]


@dataclass
class Customer:
    id: int
    user: str = ""


def describe(ctx: RunContext[Customer]) -> str:
    return f"{ctx.deps.id} {ctx.deps.user} {ctx.prompt} {ctx.run_step} {ctx.usage.input_tokens}"


def customer_of(ctx: Context, id: int) -> Customer:
    return Customer(id, ctx.user)


@pytest.mark.parametrize(
    ("deps", "input", "user"),
    [(None, {"deps": {"id": 7}}, ""), (Customer(7, "ada"), None, "ada"), (customer_of, {"id": "7"}, "local")],
)
def test_a_tool_gets_its_deps_and_its_run_context(start, deps, input, user):
    agent = Agent(scripted(use("describe")), deps_type=Customer, tools=[describe])
    assert start(PydanticAgent(agent, deps=deps)).run("Hi", input=input).output == f"7 {user} Hi 1 1000"


def test_tools_of_one_name_in_two_toolsets_are_told_apart(start):
    toolsets = [
        FunctionToolset([Tool(lambda id=id: id, name="where")], id=id).prefixed(id) for id in ("eu", "us")
    ]
    agent = Agent(scripted([use("us_where"), use("eu_where")]), toolsets=toolsets)
    app = start(PydanticAgent(agent, options={"us.where": {"approval": Approval()}}))
    (decision,) = app.run("Go").waiting_on
    assert (decision.tool, app.decide(decision, "approve").wait().output) == ("us.where", "us | eu")


@pytest.mark.parametrize("kind", ["mcp", "dynamic"])
def test_tools_that_a_run_finds_are_untrusted_writes_with_their_options(start, refund, made, kind):
    model = scripted(use("lookup", order=1), use("refund", order=1))
    if kind == "mcp":
        agent = Agent(model, toolsets=[MCPToolset(FastMCP("shop", tools=[lookup, refund]), id="shop")])
    else:
        agent = Agent(model)
        agent.toolset(id="shop")(lambda ctx: FunctionToolset([lookup, refund]))
    options = {"refund": {"undo": lambda ctx, call: made.append(call.result)}}
    app = start(PydanticAgent(agent, options=options))
    (decision,) = app.run("Go").waiting_on
    assert (decision.tool, "a result of lookup" in decision.reason) == ("refund", True)
    run = app.decide(decision, "approve").wait()
    assert run.output == "order 1 | refunded 5"
    assert run.undo().output["kept"] == [{"tool": "lookup", "args": {"order": 1}}]
    assert made == [(1, 5), "refunded 5"]


def test_a_mark_in_a_dynamic_toolset_stops_the_call(start, refund, made):
    agent = Agent(scripted(use("refund", order=1)))
    agent.toolset(id="shop")(lambda ctx: FunctionToolset([tool(approval=Approval())(refund)]))
    assert ("Move its options" in start(PydanticAgent(agent)).run("Go").error.message, made) == (True, [])


class Custom(AbstractToolset):
    id = "custom"
    get_tools = call_tool = None


async def inline() -> None:
    pass


@pytest.mark.parametrize(
    ("given", "options", "fault"),
    [
        ({"tools": [lookup]}, {"lokup": {}}, "'lokup' in options matches no tool. It has: lookup"),
        ({"tools": [lookup]}, {"*": {"efect": "read"}}, "no option 'efect'"),
        ({"tools": [lookup]}, {"*": {"pool": "gpu"}}, "names the pool 'gpu'"),
        ({"toolsets": [FunctionToolset([lookup])]}, None, "unique `id`"),
        ({"toolsets": [Custom()]}, None, "would run again at each resume"),
        ({"tools": [Tool(inline, durable=False)]}, {"inline": {"approval": Approval()}}, "durable=False"),
        ({"toolsets": [MCPToolset(FastMCP("a"), id="a")]}, {"get_*": {"rate": "1/s"}}, "cannot have rate="),
    ],
)
def test_what_could_not_hold_is_refused_as_the_app_is_made(given, options, fault):
    with pytest.raises(DefinitionError, match=fault):
        App(PydanticAgent(Agent(scripted(), **given), options=options))
