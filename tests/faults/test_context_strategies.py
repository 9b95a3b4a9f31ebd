"""Random sessions, under every strategy. Each is played twice: undisturbed, and with its workers killed."""

import asyncio
import random
import re
from collections import Counter, defaultdict
from itertools import pairwise

import pytest
from support.api_rules import assert_accepted
from support.in_process_runtime import size_of

from triga import Agent, Approval, Limits, Team, ToolError, call, tool
from triga.api.decisions import decide
from triga.errors import ModelError
from triga.runtime.context.window import lines_of
from triga.runtime.schema.messages import Reply, ToolCall, ToolResult
from triga.testing import ScriptedModel

SEEDS, RUNS = range(8), 12
INSTRUCTIONS = "Serve the user."
_TAG = re.compile(r"\bg\d+\b")


class RandomModel(ScriptedModel):
    """What it does follows from the seed, the goal and the turn, so it does the same after a crash."""

    window = 2400

    def __init__(self):
        super().__init__()
        self.seen = Counter()
        self._loop = asyncio.get_running_loop()

    def begin(self, seed, *, deadly):
        self.seed, self._deadly = seed, deadly
        self.requests = defaultdict(list)
        self.waiting = {}  # for each run's tag, those of the runs that were parked when it began
        self._takes = 1100 if seed % 2 else self.window  # the window may be smaller than it is said to be
        self._died_at = set()

    def cancel_the_run(self):
        self._loop.call_soon_threadsafe(self.runtime.soon, self.runtime.service.cancel(self.run_id))

    async def complete(self, request, sink):
        point = (self.seed, self.tag, request.role, request.task, request.turn, size_of(request))
        if self._deadly and point not in self._died_at and random.Random(str(point)).random() < 0.3:
            self._died_at.add(point)
            await self.runtime.die_here(request.task.partition(".")[0] if "." in request.task else "execute")
        if request.role == "summarise":  # it keeps the goals' tags, so that a loss would show
            return Reply(model="m", text=" ".join(sorted(set(_TAG.findall(request.messages[0].text)))) or "-")
        self.requests[self.tag, request.task].append(request)
        if size_of(request) > self._takes:
            self.seen["overflow"] += 1
            raise ModelError("Too long.", code="model_context_overflow")
        if request.role == "plan":
            return Reply(model="m", text='{"tasks": [{"id": "t", "agent": "aide", "instruction": "Help"}]}')
        if request.role == "inspect":
            return Reply(model="m", text='{"answer": "The team is done.", "gaps": []}')
        return await self._act(request, sink, random.Random(str(point[:-1])))

    async def _act(self, request, sink, dice):
        weights = {"calls": 12, "answer": 5, "cut_short": 1, "empty": 1}
        if request.agent == "clerk":
            weights |= {"ask": 2, "cancel_reply": 0.7, "cancel_call": 0.7, "fail": 1}
        (act,) = dice.choices(list(weights), list(weights.values()))
        self.seen[act] += 1
        text = "word " * dice.choice([1, 20, 100])
        match act:
            case "calls":
                calls = [self._call(request, dice) for _ in range(dice.choice([1, 1, 2, 5]))]
                return Reply(model="m", text=dice.choice(["", text]), calls=calls)
            case "ask":
                return Reply(model="m", calls=[call("fetch", size=50), call("confirm")])
            case "cancel_call":
                return Reply(model="m", calls=[call("stall"), call("store", size=1)])
            case "cancel_reply":
                sink.write(text)
                self.cancel_the_run()
                await asyncio.Future()
            case "fail":
                raise ModelError("Down.", code="model_unavailable")
        return Reply(model="m", text="" if act == "empty" else text, cut_short=act == "cut_short")

    def _call(self, request, dice):
        names = [m.call.id for m in request.messages if isinstance(m, ToolResult) and "read_result" in m.text]
        return dice.choice(
            [
                *(call("fetch", size=size) for size in (0, 100, 900, 900, 9000)),
                call("fetch", size=-1),
                call("store", size=300),
                call("no.such.tool"),
                call("read_result", result=names[-1] if names else "none", offset=500),
                ToolCall(name="fetch", arguments='{"size": '),
            ]
        )


def entries_of(model, kind):
    @tool(effect="read")
    async def fetch(size: int) -> str:
        """Fetch."""
        if size < 0:
            raise ToolError("There is none.")
        return "x" * size

    @tool
    async def store(size: int) -> str:
        """Store."""
        return "y" * size

    @tool(effect="read")
    async def stall() -> None:
        """Stall."""
        model.cancel_the_run()
        await asyncio.Future()

    @tool(effect="read", approval=Approval())
    async def confirm() -> str:
        """Confirm."""
        return "Yes"

    def agent(name, *tools):
        return Agent(name, instructions=INSTRUCTIONS, tools=tools, context=kind, limits=Limits(turns=6))

    leaders = {"planner": agent("planner"), "inspector": agent("inspector")}
    team = Team("team", [agent("aide", fetch, store)], **leaders, limits=Limits(replans=0))
    return agent("clerk", fetch, store, stall, confirm), team


async def play(runtime, model, seed, *, deadly):
    """Returns each run, in the order of their ends, with its tag and the runs that ended before it began."""
    model.begin(seed, deadly=deadly)
    dice, ended, parked = random.Random(seed), [], []

    async def see_to(tag, run_id, before):
        run = await runtime.wait(run_id)
        (parked if run.status == "waiting" else ended).append((tag, run, before))
        if dice.random() < 0.15:
            await runtime.archive()

    for number in range(RUNS):
        model.tag, entry = f"g{number}", dice.choice(["clerk"] * 5 + ["team"])
        goal = f"{model.tag} " + "please " * dice.choice([0, 10, 80])
        model.waiting[model.tag] = {tag for tag, _, _ in parked}
        model.run_id = await runtime.submit(goal, entry=entry, session=f"{seed}-{deadly}")
        await see_to(model.tag, model.run_id, list(ended))
        while parked and (dice.random() < 0.35 or number == RUNS - 1):
            model.tag, run, before = parked.pop(dice.randrange(len(parked)))
            model.run_id = run.id
            model.seen["overtaken"] += len(ended) > len(before)
            await decide(runtime.service, run.waiting_on[0].id, "approve", None)
            await see_to(model.tag, run.id, before)
    return ended


def extends(later, earlier):
    """A result too large to show adds a tool, which is the one other change that may come."""
    start = later.messages[: len(earlier.messages)]
    return start == earlier.messages and later.tools[: len(earlier.tools)] == earlier.tools


def without_ids(requests):
    """IDs differ between two sessions, since they follow from those of the runs."""
    return {
        key: [
            (re.sub(r"\b\w{5}00[0-9a-f]{2}\b", "ID", "\n".join(lines_of(request.messages))), request.tools)
            for request in {(request.turn, size_of(request)): request for request in each}.values()
        ]
        for key, each in requests.items()
    }


def check_request(request, tag, before, waiting, kind):
    assert_accepted(request)
    assert request.instructions.endswith(INSTRUCTIONS)
    assert tag in _TAG.findall(request.messages[request.opening].text), "the goal is gone"
    ids = [message.call.id for message in request.messages if isinstance(message, ToolResult)]
    assert len(set(ids)) == len(ids)
    if request.agent != "aide":
        shown = set(_TAG.findall(" ".join(message.text for message in request.messages)))
        earlier = {tag, *waiting, *(tag for tag, _, _ in before)}
        assert shown <= earlier, "it is shown a run that had neither ended nor been parked when it began"
        assert shown == earlier or kind == "window", "a run is neither shown nor summarised"


async def check_session(runtime, model, ended, kind):
    journals = {run.id: await runtime.store.reader.journal(run.id) for _, run, _ in ended}

    def cuts(run, task=None):
        return [e for e in journals[run.id] if e.type == "context.compacted" and task in (None, e.task)]

    for tag, run, before in ended:
        assert not run.error or run.error.code != "internal_error", run
        model.seen[run.entry] += 1
        model.seen["cut"] += len(cuts(run))
        for (its_tag, task), requests in model.requests.items():
            if its_tag == tag:
                for request in requests:
                    check_request(request, tag, before, model.waiting[tag], kind)
                    model.seen["outline"] += any(spec.name == "read_result" for spec in request.tools)
                assert sum(not extends(b, a) for a, b in pairwise(requests)) <= len(cuts(run, task))
        # Across runs: from the last lone run that nothing overtook, unless there has been a cut since.
        # The note on a parked run is no part of the session, so a run that was shown one is not extended.
        in_step = [
            n
            for n, (t, r, b) in enumerate(before)
            if r.entry == "clerk" and len(b) == n and not model.waiting[t]
        ]
        if run.entry == "clerk" and in_step and not any(cuts(r) for _, r, _ in before[in_step[-1] + 1 :]):
            last, first = model.requests[before[in_step[-1]][0], "clerk"][-1], model.requests[tag, "clerk"][0]
            replied = next(e.seq for e in journals[run.id] if e.type in ("model.replied", "run.finished"))
            if not any(cut.seq < replied for cut in cuts(run)):
                assert extends(first, last), f"{tag} does not extend the run before"
                model.seen["extended after a cut"] += "left out" in str(first.messages)


@pytest.mark.parametrize("kind", ["full", "window", "summary", "facts"])
async def test_every_strategy_keeps_its_promises_over_random_sessions(start_runtime, kind):
    model = RandomModel()
    model.runtime = runtime = await start_runtime(*entries_of(model, kind), model=model)
    for seed in SEEDS:
        await check_session(runtime, model, await play(runtime, model, seed, deadly=False), kind)
        undisturbed = without_ids(model.requests)
        await play(runtime, model, seed, deadly=True)
        assert without_ids(model.requests) == undisturbed, seed

    expected = {"calls", "cut_short", "empty", "cancel_reply", "cancel_call", "fail", "ask", "team"}
    expected |= {"overflow", "outline"} | (
        set() if kind == "full" else {"overtaken", "cut", "extended after a cut"}
    )
    assert expected <= set(+model.seen), "the seeds no longer reach every case"
    assert runtime.kills > 10
