"""The client and the host over their real socket, with a scripted engine. These need no extra."""

import asyncio
import contextvars
import json
import queue
import tempfile
from pathlib import Path

import pytest
from support.waiting import async_wait_until

from triga import Model
from triga.errors import ModelError
from triga.runtime.models.local.host import Host
from triga.runtime.models.local.protocol import Step, scratch
from triga.runtime.schema.messages import Reply, Request, Tokens, ToolSpec, UserMessage

ASK = Request("Be brief.", [UserMessage("Hello")])
END = Step(tokens=Tokens(input=5, output=2))


class ScriptedEngine:
    """Each step waits until the test has given it."""

    def __init__(self, *steps):
        self.requests, self._steps = [], queue.Queue()
        self.give(*steps)

    def give(self, *steps):
        for step in steps:
            self._steps.put(Step(text=step) if isinstance(step, str) else step)

    def generate(self, order):
        self.requests.append(order)
        step = Step()
        while not step.tokens:
            step = self._steps.get(timeout=60)
            if isinstance(step, Exception):
                raise step
            yield step


class Sink:
    text = ""

    def write(self, text):
        self.text += text

    def reset(self):
        self.text = ""


class Rig:
    def __init__(self, folder):
        (folder / "config.json").write_text('{"max_position_embeddings": 1000}')
        self.name, self.hosts = f"local:{folder}", {}
        self._context = contextvars.copy_context()
        self._context.run(scratch.set, folder)

    async def host(self, *steps):
        engine = ScriptedEngine(*steps)
        self.hosts[engine] = self._context.run(Host, Model(self.name).local.key, engine)
        await self.hosts[engine].open()
        return engine

    def client(self, **options):
        return self._context.run(Model(self.name, **options).connect)

    def ask(self, sink=None, request=ASK, **options):
        return asyncio.create_task(self.client(**options).complete(request, sink or Sink()))


@pytest.fixture
async def runtime():
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:  # a socket's path must be short
        made = Rig(Path(folder))
        yield made
        for engine, host in made.hosts.items():
            await host.aclose()
            engine.give(END)


async def code_of(call):
    with pytest.raises(ModelError) as raised:
        await call
    return raised.value.code


async def test_text_streams_and_a_probe_is_answered_meanwhile_without_the_engine(runtime):
    engine, sink = await runtime.host("Hi"), Sink()
    call = runtime.ask(sink, max_tokens=9, temperature=0, context_window=5000)
    await async_wait_until(lambda: sink.text == "Hi")
    await runtime.client().probe()
    engine.give(" there", END)
    assert await call == Reply(model=runtime.name, text="Hi there", tokens=END.tokens)
    [order] = engine.requests
    assert (order.max_tokens, order.temperature, order.window) == (9, 0, 1000)


async def test_tools_become_a_schema_and_turns_alternate(runtime):
    engine = await runtime.host(json.dumps({"tool": "math.add", "arguments": {"a": 1}}), END)
    history = [UserMessage("One \ud83d"), UserMessage("Two")]
    reply = await runtime.ask(
        request=Request("", history, [ToolSpec("math.add", "Adds.", {"type": "object"})])
    )
    assert [(call.name, call.arguments) for call in reply.calls] == [("math.add", {"a": 1})]
    [order] = engine.requests
    assert order.turns[1:] == [{"role": "user", "content": "One \ufffd\n\nTwo"}]
    assert "math.add" in json.dumps(order.output_schema)


async def test_a_cancelled_call_stops_and_one_cancelled_in_the_queue_never_starts(runtime):
    engine, sink = await runtime.host("Hi"), Sink()
    writing = runtime.ask(sink)
    await async_wait_until(lambda: sink.text)
    waiting = runtime.ask()
    await async_wait_until(lambda: len(runtime.hosts[engine].calls) == 2)
    writing.cancel(), waiting.cancel()
    await asyncio.wait([writing, waiting])
    await runtime.client().probe()  # by its answer, the host has seen both hang up
    engine.give("the step in hand", "Next", END)
    assert (await runtime.ask()).text == "Next"
    assert len(engine.requests) == 2


async def test_a_call_outlasts_its_host_and_drops_the_partial_text(runtime):
    engine, sink = await runtime.host("Lost"), Sink()
    call = runtime.ask(sink)
    await async_wait_until(lambda: sink.text)
    await runtime.hosts[engine].aclose()
    await async_wait_until(lambda: not sink.text)
    assert await code_of(runtime.client().probe()) == "model_unreachable"
    await runtime.host("Kept", END)
    assert (await call).text == sink.text == "Kept"


async def test_each_failure_has_its_code_and_the_host_goes_on(runtime):
    assert await code_of(runtime.ask(idle_timeout=0.05)) == "model_unreachable"
    engine = await runtime.host(MemoryError())
    assert await code_of(runtime.ask()) == "model_unavailable"
    assert await code_of(runtime.ask(idle_timeout=0.05)) == "model_idle_timeout"
    assert await code_of(runtime.ask(idle_timeout=0.05, timeout=0.3)) == "model_timeout"  # it is only queued
    await runtime.client().probe()
    engine.give("the step in hand", "Well", END)
    assert (await runtime.ask()).text == "Well"
