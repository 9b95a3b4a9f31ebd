"""Sleeps and signals."""

import asyncio

import pytest
from support.goal_scripts import goal, http, use
from support.waiting import async_wait_until, wait_until

from triga import Agent, Conflict, Flow, Limits, NotFound, RequestError, ask_user, workflow


@workflow
async def collect(flow: Flow, count: int = 1) -> list:
    await flow.wait_for("go")
    return [await flow.wait_for("item", timeout=86_400) for _ in range(count)]


def test_signals_that_come_early_are_kept_in_order_and_a_key_counts_once(start):
    run = start(collect).run(input={"count": 3})
    assert (run.status, run.awaited_signals) == ("waiting", ["go"])
    for value, key in ([], "a"), ([], "a"), (None, None), ({"n": 1}, "b"):
        run.signal("item", value, idempotency_key=key)
    with pytest.raises(Conflict, match="another value"):
        run.signal("item", 2, idempotency_key="a")
    assert run.signal("go", idempotency_key="a").wait().output == [[], None, {"n": 1}]


async def test_a_retry_of_the_signal_that_ended_the_run_succeeds_from_the_archive_too(start_runtime):
    runtime = await start_runtime(collect)
    client, run = await runtime.http(), await runtime.run(input={"count": 0})

    async def send(key, value=1):
        headers = {"Idempotency-Key": key}
        answer = await client.post(f"/v1/runs/{run.id}/signals/go", json={"value": value}, headers=headers)
        return answer.json().get("code", answer.status_code)

    assert await send("k") == 200
    await runtime.ended(run.id)
    for _ in range(2):
        assert [await send("k"), await send("k", 2), await send("new")] == [
            200,
            "idempotency_key_reused",
            "run_ended",
        ]
        await runtime.archive()


def test_a_wait_that_times_out_raises_timeout_error(start):
    @workflow
    async def job(flow: Flow) -> str:
        try:
            await flow.wait_for("paid", timeout=0)
        except TimeoutError:
            await flow.wait_for("paid", timeout=86_400)

    app = start(job)
    assert app.time_out(app.run()).error.code == "signal_timeout"


async def test_waits_hold_no_worker_and_stop_the_deadlines_clock(start_runtime):
    @workflow(limits=Limits(deadline=2))
    async def job(flow: Flow) -> int:
        await flow.sleep(2.5)
        return await flow.wait_for("n")

    runtime = await start_runtime(job)
    run_id = await runtime.submit()
    await async_wait_until(lambda: runtime.events(run_id, "task.parked"))
    assert (await runtime.holds(), (await runtime.service.get(run_id)).status) == (0, "running")
    assert (await runtime.wait(run_id)).status == "waiting"
    await runtime.restart()
    await runtime.store.control.signal(run_id, {"name": "n", "value": 7, "by": "a test"})
    assert (await runtime.ended(run_id)).output == 7


def test_a_wait_beside_other_work_leaves_the_deadlines_clock_running(start):
    @workflow(limits=Limits(deadline=0.5))
    async def job(flow: Flow):
        await asyncio.gather(flow.wait_for("stop"), flow.step(asyncio.sleep, 30))

    assert start(job).run().error.code == "deadline_exceeded"


def test_skipped_sleeps_end_in_the_order_of_their_times(start):
    @workflow
    async def job(flow: Flow) -> list[int]:
        woken = []

        async def nap(*hours):
            for each in hours:
                await asyncio.sleep(3600 * each)
            woken.append(sum(hours))

        await asyncio.gather(nap(6, 6), nap(10), nap(1, 1))
        return woken

    assert start(job).run().output == [2, 10, 12]


def test_a_wait_that_lost_a_race_takes_no_later_signal(start):
    @workflow
    async def job(flow: Flow) -> str:
        try:
            return await asyncio.wait_for(flow.wait_for("a"), 60)
        except TimeoutError:
            await flow.wait_for("b")
            return await flow.wait_for("a")

    app = start(job)
    run = app.time_out(app.run())
    assert run.awaited_signals == ["b"]
    assert run.signal("a", "late").signal("b").wait().output == "late"


def test_a_signal_that_answers_a_wait_as_it_is_given_up_goes_to_the_next(start):
    @workflow
    async def job(flow: Flow) -> str:
        loser = asyncio.ensure_future(flow.wait_for("a"))
        await flow.wait_for("b")
        loser.cancel()
        return await flow.wait_for("a")

    run = start(job).run()
    run.pause().signal("b").signal("a", "kept").resume()
    assert wait_until(lambda: run.wait(0).status == "succeeded" and run.output) == "kept"


def test_a_child_workflow_gets_the_runs_signals(start):
    @workflow
    async def job(flow: Flow) -> list:
        return await flow.run(collect)

    assert start(job).run().signal("item", 1).signal("go").wait().output == [1]


def test_who_may_signal_what(start):
    app = start(collect, Agent("agent", tools=[ask_user]))
    ada, bo = app.acting_as("ada"), app.acting_as("bo")
    run, lone = ada.run(), ada.run(goal(use("ask_user", question="Well?")), entry="agent")
    assert http(bo).post(f"/v1/runs/{run.id}/signals/go").status_code == 404
    with pytest.raises(RequestError, match="name"):
        run.signal("a b")
    with pytest.raises(Conflict, match="no workflow"):
        lone.signal("go")
    with pytest.raises(NotFound):
        bo.get(run.id)
    app.acting_as("payments", scopes=["operator"]).get(run.id).signal("go")
    assert run.wait().awaited_signals == ["item"]
    assert [row.user for row in wait_until(lambda: app.admin.audit(action="run.signal", run_id=run.id))][
        -1
    ] == "payments"
