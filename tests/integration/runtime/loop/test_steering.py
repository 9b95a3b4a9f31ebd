"""A message reaches a running agent or a team's Planner. The model is scripted."""

import itertools
import threading

import pytest
from support.goal_scripts import Bank
from support.in_process_runtime import Fake, Gate, texts_of
from support.waiting import async_wait_until

from triga import Agent, Conflict, Flow, Forbidden, Limits, Team, ask_user, call, tool, workflow
from triga.testing import ScriptedModel


async def send(runtime, run_id, text):
    answer = await (await runtime.http()).post(f"/v1/runs/{run_id}/messages", json={"text": text})
    return answer.json().get("code", answer.status_code)


async def test_a_message_during_a_call_is_read_at_the_next_turn_across_a_restart(start_runtime):
    began, may_end = threading.Event(), threading.Event()

    @tool(effect="read")
    def wait() -> str:
        began.set()
        return may_end.wait(20) and "through"

    model = Fake(call("wait"), lambda prompt: prompt.last)
    runtime = await start_runtime(Agent("a", tools=[wait]), model=model)
    run_id = await runtime.submit()
    await async_wait_until(began.is_set)
    assert [await send(runtime, run_id, text) for text in ("One", "Two", " ")] == [200, 200, "bad_request"]
    await runtime.kill()
    may_end.set()
    run = await runtime.ended(run_id)
    assert (texts_of(model.requests[-1])[-3:], run.unread_messages) == (["through", "One", "Two"], [])
    assert await send(runtime, run_id, "Late") == "run_ended"


async def test_a_message_during_the_last_turn_is_answered(start_runtime):
    gate = Gate("First")
    model = Fake(gate.hold, lambda prompt: f"Heard {prompt.last}")
    runtime = await start_runtime(Agent("a", limits=Limits(turns=1)), model=model)
    run_id = await runtime.submit()
    await gate.reached()
    await send(runtime, run_id, "this")
    gate.open()
    assert (await runtime.ended(run_id)).output == "Heard this"


async def test_a_run_that_ends_first_says_what_was_not_read(start_runtime):
    gate = Gate()
    runtime = await start_runtime(Agent("a"), model=Fake(gate.hold))
    run_id = await runtime.submit()
    await gate.reached()
    await send(runtime, run_id, "Wait")
    await runtime.service.cancel(run_id)
    await runtime.ended(run_id)
    await runtime.archive()
    run = await runtime.service.get(run_id)
    assert (run.unread_messages, run.error.message.endswith("was not read.")) == (["Wait"], True)


async def test_a_planner_changes_what_has_not_started_and_it_costs_no_replan(start_runtime):
    bank, gate = Bank(), Gate()

    def pay(id, amount, needs):
        return {"id": id, "agent": "a", "tool": "pay", "args": {"amount": amount}, "needs": needs}

    def planner(prompt):
        if prompt.last == "Pay 2 instead":
            return {"tasks": [pay("pay", 2, ["look"])]}
        return {"tasks": [{"id": "look", "agent": "a", "instruction": "Look"}, pay("pay", 1, ["look"])]}

    model = Fake(gate.hold, planner=planner, inspector=lambda prompt: {"answer": prompt.text[:60]})
    runtime = await start_runtime(
        Team("t", [Agent("a", tools=[bank.pay()])], limits=Limits(replans=0)), model=model
    )
    run_id = await runtime.submit()
    await gate.reached()
    await send(runtime, run_id, "Pay 2 instead")
    gate.open()
    run = await runtime.ended(run_id)
    assert (bank.paid, gate.arrivals, run.unread_messages) == ([(2, "shop")], 1, [])
    assert run.output.startswith("Goal: Go\nThe user has since added: Pay 2 instead")
    assert (await runtime.service.tasks(run_id)).items[2].status == "skipped"


async def test_a_message_during_the_inspection_goes_to_the_planner(start_runtime):
    gate = Gate({"answer": "Done"})
    plan = {"tasks": [{"id": "t", "agent": "a", "instruction": "Do"}]}
    model = Fake("Did", planner=plan, inspector=gate.hold)
    runtime = await start_runtime(Team("t", [Agent("a")]), model=model)
    run_id = await runtime.submit()
    await gate.reached()
    await send(runtime, run_id, "Again")
    gate.open()
    assert (await runtime.ended(run_id)).output == "Done"
    assert [texts_of(each)[-1] for each in model.requests if each.role == "plan"][1:] == ["Again"]


async def test_in_a_workflow_a_message_goes_to_the_next_agent_only(start_runtime):
    agent = Agent("a")

    @workflow
    async def job(flow: Flow) -> list[str]:
        await flow.wait_for("go")
        answers = [await flow.run(agent, "First"), await flow.run(agent, "Second")]
        await flow.wait_for("end")
        return answers

    runtime = await start_runtime(job, model=Fake(lambda prompt: prompt.last))
    run_id = (await runtime.run()).id
    for text, signal in ("Early", "go"), ("Late", "end"):

        async def waits(signal=signal):
            return (await runtime.wait(run_id)).awaited_signals == [signal]

        await async_wait_until(waits)
        await send(runtime, run_id, text)
        await runtime.store.control.signal(run_id, {"name": signal, "value": None, "by": "a test"})
    run = await runtime.ended(run_id)
    assert (run.output, run.unread_messages) == (["Early", "Second"], ["Late"])


def test_only_the_runs_user_steers_and_only_a_run_that_has_a_reader(start):
    app = start(Team("t", [Agent("a", tools=[ask_user])], accepts_plans=True))
    task = {"id": "t", "agent": "a", "tool": "ask_user", "args": {"question": "Well?"}}
    run = app.acting_as("ada").run("Go", plan={"tasks": [task], "inspect": False})
    with pytest.raises(Conflict, match="no agent or Planner"):
        run.send("Hello")
    with pytest.raises(Forbidden):
        app.acting_as("op", scopes=["operator"]).get(run.id).send("Hello")


def test_a_fork_at_any_event_after_a_message_reads_it_once(start):
    model = ScriptedModel(
        call("ask_user", question="Well?"), lambda prompt: str(prompt.messages.count("Hurry"))
    )
    app = start(Agent("a", tools=[ask_user]), model=model)
    run = app.run("Go").send("Hurry")
    app.decide(run.waiting_on[0], "reply", "Yes")
    later = itertools.dropwhile(lambda event: event.type != "tool.finished", run.events())
    assert {run.fork(event.seq).wait().output for event in later} == {"1"}
