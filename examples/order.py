"""triga run examples/order.py --input '{"sku": "kettle", "note": "A gift"}' --model openai:gpt-6.1-sol"""

from typing import Any

from pydantic import BaseModel

from triga import Agent, App, Context, Flow, tool, workflow


class Triage(BaseModel):
    urgent: bool


triager = Agent("triager", instructions="Say whether the order is urgent.", output=Triage)


def release(ctx: Context, call: Any) -> None:
    print("Released", call.result)


@tool(undo=release)
def reserve(sku: str) -> str:
    """Hold one item, and return the hold's ID."""
    return f"hold-{sku}"


@tool
def ship(hold: str, express: bool) -> str:
    """Send a held item."""
    return f"Shipped {hold} by {'express' if express else 'post'}."


@workflow
async def order(flow: Flow, sku: str, note: str) -> str:
    """Take an order from its note to the door."""
    triage = await flow.run(triager, note)
    hold = await flow.call(reserve, sku=sku)
    await flow.wait_for("paid", timeout=86_400)  # if this raises, the hold is released
    return await flow.call(ship, hold=hold, express=triage.urgent)


app = App(order, model="openai:gpt-6.1-sol")
