"""The app that is simulated, and the goals and answers that a seed gives it. Its model is scripted.

A goal spells out its own turns as JSON. Every write has a name that no other has, so any second effect under
one name is a repeat, whichever task or plan asked for it.
"""

import asyncio
import contextlib
import itertools
import json
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from random import Random
from typing import Any

from triga import (
    Agent,
    App,
    Approval,
    Context,
    Decision,
    Identity,
    Limits,
    Outcome,
    Pool,
    Quota,
    Team,
    ToolError,
    ask_user,
    tool,
)
from triga.control_plane.requests import RunRequest
from triga.errors import ModelError
from triga.runtime.schema.messages import Reply, Request, TextSink, Tokens
from triga.testing import Prompt, ScriptedModel, call
from triga.testing.simulation.checker import Finding, Record
from triga.testing.simulation.faults import KINDS, PARTITION_KINDS, Fault, draw_faults
from triga.testing.simulation.ledger import Ledger, take_effect
from triga.testing.simulation.trial import Answer, Goal, Workload
from triga.utils import system

_TIMEOUT = 0.6
_SOUTHS_TOKENS = 8000  # enough for one reservation at a time, and for most of its goals
_made: set[str] = set()  # the idempotency keys that the outside world has seen in this simulation
_outages: set[str] = set()


async def act_on_world(ctx: Context, name: str, how: str) -> str:
    await asyncio.sleep(system.uniform(0, 0.05))
    if how == "refuses":
        raise ToolError("No such account.")
    if how == "outlasts a lease":
        await asyncio.sleep(system.uniform(1, 4))
    if how == "hangs":
        await asyncio.sleep(30)
    if how == "ignores cancel":
        for _ in range(8):
            with contextlib.suppress(asyncio.CancelledError):
                await asyncio.sleep(0.2)
    _made.add(ctx.idempotency_key)
    take_effect()
    await asyncio.sleep(30 if how == "hangs after" else system.uniform(0, 0.05))
    if how == "times out after":
        raise TimeoutError("The answer did not come.")
    return f"{name} done"


async def look_up(ctx: Context, name: str, how: str) -> Outcome | None:
    await asyncio.sleep(system.uniform(0, 0.05))
    if system.uniform(0, 1) < 0.15:
        return None
    return Outcome.happened(f"{name} done") if ctx.idempotency_key in _made else Outcome.not_happened()


async def take_back(ctx: Context, call: Any) -> None:
    await act_on_world(ctx, call.args["name"], "refuses" if system.uniform(0, 1) < 0.05 else "")


def new_tool(tool_name: str, timeout: float = _TIMEOUT, **options: Any) -> Any:
    async def act(ctx: Context, name: str, how: str = "") -> str:
        """Acts on the outside world."""
        return await act_on_world(ctx, name, how)

    return tool(name=tool_name, timeout=timeout, **options)(act)


@tool(effect="read")
async def list_bills(name: str) -> list[str]:
    """Lists the items of a map."""
    return [f"{name}.{number}" for number in range(3)]


TOOLS = [
    list_bills,
    new_tool("look", effect="read"),
    new_tool("peek", effect="read", rate="2/s"),
    new_tool("upsert", effect="idempotent"),
    new_tool("send", undo=take_back),
    new_tool("charge", reconcile=look_up, undo=take_back),
    new_tool("refund", reconcile=look_up, approval=Approval(expiry=2)),
    new_tool("crawl", timeout=5, effect="read"),
    new_tool("wire", timeout=5, reconcile=look_up),
    ask_user,
]


async def _follow_turns(prompt: Prompt) -> Any:
    await asyncio.sleep(system.uniform(0, 0.03))
    turns = json.loads(prompt.text.rpartition("Your task: ")[2].splitlines()[0])
    turn = turns[prompt.turn - 1] if prompt.turn <= len(turns) else "done"
    if turn == "fail":
        raise ModelError("The model refuses.")
    if isinstance(turn, dict):  # the model is down for one call, and then makes this turn
        if turn["outage"] not in _outages:
            _outages.add(turn["outage"])
            raise ModelError("The model is down.", code="model_unavailable", retryable=True)
        turn = turn["then"]
    return turn if turn == "done" else [call(name, **arguments) for name, arguments in turn]


def _plans(prompt: Prompt) -> list[Any]:
    return json.loads(prompt.text.removeprefix("Goal: ").partition("\n")[0])


def _round_of(prompt: Prompt) -> int:
    found = re.match(r"(plan|inspect)\.(\d+)", prompt.task)
    return int(found[2]) if found else 1  # a workflow's child has its first Planner's task under its own name


async def _plan(prompt: Prompt) -> Any:
    plans = _plans(prompt)
    return {"tasks": plans[min(_round_of(prompt), len(plans)) - 1]}


async def _inspect(prompt: Prompt) -> Any:
    is_last = _round_of(prompt) >= len(_plans(prompt))
    return {"answer": "done", "gaps": []} if is_last else {"answer": None, "gaps": ["There is more to do."]}


class CountingModel(ScriptedModel):
    """Reports tokens as a real model does, within the cap that it is given."""

    max_tokens = 300

    async def complete(self, request: Request, sink: TextSink) -> Reply:
        reply = await super().complete(request, sink)
        return reply.model_copy(
            update={"tokens": Tokens(input=100, output=min(200, request.max_tokens or 200))}
        )


helper = Agent("helper", description="Helps.", tools=TOOLS)
clerk = Agent("clerk", tools=[*TOOLS, helper])
office = Team("office", [clerk])
SETTINGS: dict[str, Any] = {
    "model": CountingModel(
        _follow_turns, planner=_plan, inspector=_inspect, desk=lambda _: call("transfer_to_clerk")
    ),
    "pools": [Pool("default", concurrency=2)],
    "limits": Limits(replans=2),
    "quotas": {"south": Quota(daily_tokens=_SOUTHS_TOKENS)},
}
app = App(clerk, office, **SETTINGS)


class Goals:
    steps = 26
    """About as many steps as one goal takes, so that faults fall where there is work."""

    def __init__(self, random: Random, *, has_long_calls: bool) -> None:
        self.random, self._has_long_calls = random, has_long_calls
        self.names = (f"n{number}" for number in itertools.count(1))

    def goal(self) -> Goal:
        random = self.random
        is_team = random.random() < 0.3
        limits = random.choices(
            [None, Limits(deadline=random.choice([0.2, 1])), Limits(tokens=random.randint(3000, 9000))],
            [6, 1, 2],
        )[0]
        request = RunRequest(
            goal=json.dumps(self.plans() if is_team else self.turns()),
            entry="office" if is_team else "clerk",
            session="talk" if not is_team and random.random() < 0.3 else None,
            limits=limits,
        )
        return Goal(
            request,
            Identity(user="ann", tenant=random.choice(["north", "north", "south"])),
            random.random() / 5,
        )

    def plans(self) -> list[list[dict[str, Any]]]:
        random, first = self.random, self.turns(depth=1)
        plan = [self._task("a", first + ["fail"] * (random.random() < 0.3))]
        if random.random() < 0.4:
            plan.append(self._task("b", self.turns(depth=1), needs=random.choice([[], ["a"]])))
        if random.random() < 0.2:
            bills = {
                "id": "bills",
                "agent": "clerk",
                "tool": "list_bills",
                "args": {"name": next(self.names)},
            }
            pay = {"id": "pay", "agent": "clerk", "tool": random.choice(["send", "charge", "refund"])}
            plan += bills, pay | {"each": "bills", "args": {"name": "{{item}}"}, "parallel": 2}
        # The second plan asks again for all that the first task did.
        return [plan, [self._task("again", first)]] if random.random() < 0.6 else [plan]

    def _task(self, id: str, turns: list[Any], **options: Any) -> dict[str, Any]:
        return {"id": id, "agent": "clerk", "instruction": json.dumps(turns), **options}

    def turns(self, depth: int = 0) -> list[Any]:
        random, turns = self.random, []
        for number in range(random.choice([1, 1, 2, 3][: 4 - depth])):
            turn = [self.call(depth) for _ in range(random.choice([1, 1, 2, 3]))]
            turns.append(
                {"outage": next(self.names), "then": turn} if number and random.random() < 0.05 else turn
            )
        # A model may ask for the same refund once more, which needs an approval of its own.
        refunds = [each for each in turn if each[0] == "refund"]
        return [*turns, refunds] if refunds and random.random() < 0.3 else turns

    def call(self, depth: int) -> tuple[str, dict[str, Any]]:
        random = self.random
        if self._has_long_calls and random.random() < 0.5:
            return random.choice(["crawl", "wire"]), {"name": next(self.names), "how": "outlasts a lease"}
        weights = {"look": 2, "peek": 1, "upsert": 1, "send": 4, "charge": 4, "refund": 3, "ask_user": 0.5}
        name = random.choices([*weights, "helper"], [*weights.values(), 1 if depth < 2 else 0])[0]
        if name == "helper":
            return name, {"task": json.dumps(self.turns(depth=2))}
        if name == "ask_user":
            return name, {"question": next(self.names)}
        ways = {"": 40, "refuses": 1, "hangs": 1, "hangs after": 1, "ignores cancel": 1, "times out after": 1}
        return name, {"name": next(self.names), "how": random.choices([*ways], [*ways.values()])[0]}


def _has_long_calls(seed: int) -> bool:
    """Whether this is one of the seeds in which a call can still run when its worker is given up."""
    return seed % 8 == 0


def faults_of(seed: int, partitions: int = 1, kind: type[Goals] = Goals) -> list[Fault]:
    kinds = ("freeze", "cut off", "lose node") if _has_long_calls(seed) else tuple(KINDS)
    kinds += tuple(PARTITION_KINDS) if partitions > 1 else ()
    return draw_faults(
        seed,
        kind.steps * len({goal.request.goal for goal in workload_of(seed, partitions, kind).goals}),
        kinds,
    )


def workload_of(seed: int, partitions: int = 1, kind: type[Goals] = Goals) -> Workload:
    _made.clear()
    _outages.clear()
    random = Random(f"goals {seed}")
    goals = kind(random, has_long_calls=_has_long_calls(seed))

    def person(decision: Decision, ledger: Ledger) -> list[Answer]:
        answer = Answer(_answer(decision, ledger, random), "yes" if decision.kind == "question" else None)
        if answer.answer == "approve" and decision.editable and random.random() < 0.15:
            answer = replace(answer, value={"name": f"{decision.args['name']} edited"})
        # Now and then a second person answers too, or nobody does until the decision has expired.
        times = random.choices([[0], [0.3], [0, 0.002], [0, 0.5], [6]], [12, 4, 3, 2, 0.4])[0]
        return [replace(answer, after=after) for after in times]

    given = [goals.goal() for _ in range(1 if _has_long_calls(seed) else random.choice([1, 1, 2, 3]))]
    if (
        partitions > 1
    ):  # more goals contend for the limits, and each is sent twice, perhaps across a change of map
        given += [replace(goals.goal(), at=random.random()) for _ in range(2)]
        given = [replace(goal, key=f"{seed}.{number}") for number, goal in enumerate(given)]
        given += [replace(goal, at=goal.at + random.random()) for goal in given]
    return Workload(
        given,
        person,
        tools_tell_effects=True,
        decision_expiry=5,
        patience=70,
        partitions=partitions,
    )


def _answer(decision: Decision, ledger: Ledger, random: Random) -> str:
    """Answers as a careful person would, who can look at the outside world."""
    if decision.kind == "approval" and decision.tool.startswith("undo:"):
        effects = [e["tool"] for e in ledger.entries if e["what"] == "effect" and e["args"] == decision.args]
        return "approve" if effects == [decision.tool.removeprefix("undo:")] else "deny"
    if decision.kind == "approval":
        name = decision.args["name"]
        has_run = any(
            each["what"] == "start" and each["args"]["name"].split()[0] == name for each in ledger.entries
        )
        return "deny" if has_run or random.random() < 0.15 else "approve"
    if decision.kind == "unknown_outcome":
        if ledger.has_happened(decision.idempotency_key):
            return "happened" if random.random() < 0.9 else "fail"
        return "retry" if "retry" in decision.answers and not decision.args.get("how") else "fail"
    if decision.kind == "version":
        return "continue" if "continue" in decision.answers and random.random() < 0.85 else "fail"
    return "reply"


def check_names(record: Record) -> Iterator[Finding]:
    """Finds a write that was made twice under different keys, as by a replan."""
    writes = (each for each in record.noted("effect") if each["effect"] == "write")
    names = Counter(f"{each['tool']}({each['args']['name']})" for each in writes)
    for name, times in names.items():
        if times > 1:
            yield Finding("repeated", f"The write {name} was made {times} times.")
