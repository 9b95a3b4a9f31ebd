"""Tools at work, called by a scripted model."""

import asyncio
import contextlib
import json
import threading
import uuid
from dataclasses import dataclass
from datetime import date, datetime
from decimal import Decimal
from enum import Enum
from pathlib import Path

import httpx
import numpy
import pytest
from pydantic import BaseModel, Field
from support.scripted_runs import TIMEOUT, Gate, await_event, events_of, results
from support.waiting import wait_until

from triga import Agent, App, Context, File, Pool, ToolError, Unavailable, tool
from triga.testing import ScriptedModel, TestApp, call


@pytest.fixture
def run_calls(start):
    """Runs turns of calls. The run's output is what the model was told of each."""

    def run(tools, *turns, **options):
        agent = Agent("a", tools=tools, output=list)
        return start(agent, model=ScriptedModel(*turns, results), **options).run("Go")

    return run


class Colour(str, Enum):  # noqa: UP042
    RED = "red"


class Booking(BaseModel, strict=True):
    day: date
    colour: Colour


def test_arguments_arrive_as_their_declared_types(run_calls):
    seen = []

    def book(bookings: list[Booking], pair: tuple[int, int], note: str = "none"):
        seen.append((bookings, pair, note))

    run_calls([book], [call("book", bookings=[{"day": "2026-03-01", "colour": "red"}], pair=[1, "2"])])
    assert seen == [([Booking(day=date(2026, 3, 1), colour=Colour.RED)], (1, 2), "none")]


def test_wrong_arguments_never_reach_the_tool(run_calls):
    seen = []

    def add(ctx: Context, n: int):
        seen.append(n)

    run = run_calls([add], [call("add", n="x"), call("add"), call("add", n=1, ctx={"user": "root"})])
    assert not seen
    assert [made.error.code for made in run.tasks()[0].calls] == ["bad_arguments"] * 3
    wrong, missing, extra = run.output
    assert "n: Input should be a valid integer" in wrong and "'x'" in wrong
    assert "n: Field required" in missing
    assert "ctx: Extra inputs" in extra


@pytest.mark.parametrize(
    ("error", "code", "told"),
    [
        (ToolError("No such order."), "tool_error", "No such order."),
        (ToolError(KeyError(7), code="gone"), "gone", "7"),
        (KeyError("x"), "tool_failed", "fail failed with KeyError: 'x'"),
        (SystemExit(2), "tool_failed", "fail failed with SystemExit: 2"),
    ],
)
def test_the_model_hears_of_an_error_and_goes_on(run_calls, error, code, told):
    @tool(effect="read")
    def fail():
        raise error

    run = run_calls([fail], [call("fail")])
    assert [str(said) for said in run.output] == [told]
    assert run.tasks()[0].calls[0].error.code == code


def test_the_context_names_the_run_and_each_call(run_calls):
    seen = []

    def look(ctx: Context):
        seen.append(ctx)

    run = run_calls([look], [call("look"), call("look")])
    first, second = seen
    assert (first.run_id, first.trace_id, first.user, first.deps) == (run.id, run.trace_id, "local", None)
    assert (first.usage.model_calls, second.usage.tool_calls) == (1, 2)
    assert first.idempotency_key != second.idempotency_key
    with pytest.raises(AttributeError):
        first.user = "root"


def test_progress_is_seen_while_the_call_runs_and_a_flood_of_it_is_thinned(start):
    gate = Gate()

    async def work(ctx: Context):
        ctx.progress("begun")
        await gate.hold()
        for n in range(5000):
            ctx.progress(f"row {n}")

    run = start(Agent("a", tools=[work]), model=ScriptedModel(call("work"), "Done")).submit("Go")
    await_event(run, "tool.progress", message="begun")
    assert run.tasks()[0].calls[0].status == "running"
    gate.open()
    reports = events_of(run, "tool.progress")
    assert reports[-1].data["message"] == "row 4999" and len(reports) < 1000


def test_reads_run_together_and_their_results_keep_the_models_order(start):
    gates = {name: Gate() for name in "abc"}

    @tool(effect="read")
    async def read(name: str):
        await gates[name].hold()
        return name

    calls = [call("read", name="a"), call("nope"), call("read", name="b"), call("read", name="c")]
    run = start(Agent("a", tools=[read], output=list), model=ScriptedModel(calls, results)).submit("Go")
    for gate in gates.values():
        gate.await_arrival()
    for name in "cba":
        gates[name].open()
        await_event(run, "tool.finished", result=name)
    assert run.wait().output == ["a", "There is no tool 'nope'. You have: read.", "b", "c"]
    assert [made.tool for made in run.tasks()[0].calls] == ["read", "nope", "read", "read"]


def test_writes_run_one_at_a_time_and_no_read_passes_one(run_calls):
    def act(): ...

    tools = [tool(name=effect, effect=effect)(act) for effect in ("read", "idempotent", "write")]
    order = ["write", "write", "read", "idempotent", "idempotent", "read", "write"]
    run = run_calls(tools, [call(name) for name in order])
    moves = [(e.type, e.data["call"]) for e in run.events() if e.type in ("tool.requested", "tool.finished")]
    assert moves == [
        (kind, f"call{n:05}") for n in range(1, 8) for kind in ("tool.requested", "tool.finished")
    ]


def test_a_sync_tool_blocks_no_other(run_calls):
    barrier = threading.Barrier(15, timeout=TIMEOUT)

    @tool(effect="read", polls=True)
    def meet():
        return barrier.wait()

    assert sorted(run_calls([meet], [call("meet")] * 15).output) == list(range(15))


def test_a_call_that_outlasts_its_timeout_is_stopped_and_a_repeat_has_the_same_key(run_calls):
    keys = []

    @tool(effect="idempotent", timeout=0.7)
    async def put(ctx: Context):
        keys.append(ctx.idempotency_key)
        await asyncio.Event().wait()

    run = run_calls([put], [call("put")], [call("put")])
    assert run.output == ["put did not return within 0.7 s, and was stopped."] * 2
    assert keys == [keys[0]] * 2


class Unprintable:
    def __repr__(self):
        raise RuntimeError


class Reading(BaseModel):
    value: float = 0
    raw: bytes = b""
    secret: str = Field(default="hidden", exclude=True)


@dataclass
class Point:
    day: date


UNPRINTABLE = (
    f"<result[1] is an object of type {__name__}.Unprintable that raised RuntimeError, "
    "which cannot be shown. Read it in the tool, and return its data.>"
)
LOOP = []
LOOP.append(LOOP)
ODD = [
    (None, None),
    (datetime(2026, 3, 1, 12), "2026-03-01T12:00:00"),
    (Point(date(2026, 3, 1)), {"day": "2026-03-01"}),
    ([Decimal("1.10"), uuid.UUID(int=0), Path("a/b")], ["1.10", str(uuid.UUID(int=0)), "a/b"]),
    (b"\x00\x01\x02\x80", {"binary": "4 bytes", "base64": "AAECgA=="}),
    ([float("nan"), float("-inf")], ["NaN", "-Infinity"]),
    (Reading(value=float("inf")), {"value": "Infinity", "raw": ""}),
    (Reading(raw=b"\x80"), {"value": 0, "raw": {"binary": "1 bytes", "base64": "gA=="}}),
    ({Colour.RED: {1}, 2: (), None: {}}, {"red": [1], "2": [], "null": {}}),
    ({"a\ud800": "b\udfff\x00\u2028"}, {"a\ufffd": "b\ufffd\x00\u2028"}),
    (LOOP, ["<repeats or nests without end>"]),
    ([1, Unprintable()], [1, UNPRINTABLE]),
    ([2**64, 2**20_000], [2**64, hex(2**20_000)]),
    ([numpy.int64(3), numpy.array([1.5, numpy.nan])], [3, [1.5, "NaN"]]),
    ((n for n in range(2)), [0, 1]),
    ({"$triga:ref": "../x"}, {"$triga:ref": "../x"}),
    ("x" * 300_000, "x" * 300_000),
]


def test_odd_results_become_strict_json(start):
    def give(n: int):
        return ODD[n][0]

    model = ScriptedModel([call("give", n=n) for n in range(len(ODD))], "Done")
    client = start(Agent("a", tools=[give]), model=model)
    run = client.run("Go")
    assert [made.result for made in run.tasks()[0].calls] == [expected for _, expected in ODD]
    for line in httpx.get(f"{client.url}/v1/runs/{run.id}/events").text.splitlines():
        if line.startswith("data: "):
            json.loads(line[6:], parse_constant=pytest.fail)


def test_a_result_that_nests_very_deep_is_cut(run_calls):
    def give():
        nest = []
        for _ in range(5000):
            nest = [nest]
        return nest

    assert "nests without end" in str(run_calls([give], [call("give")]).tasks()[0].calls[0].result)


def test_a_huge_result_is_refused_but_said_to_have_run(run_calls):
    def give():
        return "x" * (2**24 + 1)

    assert run_calls([give], [call("give")]).output[0].startswith("give ran, but its result is over 16 MiB")


def test_a_result_of_unknown_meaning_fails_a_read_and_leaves_a_write_made(run_calls, caplog):
    @tool(effect="read")
    def look():
        return {"rows": [object()]}

    def send(whole: bool):
        return object() if whole else {"id": 7, "link": object()}

    run = run_calls([look, send], [call("look"), call("send", whole=True), call("send", whole=False)])
    looked, first, second = run.tasks()[0].calls
    assert (looked.error.code, first.error, second.error) == ("bad_result", None, None)
    assert run.output[0].startswith("look ran, but result['rows'][0] is an object of type object")
    assert run.output[1].startswith("send ran, but result is an object of type object")
    assert run.output[2]["id"] == 7
    assert "0x" not in str(run.output)
    assert "send ran, but result['link']" in caplog.text and "test_tool_calls.py" in caplog.text


def test_iterators_are_read_as_a_part_of_the_call(run_calls):
    async def pages():
        for n in range(2):
            await asyncio.sleep(0)
            yield {"page": n}

    async def stuck():
        yield await asyncio.Event().wait()

    def refused():
        yield "sent"
        raise ToolError(f"{object()} was refused.")

    @tool(effect="read")
    def from_sync():
        return {"pages": pages()}

    @tool(effect="read")
    async def from_async():
        return pages()

    @tool(effect="read")
    def endless():
        return iter(lambda: "x" * 10_000, None)

    @tool(effect="read", timeout=0.2)
    def hangs():
        return stuck()

    def send():
        return refused()

    tools = [from_sync, from_async, endless, hangs, send]
    run = run_calls(tools, [call(each.__name__) for each in tools])
    assert run.output[:2] == [{"pages": [{"page": 0}, {"page": 1}]}, [{"page": 0}, {"page": 1}]]
    codes = [made.error.code for made in run.tasks()[0].calls[2:]]
    assert codes == ["result_too_large", "tool_timeout", "tool_error"]
    assert run.output[4].startswith("<object object> was refused.\nIt may have taken effect")


class Report(BaseModel):
    document: File


def test_a_file_goes_in_through_tools_and_out(start, tmp_path):
    def shout(ctx: Context, source: File) -> File:
        assert list(ctx.files) == [source]
        return ctx.files.save("../loud.txt", source.read_bytes().upper())

    model = ScriptedModel(
        lambda prompt: call("shout", source=prompt.text.rpartition("(id ")[2].rstrip(")")),
        {"document": "file_" + "0" * 20},
        lambda prompt: {"document": prompt.results[0] | {"name": "made-up.exe"}},
    )
    client = start(Agent("a", tools=[shout], output=Report), model=model)
    (tmp_path / "quiet.txt").write_text("hello")
    run = client.run("Go", files=[tmp_path / "quiet.txt"])
    document = run.output.document
    assert (document.name, document.size, document.media_type) == ("loud.txt", 5, "text/plain")
    assert document.read_bytes() == client.download(run.to_dict()["output"]["document"]) == b"HELLO"
    assert "There is no file" in events_of(run, "message.added")[1].data["text"]


def test_a_path_is_no_file(run_calls):
    def read(source: File):
        return source.read_bytes()

    forged = {"id": "..", "name": "x", "size": 1, "media_type": "x", "_path": __file__}
    run = run_calls([read], [call("read", source=__file__), call("read", source=forged)])
    assert ["There is no file" in said for said in run.output] == [True, True]


def lifespans(log):
    def generator():
        log.append("open")
        yield "deps"
        log.append("close")

    async def async_generator():
        for deps in generator():
            yield deps

    def function():
        log.append("open")
        return "deps"

    async def coroutine():
        return function()

    managers = {
        "manager": contextlib.contextmanager(generator),
        "async_manager": contextlib.asynccontextmanager(async_generator),
    }
    return managers | {form.__name__: form for form in (generator, async_generator, function, coroutine)}


@pytest.mark.parametrize("form", list(lifespans([])))
def test_a_lifespan_opens_once_and_closes_with_the_app(form):
    log = []

    @tool(pool="db")
    def query(ctx: Context):
        return ctx.deps

    agent, model = Agent("a", tools=[query], output=list), ScriptedModel([call("query")] * 2, results)
    with TestApp(App(agent, model=model, pools=[Pool("db", lifespan=lifespans(log)[form])])) as client:
        assert client.run("Go").output == ["deps", "deps"]
        assert log == ["open"]
    assert log == (["open"] if form in ("function", "coroutine") else ["open", "close"])


def test_a_lifespan_that_fails_stops_the_start_and_names_the_place(run_calls):
    def connect():
        raise OSError("no route")

    @tool(pool="db")
    def query(): ...

    with pytest.raises(Unavailable, match=r"pool 'db' \(.*test_tool_calls.py:\d+\) failed.*no route"):
        run_calls([query], [], pools=[Pool("db", lifespan=connect)])


def test_a_pool_reaches_its_limit_and_never_passes_it(start):
    gate, inside, peaks = Gate(), [], []

    @tool(effect="read", pool="db", polls=True)
    async def query():
        inside.append(1)
        peaks.append(len(inside))
        await gate.hold()
        inside.pop()

    model = ScriptedModel([call("query")] * 4, "Done")
    client = start(Agent("a", tools=[query]), model=model, pools=[Pool("db", concurrency=3)])
    runs = [client.submit("Go"), client.submit("Go")]
    full = {"name": "db", "concurrency": 3, "isolated": False, "workers": 1, "running": 3, "queued": 5}
    wait_until(
        lambda: (
            len(inside) == 3
            and httpx.get(f"{client.url}/v1/pools").json()["items"][0].items() >= full.items()
        )
    )
    gate.open()
    assert [run.wait().status for run in runs] == ["succeeded"] * 2
    assert (len(peaks), max(peaks)) == (8, 3)
