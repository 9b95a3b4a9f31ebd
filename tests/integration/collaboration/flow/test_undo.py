"""Undoing the writes of a workflow that does not succeed, and of any ended run. The model is scripted."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import date

import pytest
from support.goal_scripts import Bank, goal, obey, use
from support.waiting import async_wait_until, wait_until
from support.warehouse import Warehouse

from triga import (
    Agent,
    Approval,
    Conflict,
    Context,
    Flow,
    Limits,
    NotFound,
    RunError,
    Team,
    Verdict,
    tool,
    workflow,
)
from triga.runtime.schema.runs import Failure
from triga.testing import ScriptedModel


@pytest.fixture
def house():
    return Warehouse()


def made_and_undone(*skus):
    return [f"reserve {sku}" for sku in skus] + [f"release hold-{sku}" for sku in reversed(skus)]


def test_a_workflow_that_raises_undoes_its_own_its_agents_and_its_teams_writes_in_reverse(start, house):
    reserve = house.reserve()
    agent = Agent("agent", tools=[reserve, Agent("helper", tools=[reserve])])
    team = Team("team", [agent])
    plan = {"tasks": [{"id": "t", "agent": "agent", "tool": "reserve", "args": {"sku": "d"}}]}

    @workflow
    async def order(flow: Flow):
        await flow.call(reserve, sku="a")
        await flow.run(
            agent, goal(use("reserve", sku="b"), use("helper", task=goal(use("reserve", sku="c"))))
        )
        await flow.run(team, "Go")
        raise ValueError("No.")

    app = start(order, model=ScriptedModel(obey, planner=plan, inspector={"answer": "ok"}))
    run = app.run()
    assert (run.status, run.error.message) == ("failed", "order raised ValueError: No.")
    assert house.log == made_and_undone("a", "b", "c", "d")
    wait_until(lambda: len(app.admin.audit(action="undo:reserve", run_id=run.id)) == 4)
    assert run.undo().output == {"undone": [], "kept": []}
    assert len(house.log) == 8


@pytest.mark.parametrize("is_paused", [False, True])
def test_a_cancel_undoes_and_a_second_cancel_does_not_stop_that(start, is_paused):
    log, may_release = [], threading.Event()

    async def release(ctx, call):
        await asyncio.to_thread(may_release.wait, 20)
        log.append((call.tool, call.args, call.result))

    @tool(undo=release)
    def book(day: date) -> date:
        return day

    @workflow
    async def trip(flow: Flow):
        await flow.call(book, day=date(2027, 5, 1))
        await flow.wait_for("paid")

    run = start(trip).run()
    if is_paused:
        run.pause()
    assert run.cancel().cancel().status == "running"
    may_release.set()
    assert run.wait().status == "cancelled"
    assert log == [("book", {"day": date(2027, 5, 1)}, date(2027, 5, 1))]


def test_a_deadline_undoes(start, house):
    reserve = house.reserve()

    @workflow(limits=Limits(deadline=1.5))
    async def order(flow: Flow):
        await flow.call(reserve, sku="a")
        await flow.step(asyncio.sleep, 30)

    assert (start(order).run().error.code, house.log) == ("deadline_exceeded", made_and_undone("a"))


def test_a_write_that_is_running_when_the_workflow_raises_is_waited_for_and_undone(start, house):
    began, has_failed, reserve = threading.Event(), threading.Event(), house.reserve()

    @tool(undo=lambda ctx, call: house.log.append("unslow"))
    def slow() -> None:
        began.set()
        has_failed.wait(20)
        house.log.append("slow")

    @workflow
    async def order(flow: Flow):
        await flow.call(reserve, sku="a")
        await asyncio.gather(flow.call(slow), flow.step(lambda: began.wait(20) and 1 / 0))

    run = start(order).submit()
    next(event for event in run.events() if event.type == "task.finished")
    has_failed.set()
    assert (run.wait().error.code, house.log) == (
        "step_failed",
        ["reserve a", "slow", "unslow", "release hold-a"],
    )


def test_a_child_that_fails_is_undone_before_its_parent_hears_and_only_once(start, house):
    reserve = house.reserve()

    @workflow
    async def child(flow: Flow):
        await flow.call(reserve, sku="b")
        raise KeyError("x")

    @workflow
    async def parent(flow: Flow, fails: bool):
        await flow.call(reserve, sku="a")
        try:
            await flow.run(child)
        except RunError as error:
            await flow.call(reserve, sku=error.code)
        assert not fails

    app, before = start(parent), ["reserve a", *made_and_undone("b"), "reserve workflow_failed"]
    assert (app.run(input={"fails": False}).status, house.log) == ("succeeded", before)
    house.log.clear()
    assert app.run(input={"fails": True}).status == "failed"
    assert house.log == [*before, "release hold-workflow_failed", "release hold-a"]


def test_a_child_that_is_given_up_is_stopped_and_undone_while_its_parent_goes_on(start, house):
    reserve = house.reserve()

    @workflow
    async def child(flow: Flow):
        await flow.call(reserve, sku="b")
        await flow.sleep(7200)
        await flow.call(reserve, sku="never")

    @workflow
    async def parent(flow: Flow) -> str:
        try:
            return await asyncio.wait_for(flow.run(child), 3600)
        except TimeoutError:
            return "late"

    assert (start(parent).run().output, house.log) == ("late", made_and_undone("b"))


def test_nested_workflows_that_are_cancelled_together_are_undone_in_one_order(start, house):
    reserve = house.reserve()

    @workflow
    async def child(flow: Flow):
        await flow.call(reserve, sku="a")
        await flow.sleep(20)
        await flow.call(reserve, sku="c")
        await flow.wait_for("never")

    @workflow
    async def parent(flow: Flow):
        running = asyncio.ensure_future(flow.run(child))
        await flow.sleep(10)
        await flow.call(reserve, sku="b")
        await running

    assert start(parent).run().cancel().wait().status == "cancelled"
    assert house.log == made_and_undone("a", "b", "c")


def test_an_undo_that_fails_is_reported_and_the_others_go_on(start, house):
    reserve, house.stuck = house.reserve(), {"b"}

    @workflow
    async def order(flow: Flow):
        for sku in "abc":
            await flow.call(reserve, sku=sku)
        raise ValueError

    app = start(order)
    run = app.run()
    assert "1 of 3 writes were not undone. undo:reserve: b is stuck." in run.error.message
    assert [alert.kind for alert in app.admin.alerts()] == ["undo_failed"]
    assert run.undo().error.code == "undo_failed"
    house.stuck.clear()
    assert run.undo().output["undone"] == [{"tool": "reserve", "args": {"sku": "b"}}]
    assert house.log[3:] == ["release hold-c", "release hold-a", "release hold-b"]


async def test_an_undo_that_is_cut_off_is_unknown_and_is_not_repeated(start_runtime):
    released = []

    async def release(ctx, call):
        released.append(call.result)
        await asyncio.sleep(0 if call.result == "a" else 30)

    @tool(undo=release)
    def reserve(sku: str) -> str:
        return sku

    @workflow
    async def order(flow: Flow):
        await flow.call(reserve, sku="a")
        await flow.call(reserve, sku="b")
        raise ValueError

    runtime = await start_runtime(order)
    run_id = await runtime.submit()
    await async_wait_until(lambda: released)
    await runtime.restart()
    [decision] = (await runtime.wait(run_id)).waiting_on
    assert (decision.kind, decision.tool, "retry" in decision.answers) == (
        "unknown_outcome",
        "undo:reserve",
        True,
    )
    await runtime.store.control.decide(run_id, decision.id, "happened", None, "a test")
    assert ((await runtime.ended(run_id)).error.code, released) == ("workflow_failed", ["b", "a"])


def test_a_write_that_may_have_happened_is_undone_only_if_a_person_says_so(start):
    results = []

    @tool(undo=lambda ctx, call: results.append(call.result))
    def charge() -> str:
        raise KeyError("reply")

    @workflow
    async def order(flow: Flow):
        await flow.call(charge)

    app = start(order)
    run = app.run()
    assert ("It is not known whether charge happened" in run.error.message, results) == (True, [])
    [decision] = run.undo().waiting_on
    assert (app.decide(decision, "approve").wait().status, results) == ("succeeded", [None])


def test_any_ended_run_is_undone_once_however_many_ask(start, house):
    app = start(Agent("agent", tools=[house.reserve(), Bank().pay()]))
    run = app.run(goal(use("reserve", sku="a"), use("pay", amount=1), use("reserve", sku="b")))
    with ThreadPoolExecutor(4) as threads:
        undos = list(threads.map(lambda _: app.get(run.id).undo(), range(4)))
    app._stack.thread.call(app._stack.store.archiver.archive_settled(0))
    assert {undo.id for undo in undos} == {run.undo().id}
    assert (house.log, undos[0].output["kept"]) == (
        made_and_undone("a", "b"),
        [{"tool": "pay", "args": {"amount": 1}}],
    )
    for refused in undos[0].undo, lambda: app.delete_run(undos[0]):
        with pytest.raises(Conflict) as conflict:
            refused()
        assert conflict.value.code == "run_is_undo"
    app.delete_run(run)
    assert app.runs() == []


def test_an_undo_gets_what_policies_gave_its_write_and_meets_them_itself(start):
    seen = []

    @tool(undo=lambda ctx, call: seen.append((ctx.user, call.args)), approval=Approval(approver="boss"))
    def pay(account: str) -> None: ...

    def own_account(call):
        seen.append(call.tool)
        return Verdict.rewrite(account=f"{call.user}'s") if call.tool == "pay" else None

    app = start(Agent("agent", tools=[pay]), interceptors=[own_account])
    ada, boss = app.acting_as("ada"), app.acting_as("bo", scopes=["boss"])
    run = ada.run(goal(use("pay", account="any")))
    with pytest.raises(Conflict, match="Wait for its end"):
        run.undo()
    boss.decide(run.waiting_on[0], "approve")
    undo = run.wait().undo()
    assert [(each.tool, each.approver) for each in undo.waiting_on] == [("undo:pay", "boss")]
    boss.decide(undo.waiting_on[0], "approve")
    assert (undo.wait().status, seen[-1], "undo:pay" in seen) == (
        "succeeded",
        ("ada", {"account": "ada's"}),
        True,
    )
    with pytest.raises(NotFound):
        boss.get(run.id)


def test_a_model_cannot_call_an_undo(start, house):
    run = start(Agent("agent", tools=[house.reserve()])).run(goal(use("undo:reserve", sku="a")))
    assert (run.tasks()[0].calls[0].error.code, house.log) == ("unknown_tool", [])


def test_a_workflow_that_ends_with_an_approval_open_is_undone(start, house):
    reserve, pay = house.reserve(), Bank().pay(approval=Approval())

    @workflow
    async def order(flow: Flow):
        await flow.call(reserve, sku="a")
        await asyncio.gather(flow.call(pay, amount=1), flow.step(int, "x"))

    run = start(order).submit()
    assert (list(run.events())[-1].data["error"]["code"], house.log) == ("step_failed", made_and_undone("a"))


async def test_a_cancel_that_comes_as_the_workflow_returns_undoes_it(start_runtime, house, monkeypatch):
    reserve = house.reserve()

    @workflow
    async def order(flow: Flow):
        await flow.call(reserve, sku="a")

    runtime = await start_runtime(order)
    finish = runtime.store.work.finish_task

    async def cancel_and_finish(claim, *rest):
        await runtime.store.control.stop(
            claim.run_id, "cancelled", Failure(code="cancelled", message="Stop.")
        )
        await finish(claim, *rest)

    monkeypatch.setattr(runtime.store.work, "finish_task", cancel_and_finish)
    assert ((await runtime.run()).status, house.log) == ("cancelled", made_and_undone("a"))


def test_the_tries_of_an_idempotent_call_are_undone_as_one(start):
    tries, undone = [], []

    @tool(effect="idempotent", timeout=0.5, undo=lambda ctx, call: undone.append(call.result))
    async def put(ctx: Context) -> int:
        tries.append(ctx.idempotency_key)
        await asyncio.sleep(30 if len(tries) == 1 else 0)
        return len(tries)

    @workflow
    async def job(flow: Flow):
        await asyncio.gather(flow.call(put), return_exceptions=True)
        await flow.call(put)
        raise ValueError("No.")

    assert (start(job).run().error.message, len(set(tries)), undone) == ("job raised ValueError: No.", 1, [2])


def test_an_operator_who_undoes_a_run_sees_none_of_its_secrets(start):
    @tool(effect="read")
    def create() -> dict:
        return {"password": "hunter2-blue"}

    @tool(undo=lambda ctx, call: None)
    def mail(text: str) -> None: ...

    app = start(Agent("a", tools=[create, mail]))
    run = app.acting_as("ada").run(goal(use("create"), use("mail", text="Log in with hunter2-blue")))
    undo = app.acting_as("op", scopes=["operator"]).get(run.id).undo()
    assert undo.status == "succeeded" and "hunter2" not in str([undo.output, *undo.events()])
