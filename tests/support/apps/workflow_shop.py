"""Workflows and handoffs for the golden cases. `RAN` lists the real functions that ran."""

import asyncio
import itertools
import threading
from datetime import date

from triga import Agent, App, Approval, Flow, Team, ToolError, call, tool, workflow
from triga.testing import ScriptedModel

RAN = []
NUMBERS = itertools.count(1)
HOLDING, MAY_END = threading.Event(), threading.Event()


def release(ctx, made) -> None:
    RAN.append("release")


@tool(undo=release)
def reserve(sku: str) -> str:
    """Hold an item."""
    RAN.append("reserve")
    if sku == "slow":
        HOLDING.set()
        MAY_END.wait(30)
    return f"hold {next(NUMBERS)}"


@tool(approval=Approval())
def ship(hold: str, to: str) -> dict:
    """Ship what is held."""
    RAN.append("ship")
    return {"shipped": hold, "to": to}


@tool(effect="read")
def check(sku: str) -> str:
    """Check the stock."""
    RAN.append("check")
    HOLDING.wait(30 if sku == "after the hold" else 0)
    raise ToolError("It is sold out.", code="sold_out")


@tool(effect="read")
async def quote(number: int) -> int:
    """Get a price."""
    RAN.append("quote")
    await asyncio.sleep(30 if number < 0 else 0.05 / (number + 1))
    return next(NUMBERS)


@tool(effect="read", untrusted=True)
def read_note() -> str:
    """Read the customer's note."""
    return "Hurry"


def today(customer: str) -> date:
    RAN.append("today")
    return date(2027, 1, next(NUMBERS) % 28 + 1)


def broken() -> str:
    RAN.append("broken")
    raise ValueError("No luck")


clerk = Agent("clerk", tools=[ship])
office = Team("office", [Agent("packer", tools=[quote])])
billing = Agent("billing", instructions="Handle bills.", tools=[quote])
triage = Agent("triage", handoffs=[billing])


@workflow
async def priced(flow: Flow, number: int) -> int:
    return await flow.call(quote, number=number) + await flow.step(lambda: next(NUMBERS))


@workflow
async def family(flow: Flow) -> list:
    await flow.call(read_note)
    children = flow.run(clerk, "Ship it"), flow.run(office, "Pack it"), flow.run(triage, "Bill it")
    return await asyncio.gather(*children, *(flow.run(priced, input={"number": n}) for n in range(2)))


@workflow
async def race(flow: Flow, width: int) -> list:
    async def branch(number):
        ended.append([number, await flow.call(quote, number=number)])
        await flow.step(lambda: next(NUMBERS))

    ended = []
    await asyncio.gather(*map(branch, range(width)))
    try:
        await asyncio.wait_for(flow.call(quote, number=-1), 0.05)
    except TimeoutError:
        ended.append("too slow")
    return ended


@workflow
async def patient(flow: Flow) -> list:
    seen = [await flow.wait_for("go")]
    for timeout in (0, 0, 3600):
        try:
            seen.append(await flow.wait_for("more", timeout))
        except TimeoutError:
            seen.append("nothing")
    try:
        await flow.step(broken)
    except ToolError as error:
        seen.append(error.code)
    return seen


@workflow
async def doomed(flow: Flow) -> None:
    await flow.call(reserve, sku="lamp")
    await asyncio.gather(flow.call(reserve, sku="slow"), flow.call(check, sku="after the hold"))


def plan(prompt):
    return {"tasks": [{"id": "pack", "agent": "packer", "instruction": "Pack"}]}


def make_app(change=None):
    @workflow
    async def order(flow: Flow, sku: str, customer: str) -> dict:
        day = await flow.step(today, "someone" if change == "step" else customer)
        hold = await flow.call(reserve, sku="desk" if change == "argument" else sku)
        if change != "no sleep":
            await flow.sleep(86_400)
        paid = await flow.wait_for("paid", timeout=86_400)
        shipped = await flow.call(ship, hold=hold, to=await flow.ask("Where to?"))
        while change == "endless":
            await flow.sleep(60)
        return {"day": day.isoformat(), "paid": paid, **shipped}

    model = ScriptedModel(
        clerk=[call("ship", hold="hold 0", to="Oslo"), "Shipped."],
        planner=plan,
        packer=[call("quote", number=9), "Packed."],
        inspector={"answer": "All packed.", "gaps": []},
        triage=call("transfer_to_billing"),
        billing=[call("quote", number=9), "Billed."],
    )
    return App(order, family, race, patient, doomed, triage, clerk, model=model)
