"""The app under test. Its model is scripted: a goal is the JSON list of the turns to make."""

import asyncio
import json
import subprocess
import time

import httpx

from triga import Agent, App, Context, Limits, Outcome, Pool, Team, ToolError, tool
from triga.testing import ScriptedModel, call

world = None
"""Set in each worker's process."""

TIMEOUT = 1.0
_ERRORS = {
    "timeout": lambda: TimeoutError("no answer"),
    "reset": ConnectionResetError,
    "httpx": lambda: httpx.ReadTimeout("no answer"),
    "subprocess": lambda: subprocess.TimeoutExpired("curl", 1),
    "group": lambda: ExceptionGroup("both", [ValueError(), TimeoutError()]),
    "refused": ConnectionRefusedError,
    "value": lambda: ValueError("bad"),
    "tool": lambda: ToolError("No such account."),
}


def use(tool, name, **how):
    """One call of a turn. `how` has `stall` ("before" or "after" the effect), `raises`, `hook`, `size`."""
    return {"tool": tool, "args": {"name": name, "how": how}}


def delegate(*turns):
    return {"tool": "helper", "args": {"task": goal(*turns)}}


def think(gate):
    """A turn's first entry, at which the model stalls until the gate is open."""
    return {"gate": gate}


def goal(*turns):
    return json.dumps([turn if isinstance(turn, list) else [turn] for turn in turns])


async def _stall(name):
    world.ledger.add(what="stall", name=name)
    while not world.is_open(name):
        await asyncio.sleep(0.01)


async def _act(ctx, effect, name, how):
    world.ledger.add(what="start", name=name, key=ctx.idempotency_key)
    if how.get("stall") == "before":
        await _stall(name)
    with world.around(f"effect {name}"):
        if effect == "write" or (effect == "idempotent" and not _has_happened(ctx)):
            world.ledger.add(what="effect", name=name, key=ctx.idempotency_key)
    if how.get("stall") == "after":
        await _stall(name)
    if "raises" in how:
        raise _ERRORS[how["raises"]]()
    return f"{name} done" + "." * how.get("size", 0)


def _has_happened(ctx):
    return bool(world.ledger.find(what="effect", key=ctx.idempotency_key))


async def find_out(ctx, name, how):
    world.ledger.add(what="reconcile", name=name)
    match how.get("hook"):
        case "none":
            return None
        case "raises":
            raise ToolError("The bank does not answer.")
        case "stalls":
            await _stall(f"hook of {name}")
    return Outcome.happened(f"{name} done") if _has_happened(ctx) else Outcome.not_happened()


def _tools(name, effect, **options):
    """The tool, and as `NAME_briefly` the same with a timeout."""

    async def act(ctx: Context, name: str, how: dict) -> str:
        """Acts on the ledger."""
        return await _act(ctx, effect, name, how)

    return [
        tool(name=name, effect=effect, **options)(act),
        tool(name=f"{name}_briefly", effect=effect, timeout=TIMEOUT, **options)(act),
    ]


@tool(reconcile=find_out, timeout=TIMEOUT)
def charge_stubbornly(ctx: Context, name: str, how: dict) -> str:
    """A write on a thread, which no cancel reaches."""
    while not world.is_open(name):
        time.sleep(0.01)
    world.ledger.add(what="effect", name=name, key=ctx.idempotency_key)
    return f"{name} done"


TOOLS = [
    *_tools("look", "read"),
    *_tools("upsert", "idempotent"),
    *_tools("send", "write"),
    *_tools("charge", "write", reconcile=find_out),
    charge_stubbornly,
]


async def _follow_goal(prompt):
    turns = json.loads(prompt.text.rpartition("Your task: ")[2].splitlines()[0])
    world.ledger.add(what="ask", name=prompt.task, turn=prompt.turn)
    turn = turns[prompt.turn - 1] if prompt.turn <= len(turns) else []
    if turn and "gate" in turn[0]:
        await _stall(turn.pop(0)["gate"])
    return [call(step["tool"], **step["args"]) for step in turn] or prompt.results


def _plan(prompt):
    def task(id, *turns, needs=()):
        return {"id": id, "agent": "clerk", "instruction": goal(*turns), "needs": needs}

    if prompt.task != "plan.1":
        return {"tasks": [task("mend", use("charge", "fee"), needs=["pay"])]}
    gather = task("gather", [use("look", "north"), use("look", "south")])
    file = task("file", use("upsert", "record"))
    pay = task("pay", use("charge", "bill"), delegate(use("charge", "tip")), needs=["gather", "file"])
    return {"tasks": [gather, file, pay]}


def _inspect(prompt):
    if "fee done" not in prompt.text:
        return {"answer": None, "gaps": ["The fee is unpaid."]}
    names = ("north", "south", "record", "bill", "tip", "fee")
    return {"answer": " ".join(name for name in names if f"{name} done" in prompt.text), "gaps": []}


helper = Agent("helper", description="Helps.", tools=TOOLS)
clerk = Agent("clerk", tools=[*TOOLS, helper])
app = App(
    clerk,
    Team("office", [clerk]),
    model=ScriptedModel(_follow_goal, planner=_plan, inspector=_inspect),
    pools=[Pool("default", concurrency=8)],
    limits=Limits(turns=200, tool_calls=200, repeats=200),
)
blueprint = app._blueprint
