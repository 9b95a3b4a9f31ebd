"""The app under chaos. Its model is scripted: it follows the script that each goal holds."""

import asyncio
import json
import os
import re
import time
from pathlib import Path
from typing import Any

from goals import FAIL, LIMITS, read_script
from target import ask

from triga import Agent, App, Context, Outcome, Pool, Team, tool
from triga.errors import ModelError
from triga.testing import Prompt, ScriptedModel, call

_THINKS_FOR = 0.25
_INSTRUCTIONS = "Follow edition-1 of the rules."
"""An edit of the app raises the number. Every answer says which editions its run was shown."""


def _folder() -> Path:
    return Path(os.environ["CHAOS_FOLDER"])


def _ask(**call: Any) -> str | None:
    return ask(_folder(), **call)


def find_charge(name: str) -> Outcome:
    receipt = _ask(effect="lookup", name=name, by="hook")
    return Outcome.happened(receipt) if receipt else Outcome.not_happened()


@tool(effect="read", pool="search")
async def search(name: str, seconds: float) -> str | None:
    """A read."""
    return await asyncio.to_thread(_ask, effect="read", pool="search", name=name, seconds=seconds)


@tool(effect="idempotent", pool="bank")
def upsert(ctx: Context, name: str, seconds: float) -> str | None:
    """A change that may be repeated under one key."""
    return _ask(effect="idempotent", pool="bank", name=name, seconds=seconds, key=ctx.idempotency_key)


@tool(pool="bank", reconcile=find_charge)
async def charge(name: str, seconds: float) -> str | None:
    """A write with a hook."""
    return await asyncio.to_thread(_ask, effect="write", pool="bank", name=name, seconds=seconds)


@tool(pool="mail")
def send(name: str, seconds: float) -> str | None:
    """A write that only the operator can look up."""
    return _ask(effect="write", pool="mail", name=name, seconds=seconds)


def _receipts(text: str) -> str:
    return " ".join(sorted(set(re.findall(r"ok-g\d+c\d+|edition-\d+", text))))


def _plans(prompt: Prompt) -> tuple[list[Any], int]:
    """The goal's plans, and which of them this task belongs to."""
    return read_script("plans", prompt.text), int(prompt.task.split(".")[1])


async def _think(prompt: Prompt) -> None:
    await asyncio.sleep(_THINKS_FOR)
    outage = _folder() / "outage"
    if outage.exists() and time.time() < float(outage.read_text()):
        await asyncio.to_thread(_ask, effect="note", event="503", role=prompt.role)
        raise ModelError("The provider answered HTTP 503.", code="model_unavailable", retryable=True)


async def work(prompt: Prompt) -> Any:
    """As a real model would, it asks again for any call that has given it no receipt."""
    await _think(prompt)
    receipts = _receipts(f"{prompt.results} {prompt.instructions}")

    def is_done(step: dict[str, Any]) -> bool:
        return all(f"ok-{name}" in receipts.split() for name in re.findall(r"g\d+c\d+", json.dumps(step)))

    for turn in read_script("turns", prompt.text):
        if turn == FAIL:
            raise ModelError("The provider answered HTTP 400.", code="model_bad_request")
        if calls := [call(step["tool"], **step["args"]) for step in turn if not is_done(step)]:
            return calls
    return receipts


async def plan(prompt: Prompt) -> Any:
    await _think(prompt)
    plans, round = _plans(prompt)
    return {"tasks": plans[min(round, len(plans)) - 1]}


async def inspect(prompt: Prompt) -> Any:
    await _think(prompt)
    plans, round = _plans(prompt)
    if round < len(plans):
        return {"answer": None, "gaps": ["One more thing is to be sent."]}
    return {"answer": _receipts(prompt.text), "gaps": []}


tools = [search, upsert, charge, send]
helper = Agent("helper", instructions=_INSTRUCTIONS, description="Does part of the work.", tools=tools)
clerk = Agent("clerk", instructions=_INSTRUCTIONS, tools=[*tools, helper])
app = App(
    clerk,
    Team("office", [clerk]),
    model=ScriptedModel(work, planner=plan, inspector=inspect),
    pools=[Pool(name, concurrency=limit, isolated=name == "mail") for name, limit in LIMITS.items()],
)
