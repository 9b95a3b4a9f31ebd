"""Cancels, deadlines, pauses and decisions. Every model here is scripted."""

import asyncio
import threading

import httpx
import pytest
from support.scripted_runs import Gate, Streamer, await_event, events_of, results, task
from support.waiting import wait_until

from triga import Agent, AsyncClient, Conflict, NotFound, RequestError, RunError, Team, tool
from triga.runtime.journal.conversation import Conversation
from triga.runtime.schema.events import typed
from triga.runtime.schema.messages import Reply, ToolResult, UserMessage
from triga.testing import ScriptedModel, call


def held_tool(gate, effect="read"):
    @tool(effect=effect)
    async def hold():
        return await gate.hold()

    return hold


def test_a_cancel_stops_a_model_stream_and_keeps_what_was_shown(start):
    model = Streamer()
    run = start(Agent("a"), model=model).submit("Go")
    shown = next(event.data["text"] for event in run.events(deltas=True) if event.type == "text.delta")
    assert run.cancel().wait().status == "cancelled"
    (reply,) = events_of(run, "model.replied")
    assert reply.data["cut_short"] and reply.data["text"].startswith(shown)
    wait_until(model.gate.cancelled.is_set)
    with pytest.raises(RunError, match="cancelled"):
        _ = run.output


def test_a_cancel_between_a_request_and_its_result_leaves_a_valid_history(start):
    gate, written = Gate(), []

    @tool(effect="read")
    def quick():
        return "quick"

    def write():
        written.append(1)

    model = ScriptedModel([call("hold"), call("quick"), call("hold"), call("write")])
    run = start(Agent("a", tools=[held_tool(gate), quick, write]), model=model).submit("Go")
    await_event(run, "tool.finished", result="quick")
    gate.await_arrival()
    assert run.cancel().wait().status == "cancelled"
    assert [made.error and made.error.code for made in run.tasks()[0].calls] == [
        "cancelled",
        None,
        "cancelled",
    ]
    opening, reply, *answers = Conversation(map(typed, run.events())).history()
    assert [type(message) for message in (opening, reply, *answers)] == [
        UserMessage,
        Reply,
        *[ToolResult] * 4,
    ]
    assert [answer.call for answer in answers] == reply.calls
    assert [answer.failed for answer in answers] == [True, False, True, True]
    wait_until(gate.cancelled.is_set)
    assert not written


@pytest.mark.parametrize("how", ["cancel", "deadline"])
def test_a_stop_reaches_every_descendant(start, how):
    in_tool, in_model = Gate(), Gate()
    worker = Agent("worker", tools=[Agent("child", tools=[Agent("grandchild", tools=[held_tool(in_tool)])])])
    model = ScriptedModel(
        a=call("child", task="Go"),
        child=call("grandchild", task="Go"),
        grandchild=call("hold"),
        b=in_model.hold,
    )
    plan = {"tasks": [task("a"), task("b"), task("c", "a")]}
    limits = {"deadline": 3} if how == "deadline" else None
    run = start(Team("team", [worker]), model=model).submit("Go", plan=plan, limits=limits)
    in_tool.await_arrival()
    in_model.await_arrival()
    if how == "cancel":
        run.cancel()
    expected = ("cancelled", "cancelled") if how == "cancel" else ("failed", "deadline_exceeded")
    assert (run.wait().status, run.error.code) == expected
    assert [found.status for found in run.tasks()] == ["cancelled"] * 6
    assert len(events_of(run, "tool.requested")) == len(events_of(run, "tool.finished")) == 3
    wait_until(lambda: in_tool.cancelled.is_set() and in_model.cancelled.is_set())


def test_a_run_that_has_ended_cannot_be_controlled(start):
    client = start(Agent("a"), model=ScriptedModel("Done"))
    run = client.run("Go")
    assert httpx.post(f"{client.url}/v1/runs/{run.id}/cancel").json()["status"] == "succeeded"
    for action in (run.pause, run.resume):
        with pytest.raises(Conflict) as raised:
            action()
        assert raised.value.code == "run_ended"


@pytest.mark.parametrize("through", ["resume", "decide"])
def test_a_pause_lets_a_call_finish_starts_nothing_and_stops_the_deadline(start, through):
    gate = Gate()
    model = ScriptedModel(call("hold"), results, idle=Gate().hold)
    client = start(Agent("a", tools=[held_tool(gate, "write")], output=list), Agent("idle"), model=model)
    run = client.submit("Go", limits={"deadline": 2})
    gate.await_arrival()
    (decision,) = run.pause().pause().waiting_on
    assert (run.status, decision.kind, decision.answers) == ("waiting", "paused", ["resume"])
    gate.open()
    await_event(run, "tool.finished", result="through")
    # A later run with the same deadline is the clock.
    assert client.run("Go", entry="idle", limits={"deadline": 2}).error.code == "deadline_exceeded"
    assert (run.wait().status, run.usage.model_calls) == ("waiting", 1)
    run.resume() if through == "resume" else client.decide(decision, "resume")
    assert run.wait().output == ["through"] and client.decisions() == []


def test_a_reply_that_comes_during_a_pause_has_its_calls_held_back(start):
    gate, in_tool = Gate(), Gate()

    async def ask(_):
        await gate.hold()
        return call("hold")

    client = start(Agent("a", tools=[held_tool(in_tool, "write")]), model=ScriptedModel(ask))
    run = client.submit("Go")
    gate.await_arrival()
    run.pause()
    gate.open()
    await_event(run, "task.parked")
    assert run.cancel().wait().status == "cancelled"
    assert not events_of(run, "tool.started") and client.decisions() == []


@pytest.mark.parametrize("asked", [True, False])
def test_breaking_out_of_the_events_cancels_the_run_only_if_that_was_asked(start, asked):
    gate = Gate()
    run = start(Agent("a"), model=ScriptedModel(gate.hold)).submit("Go")
    for event in run.events(cancel_on_disconnect=asked):
        if event.type == "task.started":
            break
    if asked:
        assert run.wait(30).status == "cancelled" and "disconnected" in run.error.message
    else:
        assert run.wait(0.5).status == "running"


async def test_cancelling_an_async_reader_cancels_the_run(start):
    async with AsyncClient(start(Agent("a"), model=ScriptedModel(Gate().hold)).url) as client:
        run, reading = await client.submit("Go"), asyncio.Event()

        async def read():
            async for _ in run.events(cancel_on_disconnect=True):
                reading.set()

        reader = asyncio.create_task(read())
        await reading.wait()
        reader.cancel()
        assert (await run.wait(30)).status == "cancelled"


@pytest.fixture
def doubtful(start):
    """A client whose runs make a write. Its first attempt in each run loses the connection."""
    attempts = []

    def pay(amount: int):
        attempts.append(amount)
        if len(attempts) % 2:
            raise ConnectionResetError
        return "paid"

    return start(Agent("a", tools=[pay], output=list), model=ScriptedModel(call("pay", amount=5), results))


@pytest.mark.parametrize(
    ("answer", "value", "output"), [("happened", {"ids": []}, [{"ids": []}]), ("retry", None, ["paid"])]
)
def test_a_person_settles_an_unknown_outcome_once(doubtful, answer, value, output):
    run = doubtful.run("Go")
    (decision,) = run.waiting_on
    assert (run.status, decision.kind, decision.run_id) == ("waiting", "unknown_outcome", run.id)
    assert (decision.tool, decision.args, doubtful.decisions()) == ("pay", {"amount": 5}, [decision])
    assert run.tasks()[0].calls[0].status == "unknown"
    with pytest.raises(RunError, match="may or may not have happened"):
        _ = run.output
    with pytest.raises(RequestError, match="happened, retry, fail"):
        doubtful.decide(decision, "approve")
    assert doubtful.decide(decision.id, answer, value).wait().output == output
    with pytest.raises(Conflict, match=f"closed already, as '{answer}'"):
        doubtful.decide(decision, "fail")
    for unknown in (f"{run.id}.2", "nonsense"):
        with pytest.raises(NotFound):
            doubtful.decide(unknown, "fail")


def test_a_person_may_fail_the_run_over_http(doubtful):
    run = doubtful.run("Go")
    (decision,) = httpx.get(f"{doubtful.url}/v1/decisions").json()["items"]
    assert decision.keys() >= {"id", "run_id", "kind", "tool", "args"}
    httpx.post(f"{doubtful.url}/v1/decisions/{decision['id']}", json={"answer": "fail"}).raise_for_status()
    assert (run.wait().status, run.error.code) == ("failed", "unknown_outcome")


def test_decisions_come_in_pages(start):
    client = start(Agent("a"), model=ScriptedModel(Gate().hold))
    ids = [client.submit("Go").pause().waiting_on[0].id for _ in range(3)]
    first = httpx.get(f"{client.url}/v1/decisions?limit=2").json()
    second = httpx.get(f"{client.url}/v1/decisions", params={"after": first["next"]}).json()
    assert [item["id"] for item in first["items"] + second["items"]] == ids and second["next"] is None


def test_a_cancelled_write_stays_unknown_and_its_decision_outlives_the_run(start):
    gate = Gate()
    client = start(Agent("a", tools=[held_tool(gate, "write")]), model=ScriptedModel(call("hold")))
    run = client.submit("Go")
    gate.await_arrival()
    assert run.cancel().wait().status == "cancelled"
    (decision,) = wait_until(client.decisions)
    assert decision.answers == ["happened", "fail"]
    assert client.decide(decision, "happened", "found").status == "cancelled"
    assert run.tasks()[0].calls[0].result == "found"


def test_a_sync_write_that_ends_after_the_cancel_has_its_result_recorded(start):
    entered, leave = threading.Event(), threading.Event()

    def write():
        entered.set()
        return leave.wait(30)

    client = start(Agent("a", tools=[write]), model=ScriptedModel(call("write")))
    run = client.submit("Go")
    wait_until(entered.is_set)
    assert run.cancel().wait().status == "cancelled"
    leave.set()
    assert wait_until(lambda: events_of(run, "tool.settled"))[0].data["result"] is True
    assert client.decisions() == []
