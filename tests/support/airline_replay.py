"""Real support conversations (tau-bench, MIT), replayed through sessions. The model is the recording."""

import asyncio
import os
import random
import runpy
from pathlib import Path

import pytest

from support.api_rules import assert_accepted
from support.paths import BENCHMARKS

benchmark = runpy.run_path(str(BENCHMARKS / "context.py"))
needs_recordings = pytest.mark.skipif(
    "TRIGA_TEST_DATA" not in os.environ, reason="TRIGA_TEST_DATA is not set"
)


class Mortal(benchmark["Replay"]):
    """Its worker is killed at one model call or tool call of a conversation."""

    steps_to_live = -1

    def _is_due(self):
        self.steps_to_live -= 1
        return self.steps_to_live == -1

    async def complete(self, request, sink):
        if self._is_due():
            await self.runtime.die_here()
        return await super().complete(request, sink)

    async def use_tool(self):
        self.tool_calls += 1
        if self._is_due():
            self.runtime.kills_in_calls += 1
            await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(self.runtime.kill(), self.loop))
        return await super().use_tool()


def transcript_of(recording):
    return [
        (m["role"], m["content"] or "", [(c.name, c.arguments) for c in benchmark["calls_in"](m)])
        for m in recording[1:]
    ]


async def check_every_conversation(start_runtime, *, deadly):
    """Replays each and compares it with its transcript. If `deadly`, a worker is killed once in each."""
    recordings = benchmark["read_recordings"](Path(os.environ["TRIGA_TEST_DATA"], "airline_runs.jsonl"))
    model = Mortal(8192)
    model.runtime = runtime = await start_runtime(model.agent(recordings, "summary"), model=model)
    model.loop, model.tool_calls, runtime.kills_in_calls = asyncio.get_running_loop(), 0, 0

    for number, recording in enumerate(recordings):
        steps = sum(message["role"] in ("assistant", "tool") for message in recording)
        model.steps_to_live = random.Random(number).randrange(steps) if deadly else -1
        for goal, model.turn in benchmark["user_turns"](recording):
            assert (await runtime.run(goal, session=f"s{number}")).status == "succeeded"
            if len(goal) % 3 == 0:
                await runtime.archive()
        session = await runtime.sessions.read(f"s{number}")
        replayed = [(m.role, m.text, [(c["tool"], c["args"]) for c in m.calls]) for m in session.messages]
        assert [m for m in replayed if m[1] != benchmark["THE_END"]] == transcript_of(recording)

    assert (len(recordings), model.tool_calls, runtime.kills) == (50, 282, 50 * deadly)
    assert bool(runtime.kills_in_calls) == deadly
    assert any(request.role == "summarise" for request in model.answered)
    for request in model.answered:
        assert_accepted(request)
