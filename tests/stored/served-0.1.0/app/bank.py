"""The app whose service left the data beside it. Never edit it: its runs are known by a hash of it."""

import os
import re
from pathlib import Path
from typing import Annotated, Literal

from pydantic import BaseModel

from triga import Agent, App, Approval, Context, File, Memory, Notes, OpenApi, Team, ask_user, call, tool
from triga.testing import ScriptedModel

HERE = Path(__file__).parent


class Payee(BaseModel):
    name: str
    kind: Literal["person", "firm"] = "firm"


class Report(BaseModel):
    text: str
    payees: list[Payee] = []


def was_paid(amount):
    return None


@tool(approval=Approval(), reconcile=was_paid)
def pay(ctx: Context, amount: int, to: Payee | None = None, note: Annotated[str, "Why"] = "") -> str:
    """Pay an amount.

    Args:
        amount: In cents.

    Returns:
        Who paid it.
    """
    import rules

    with Path(os.environ.get("BANK_LEDGER") or HERE / "ledger").open("a") as ledger:
        ledger.write(f"{rules.NAME} {amount}\n")
    return rules.NAME


class ReadBill:
    """Read a bill."""

    def __call__(self, bill: File) -> str:
        return bill.name


def is_brief(ctx, output):
    return None


def reply(prompt):
    if prompt.turn == 1:
        return call("pay", amount=int(re.search(r"Pay (\d+)", prompt.text)[1]))
    return prompt.results[0]


RATE = {"operationId": "rate", "parameters": [{"name": "of", "in": "query", "schema": {"type": "string"}}]}
RATES = {"openapi": "3.1.0", "info": {"title": "Rates", "version": "1"}, "paths": {"/rate": {"get": RATE}}}
memory = Memory(embedder=lambda texts: [[1.0] for _ in texts], embedder_name="flat")
rates = OpenApi("rates", RATES, base_url="http://127.0.0.1:9")
clerk = Agent("clerk", description="Reads bills.", tools=[ReadBill, rates], output=list[Payee])
teller = Agent(
    "teller", instructions=(HERE / "prompt.txt").read_text(), tools=[pay, memory, Notes(), ask_user, clerk]
)
inspector = Agent("auditor", instructions="Be strict.", tools=[Notes()])
desk = Team("desk", [teller], inspector=inspector, output=Report, checks=[is_brief])
plan = {"tasks": [{"id": "once", "agent": "teller", "instruction": "Pay 2"}]}
model = ScriptedModel(reply, planner=plan, auditor={"answer": {"text": "Inspected."}})
app = App(teller, desk, model=model)
