"""An app with every guard on, for a real service. Its model is a scripted server."""

import logging
import os
import time
from pathlib import Path

from triga import Agent, App, Approval, Limits, Model, Redaction, Team, tool

LEDGER = Path(os.environ["DRILL_FOLDER"], "ledger")


def note(*words):
    with LEDGER.open("a") as ledger:
        print(*words, file=ledger)


@tool(effect="read", rate="40/s")
async def lookup() -> str:
    note("lookup", time.time())
    return "found"


@tool(approval=Approval(when=lambda call: call.args["amount"] > 100, approver="lead"))
def pay(amount: int) -> str:
    note("pay", amount)
    return "paid"


@tool(effect="read")
def careless(text: str, pet_name: str) -> str:
    logging.getLogger("shop").warning("Called with %s and %s", text, pet_name)
    raise ValueError(f"{text} {pet_name} {os.environ['TRIGA_MODEL_KEY']}")


worker = Agent("worker", tools=[lookup, pay, careless])
app = App(
    Agent("desk", tools=[worker]),
    Team("crowd", [worker], accepts_plans=True, limits=Limits(tokens=10**6)),
    model=Model("compat:scripted", max_tokens=300, input_price=1, output_price=4),
    auth="keys",
    redaction=Redaction(fields=["pet_name"]),
)
