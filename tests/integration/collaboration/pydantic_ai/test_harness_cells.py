"""The capabilities of pydantic-ai-harness that DBOS limits, refuses or breaks, under the conformance suite.

No release of the harness has its cases for the suite, so these are written after their names in DBOS's table.
The harness pins an older Pydantic AI, so it is no dependency: install it with `--no-deps` to run them.
"""

import asyncio
import re
import threading
from types import MappingProxyType

import pytest
from pydantic_ai import Agent, FunctionToolset, ModelResponse, TextPart, Tool
from pydantic_ai.capabilities.conformance import Calls
from pydantic_ai.durable_exec.conformance import Support
from pydantic_ai.models.function import FunctionModel
from support.pydantic_engine import TrigaSuite
from support.pydantic_models import use
from support.waiting import async_wait_until, wait_until

from triga import PydanticAgent

pytest.importorskip("pydantic_ai_harness")


def background(_):
    from pydantic_ai_harness.background_tools import BackgroundTools

    toolset, other_has_run = FunctionToolset(id="jobs"), threading.Event()

    @toolset.tool_plain(metadata={"background": True})
    async def slow() -> str:
        # In the foreground, it would hold up the call that it waits for.
        assert await asyncio.to_thread(other_has_run.wait, 5)
        await asyncio.sleep(0.3)  # so that the model has answered, and the result needs a follow-up
        return "slow"

    @toolset.tool_plain
    def quick() -> str:
        other_has_run.set()
        return "quick"

    return [BackgroundTools(), toolset]


def timers(_):
    from pydantic_ai_harness.timers import Timers

    return [Timers()]


def ipython(_):
    from pydantic_ai_harness.ipython_code_mode import IPythonCodeMode

    return [IPythonCodeMode()]


def browser(_):
    from pydantic_ai_harness.browser_use import BrowserUse

    return [BrowserUse()]


REFUSED = {
    "BrowserUse": (browser, "without `llm` it needs the run's model, which a pool does not have"),
    "IPythonCodeMode": (ipython, "it refuses every durable engine"),
    "Timers": (timers, "it refuses every durable engine"),
}


class TestHarness(TrigaSuite):
    cases = MappingProxyType(
        {"BackgroundTools": Calls((("slow", {}), ("quick", {})), build=background, follow_ups=1)}
        | {name: Calls((), build=build) for name, (build, _) in REFUSED.items()}
    )
    scenarios = MappingProxyType({})
    support = MappingProxyType(
        {
            name: Support("refused", reason, match=f"`{name}` does not support durable execution with")
            for name, (_, reason) in REFUSED.items()
        }
    )
    test_scenario = test_concurrent_units_keep_their_results = None


def with_background_calls(*turns, tools):
    """Returns an agent that makes each turn's calls, and then answers with the results that came later."""
    from pydantic_ai_harness.background_tools import BackgroundTools

    def respond(messages, info):
        turn = sum(isinstance(message, ModelResponse) for message in messages)
        results = re.findall(r"<(?:slow|first|second)>", str(messages))
        return ModelResponse(
            turns[turn] if turn < len(turns) else [TextPart(" ".join(results) or "Waiting.")]
        )

    return PydanticAgent(Agent(FunctionModel(respond), tools=tools, capabilities=[BackgroundTools()]))


def test_a_background_call_survives_a_wait_for_approval(start):
    calls, may_end = [], []

    async def slow() -> str:
        calls.append("slow")
        await async_wait_until(lambda: may_end)
        return "<slow>"

    tools = [
        Tool(slow, metadata={"background": True}),
        Tool(lambda: "sent", name="send", requires_approval=True),
    ]
    app = start(with_background_calls([use("slow")], [use("send")], tools=tools))
    run = app.submit("Go")
    (decision,) = wait_until(lambda: app.get(run.id).waiting_on)
    wait_until(lambda: app.get(run.id).tasks()[0].status == "waiting")  # parked, so it will be replayed
    may_end.append(True)
    run = app.decide(decision, "approve").wait()
    assert ("<slow>" in run.output, calls) == (True, ["slow"])


def test_background_results_come_as_they_end_as_without_an_engine_and_so_on_a_replay(start):
    ended = []

    async def job(name: str, after: int) -> str:
        await async_wait_until(lambda: len(ended) == after)
        await asyncio.sleep(0.2)  # so that the result before it is recorded first
        ended.append(name)
        return f"<{name}>"

    tools = [Tool(job, metadata={"background": True}), Tool(job, name="join")]
    both = [use("job", name="first", after=1), use("job", name="second", after=0)]
    run = start(with_background_calls(both, [use("join", name="join", after=2)], tools=tools)).run("Go")
    assert ended == ["second", "first", "join"]
    assert run.output == "<second> <first>"
    assert run.fork(list(run.events())[-3].seq).wait().output == run.output
