"""A second workload: workflows, with signals, undo, steering and handoffs. Its model is scripted.

A goal spells out its workflow's code as JSON. Each `flow.step` returns a value that no other call of it does,
and the workflow returns all that it has seen, so a replay that went another way would show.
"""

import asyncio
import contextlib
import json
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from workload import SETTINGS, TOOLS, Goals, clerk, office

from triga import Agent, App, Flow, RunError, ToolError, workflow
from triga.testing.simulation.checker import Finding, Record
from triga.testing.simulation.trial import Goal, Sending
from triga.utils import system

_UNSETTLING = {
    "freeze",
    "cut off",
    "lose node",
    "delay message",
    "lose message",
    "stop Redis",
    "stop partition",
}
_draws: list[tuple[str, float]] = []  # the name and the time of each call of `draw` in this simulation


async def draw(name: str) -> str:
    _draws.append((name, system.time() * 1000))
    await asyncio.sleep(system.uniform(0, 0.02))
    return f"{name} {system.random_hex(8)}"


desk = Agent("desk", handoffs=[clerk])


@workflow(uses=TOOLS[:-1])
async def job(flow: Flow) -> list[str]:
    seen: list[str] = []
    await _follow(flow, json.loads(flow.goal), seen)
    return seen


async def _follow(flow: Flow, code: list[Any], seen: list[str]) -> None:
    for line in code:
        match line:
            case ["call", name, arguments]:
                await flow.call(name, **arguments)
            case ["step", name]:
                seen.append(await flow.step(draw, name))
            case ["sleep", seconds]:
                await flow.sleep(seconds)
            case ["wait", name, seconds]:
                await flow.wait_for(name, timeout=seconds)
            case ["ask", text]:
                await flow.ask(text)
            case ["run", entry, goal]:
                children = {"clerk": clerk, "desk": desk, "office": office, "job": job}
                await flow.run(children[entry], json.dumps(goal))
            case ["gather", *branches]:
                await asyncio.gather(*(_follow(flow, branch, seen) for branch in branches))
            case ["try", seconds, inner]:
                with contextlib.suppress(ToolError, RunError, TimeoutError):
                    async with asyncio.timeout(seconds):
                        await _follow(flow, inner, seen)
            case _:
                raise ValueError("The order is wrong.")


app = App(job, clerk, desk, office, **SETTINGS)


class WorkflowGoals(Goals):
    steps = 45

    def goal(self) -> Goal:
        _draws.clear()
        random, goal = self.random, super().goal()
        self._sendings: list[Sending] = []
        if random.random() < 0.8:
            # One in ten is long enough for its workers to keep its execution between two waits.
            long = [["step", next(self.names)] for _ in range(26)] if random.random() < 0.1 else []
            code = json.dumps(long + self._code(0))
            request = goal.request.model_copy(update={"entry": "job", "goal": code, "session": None})
        else:
            entry = random.choice(["clerk", "desk"]) if goal.request.entry == "clerk" else "office"
            request = goal.request.model_copy(update={"entry": entry})
        for _ in range(random.choice([0, 0, 1, 2])):
            self._sendings.append(Sending("message", random.random() / 2, value=next(self.names)))
        undos = [
            Sending("undo", after) for after in random.choices([[], [0], [0, 0.001], [0, 2]], [6, 2, 1, 1])[0]
        ]
        return replace(goal, request=request, sendings=[*self._sendings, *undos])

    def _code(self, depth: int) -> list[Any]:
        lines = [self._line(depth) for _ in range(self.random.randint(1, 3 if depth else 4))]
        return lines + [["raise"]] * (self.random.random() < (0.1 if depth else 0.25))

    def _line(self, depth: int) -> list[Any]:
        random = self.random
        weights = {"call": 8, "step": 3, "sleep": 2, "wait": 2, "agent": 2, "office": 0.5}
        weights |= {"job": 1.5, "gather": 2, "try": 3} if depth < 2 else {}
        match random.choices([*weights], [*weights.values()])[0]:
            case "call":
                name, arguments = self.call(depth=2)
                return ["ask", arguments["question"]] if name == "ask_user" else ["call", name, arguments]
            case "step":
                return ["step", next(self.names)]
            case "sleep":
                return ["sleep", random.choice([0, 0.05, 0.5])]
            case "wait":
                name, value = random.choice("ab"), next(self.names)
                times = random.choices([[], [0], [0.4], [0.3, 0.302], [0, 1]], [1, 3, 3, 2, 2])[0]
                self._sendings += (Sending("signal", after, name, value, value) for after in times)
                return ["wait", name, random.choice([0.3, 2])]
            case "agent":
                return ["run", random.choice(["clerk", "desk"]), self.turns(depth=1)]
            case "office":
                return ["run", "office", self.plans()]
            case "job":
                return ["run", "job", self._code(depth + 1)]
            case "gather":
                return ["gather", self._code(depth + 1), self._code(depth + 1)]
            case _:
                return ["try", random.choice([None, 0.05, 0.3]), self._code(depth + 1)]


def check_steps(record: Record) -> Iterator[Finding]:
    """A step is recorded once, the code goes on with that result, and it is not run again after that."""
    # A worker that was out of touch may run a step that another has since recorded. Its result is refused.
    has_stale_worker = any(fault["kind"] in _UNSETTLING for fault in record.noted("fault"))
    for run in record.journals:
        results: dict[str, list[str]] = {}
        for event in record.events(run):
            data, task = event["data"], event.get("task")
            if event["type"] == "tool.finished" and data["tool"] == "flow:step" and "result" in data:
                results.setdefault(task, []).append(data["result"])
                name = data["result"].split()[0]
                if sum(each.split()[0] == name for each in results[task]) > 1:
                    yield Finding("repeated", f"The step {name} was recorded twice.")
                if not has_stale_worker and any(
                    drawn == name and at > event["at"] + 1 for drawn, at in _draws
                ):
                    yield Finding("repeated", f"The step {name} ran again after it was recorded.")
            elif event["type"] == "task.finished":
                if data.get("error", {}).get("code") == "workflow_diverged":
                    yield Finding("broken", data["error"]["message"])
                if task in results and "output" in data and not _is_part_of(data["output"], results[task]):
                    yield Finding(
                        "lost", f"{task} returned {data['output']}, and had recorded {results[task]}."
                    )


def _is_part_of(seen: list[str], recorded: list[str]) -> bool:
    """A step that was given up as it ended is on record, and was not seen."""
    return seen == [each for each in recorded if each in seen]
