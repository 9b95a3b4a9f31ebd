"""The client and the host over their real socket, with a scripted engine. These need no extra."""

import asyncio
import contextvars
import json
import queue
import tempfile
from pathlib import Path

import pytest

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
        self.orders, self._steps = [], queue.Queue()
        self.give(*steps)

    def give(self, *steps):
        for step in steps:
            self._steps.put(Step(text=step) if isinstance(step, str) else step)

    def generate(self, order):
        self.orders.append(order)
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
async def rig():
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:  # a socket's path must be short
        made = Rig(Path(folder))
        yield made
        for engine, host in made.hosts.items():
            await host.aclose()
            engine.give(END)


async def until(condition):
    async with asyncio.timeout(60):
        while not condition():
            await asyncio.sleep(0.005)


async def code_of(call):
    with pytest.raises(ModelError) as raised:
        await call
    return raised.value.code


async def test_text_streams_and_a_probe_is_answered_meanwhile_without_the_engine(rig):
    engine, sink = await rig.host("Hi"), Sink()
    call = rig.ask(sink, max_tokens=9, temperature=0, context_window=5000)
    await until(lambda: sink.text == "Hi")
    await rig.client().probe()
    engine.give(" there", END)
    assert await call == Reply(model=rig.name, text="Hi there", tokens=END.tokens)
    [order] = engine.orders
    assert (order.max_tokens, order.temperature, order.window) == (9, 0, 1000)


async def test_tools_become_a_schema_and_turns_alternate(rig):
    engine = await rig.host(json.dumps({"tool": "math.add", "arguments": {"a": 1}}), END)
    history = [UserMessage("One \ud83d"), UserMessage("Two")]
    reply = await rig.ask(request=Request("", history, [ToolSpec("math.add", "Adds.", {"type": "object"})]))
    assert [(call.name, call.arguments) for call in reply.calls] == [("math.add", {"a": 1})]
    [order] = engine.orders
    assert order.turns[1:] == [{"role": "user", "content": "One \ufffd\n\nTwo"}]
    assert "math.add" in json.dumps(order.output_schema)


async def test_a_cancelled_call_stops_and_one_cancelled_in_the_queue_never_starts(rig):
    engine, sink = await rig.host("Hi"), Sink()
    writing = rig.ask(sink)
    await until(lambda: sink.text)
    waiting = rig.ask()
    await until(lambda: len(rig.hosts[engine].calls) == 2)
    writing.cancel(), waiting.cancel()
    await asyncio.wait([writing, waiting])
    await rig.client().probe()  # by its answer, the host has seen both hang up
    engine.give("the step in hand", "Next", END)
    assert (await rig.ask()).text == "Next"
    assert len(engine.orders) == 2


async def test_a_call_outlasts_its_host_and_drops_the_partial_text(rig):
    engine, sink = await rig.host("Lost"), Sink()
    call = rig.ask(sink)
    await until(lambda: sink.text)
    await rig.hosts[engine].aclose()
    await until(lambda: not sink.text)
    assert await code_of(rig.client().probe()) == "model_unreachable"
    await rig.host("Kept", END)
    assert (await call).text == sink.text == "Kept"


async def test_each_failure_has_its_code_and_the_host_goes_on(rig):
    assert await code_of(rig.ask(idle_timeout=0.05)) == "model_unreachable"
    engine = await rig.host(MemoryError())
    assert await code_of(rig.ask()) == "model_unavailable"
    assert await code_of(rig.ask(idle_timeout=0.05)) == "model_idle_timeout"
    assert await code_of(rig.ask(idle_timeout=0.05, timeout=0.3)) == "model_timeout"  # it is only queued
    await rig.client().probe()
    engine.give("the step in hand", "Well", END)
    assert (await rig.ask()).text == "Well"
