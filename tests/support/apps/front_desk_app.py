"""One app for every way in. Each goal is its own script: see `reply`."""

import threading
from collections import defaultdict

from pydantic import BaseModel

from triga import Agent, App, Approval, Identity, Team, ask_user, call, tool
from triga.testing import ScriptedModel

gates = defaultdict(threading.Event)
paid = []


class Total(BaseModel):
    total: int


@tool(effect="read")
def hold(gate: str) -> str:
    """Wait for the test."""
    gates[gate].wait(60)
    return "let through"


@tool(approval=Approval())
def pay(to: str) -> str:
    """Pay someone."""
    paid.append(to)
    return f"paid {to}"


def reply(prompt):
    verb, _, word = prompt.text.partition("\n")[0].partition(" ")
    if prompt.results:
        return f"Result: {prompt.results[0]}"
    if verb == "fail":
        raise RuntimeError("No reply.")
    calls = {
        "hold": call("hold", gate=word),
        "pay": call("pay", to=word),
        "ask": call("ask_user", question=word),
    }
    return calls.get(verb) or " | ".join(prompt.messages)


def who(request):
    user = request.headers.get("authorization", "").removeprefix("Bearer ") or request.cookies.get("user")
    return (
        Identity(user=user, scopes=["vault"] * (user == "keeper"))
        if user in ("ann", "bo", "keeper")
        else None
    )


def desk(**options):
    clerk = Agent("clerk", description="Answers the desk.", tools=[hold, pay, ask_user])
    model = ScriptedModel(
        reply,
        counter=[{"total": 3}],
        planner=[{"tasks": [{"id": "one", "agent": "clerk", "instruction": "WorkQueue"}]}],
        inspector=[{"answer": "Inspected."}],
    )
    entries = clerk, Agent("counter", output=Total), Team("crew", [clerk]), Agent("vault", requires="vault")
    return App(*entries, model=model, **options)
