"""Triga as the engine of Pydantic AI's conformance suite."""

import asyncio
import contextlib
from dataclasses import dataclass

import pytest
from pydantic_ai.durable_exec.conformance import DurableEngineSuite, EngineRun
from pydantic_ai.exceptions import UserError

from triga import App, PydanticAgent
from triga.collaboration.pydantic_ai.durability import TrigaDurability
from triga.testing import TestApp


class Observed(PydanticAgent):
    """Keeps what the agent raised, since the suite wants the exception, and a run has only its message."""

    raised = None

    async def start(self, flow, arguments):
        try:
            return await super().start(flow, arguments)
        except UserError as error:
            self.raised = error
            raise


@dataclass
class Engine:
    """It recovers a run as a fork, whose new task replays the journal up to an event, and goes on."""

    exits: contextlib.ExitStack
    name = "Triga"

    def durability(self):
        return TrigaDurability()

    async def run(self, agent, prompt):
        self._entry = Observed(agent)
        self._app = await asyncio.to_thread(self.exits.enter_context, TestApp(App(self._entry)))
        self._first = await asyncio.to_thread(self._app.run, prompt)
        return await asyncio.to_thread(self._report, self._first)

    async def recover(self, run, *, after=None):
        return await asyncio.to_thread(self._recover, after)

    def _recover(self, after):
        ended = [(seq, has_failed) for seq, _, has_failed in steps_of(self._first)]
        point = ended[-1][0] if after is None else [seq for seq, failed in ended if not failed][after - 1]
        return self._report(self._first.fork(point).wait())

    def _report(self, run):
        assert run.status != "waiting", run.waiting_on
        steps, raised, self._entry.raised = steps_of(run), self._entry.raised, None
        return EngineRun(
            run.id,
            run.output if run.status == "succeeded" else raised or RuntimeError(run.error),
            units=[name for _, name, has_failed in steps if not has_failed],
            failed=[name for _, name, has_failed in steps if has_failed],
        )


def steps_of(run):
    """Returns each step's last event, its name and whether it raised, in the order in which they ended."""
    names, steps = {}, []
    for event in run.events():
        if event.type == "tool.requested":
            is_local = event.data["tool"] == "flow:step"
            names[event.data["call"]] = event.data["args"]["function"] if is_local else event.data["tool"]
        elif event.type == "tool.finished" and event.data["tool"] != "flow:sleep":
            result = event.data.get("result")
            has_failed = "error" in event.data or (isinstance(result, dict) and "$model_error" in result)
            steps.append((event.seq, names[event.data["call"]], has_failed))
    return steps


class TrigaSuite(DurableEngineSuite):
    pytestmark = []  # noqa: RUF012  # pytest-asyncio runs the tests, in place of anyio's plugin

    @pytest.fixture
    def engine(self):
        with contextlib.ExitStack() as exits:
            yield Engine(exits)
