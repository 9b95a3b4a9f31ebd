"""Seeded goals. Each is the script that the model follows, with what must come of it."""

import json
import random
import re
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

LIMITS = {"search": 6, "bank": 4, "mail": 2}
"""The concurrency of each pool."""
EFFECTS = {"search": "read", "upsert": "idempotent", "charge": "write", "send": "write"}

FAIL = "fail"
"""The turn at which the model refuses the request, so that the task fails."""

Turns = list[list[dict[str, Any]] | str]


@dataclass
class Goal:
    name: str
    entry: str = "clerk"
    text: str = ""
    calls: dict[str, str] = field(default_factory=dict)
    """The effect of each call, by its name."""
    delegations: int = 0
    asked_again: int = 0
    """How many of its writes a replan asks for once more."""


def read_script(kind: str, text: str) -> Any:
    """Returns the `turns` or `plans` in a prompt, wherever they stand. One that is quoted does not parse."""
    for marker in re.finditer(f"{kind}=", text):
        with suppress(ValueError):
            return json.JSONDecoder().raw_decode(text, marker.end())[0]
    raise ValueError(f"The prompt holds no {kind}: {text}")


def _script(kind: str, script: Any) -> str:
    return f"{kind}={json.dumps(script)}"


def make_goals(count: int, chance: random.Random) -> list[Goal]:
    return [_goal(f"g{number}", chance) for number in range(count)]


def _goal(name: str, chance: random.Random) -> Goal:
    goal = Goal(name)

    def use(tool: str) -> dict[str, Any]:
        call = f"{name}c{len(goal.calls)}"
        goal.calls[call] = EFFECTS[tool]
        return {"tool": tool, "args": {"name": call, "seconds": round(chance.uniform(0.05, 0.4), 2)}}

    def work() -> Turns:
        reads = [use("search") for _ in range(chance.randint(1, 2))]
        changes = chance.choices(["charge", "send", "upsert"], [3, 2, 1], k=chance.randint(1, 2))
        return [reads, [use(tool) for tool in changes]]

    def task(id: str, turns: Turns, *needs: str) -> dict[str, Any]:
        return {"id": id, "agent": "clerk", "instruction": _script("turns", turns), "needs": needs}

    def plans() -> list[list[dict[str, Any]]]:
        """Each plan but the last ends in a failed task, or is judged incomplete."""
        first = [task("a", work()), task("b", [[use("search")]])]
        payment = [use(chance.choice(["charge", "send"]))]
        pays = task("c", [payment], "a", "b")
        replan = chance.choice(["none", "none", "adds", "fails", "incomplete"])
        if replan == "none":
            return [[*first, pays]]
        if replan == "adds":
            return [[*first, pays], [task("d", [[use("send")]], "c")]]
        goal.asked_again = 1
        if replan == "fails":
            pays = task("c", [payment, FAIL], "a", "b")
        return [[*first, pays], [task(chance.choice(["c", "d"]), [payment, [use("send")]], "a")]]

    match chance.choice(["alone", "alone", "delegates", "team"]):
        case "alone":
            goal.text = _script("turns", work())
        case "delegates":
            goal.delegations = 1
            delegation = {"tool": "helper", "args": {"task": _script("turns", work())}}
            goal.text = _script("turns", [[delegation], [use("charge")]])
        case _:
            goal.entry = "office"
            goal.text = _script("plans", plans())
    return goal
