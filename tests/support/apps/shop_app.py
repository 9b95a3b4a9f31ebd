"""The app that the command line's tests run. Each entry shows one way for a run to go."""

import asyncio
import time
from pathlib import Path

from triga import Agent, App, Context, File, Limits, Team, ToolError, tool
from triga.testing import ScriptedModel, call

print("noise from the import")


@tool(effect="read")
def add(a: int, b: int = 0) -> int:
    """Add two numbers.

    Args:
        a: The first.
    """
    print("noise from a tool")
    return a + b


@tool(effect="read")
def shout(ctx: Context) -> File:
    """Copy the input files in capitals."""
    return ctx.files.save("loud.txt", b"".join(file.read_bytes() for file in ctx.files).upper())


@tool(effect="read")
async def wait_for_gate(ctx: Context) -> str:
    """Return once there is a file named gate."""
    ctx.progress("at the gate")
    while not Path("gate").exists():
        await asyncio.sleep(0.02)
    return "through"


@tool(effect="read")
def hang(ctx: Context) -> None:
    """Ignore every request to stop."""
    ctx.progress("hanging")
    time.sleep(200)


@tool(effect="write", timeout=0.2)
async def pay(amount: int) -> str:
    """Time out, so that nobody knows whether it paid."""
    await asyncio.sleep(200)
    return "paid"


@tool(effect="read")
def garble(ctx: Context) -> None:
    """Speak in escape sequences."""
    ctx.progress("\x1b]0;title\x07[red]progress")
    raise ToolError("\x1b[2J[/bold]refusal")


@tool(effect="read")
def crash() -> None:
    """Raise what no tool should."""
    raise KeyError("oops")


def task(id, agent, *needs):
    return {"id": id, "agent": agent, "instruction": "Do it.", "needs": list(needs)}


def last_result(prompt):
    return prompt.results[-1]


calculator = Agent("calculator", tools=[add])
app = App(
    calculator,
    Agent("echo", tools=[garble]),
    Agent("crier", tools=[shout], output=File),
    Agent("forger", tools=[shout], output=dict),
    Agent("waiter", tools=[wait_for_gate]),
    Agent("hanger", tools=[hang]),
    Agent("payer", tools=[pay]),
    Team("doomed", [calculator, Agent("crasher", tools=[crash])], limits=Limits(replans=0)),
    model=ScriptedModel(
        calculator=[call("add", a=1, b=2), lambda prompt: f"It is {prompt.results[0]}"],
        echo=[call("garble"), lambda prompt: prompt.text],
        crier=[call("shout"), lambda prompt: {"value": prompt.results[0]["id"]}],
        forger=[call("shout"), lambda prompt: {"files": [prompt.results[0] | {"name": "../.profile"}]}],
        waiter=[call("wait_for_gate"), last_result],
        hanger=[call("hang")],
        payer=[call("pay", amount=5), last_result],
        crasher=[call("crash")],
        planner=[{"tasks": [task("sum", "calculator"), task("broken", "crasher", "sum")]}],
    ),
)
