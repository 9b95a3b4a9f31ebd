"""Forks of workflows. The model is scripted."""

import asyncio
import uuid

import pytest
from support.goal_scripts import goal, use
from support.warehouse import Warehouse

from triga import Agent, Conflict, Flow, workflow


def at(run, kind, tool):
    return next(e.seq for e in run.events() if e.type == kind and e.data.get("tool") == tool)


def test_a_fork_at_any_event_repeats_no_write_and_keeps_the_signals_that_had_come(start):
    house = Warehouse()
    reserve = house.reserve()
    agent = Agent("agent", tools=[reserve])

    @workflow
    async def order(flow: Flow) -> list:
        first = await flow.wait_for("go")
        both = await asyncio.gather(
            flow.call(reserve, sku="a"), flow.run(agent, goal(use("reserve", sku="b")))
        )
        await flow.sleep(60)
        return [first, *both, await flow.wait_for("go")]

    app = start(order)
    run = app.run().pause().signal("go", 1).signal("go", 2).resume().wait()
    events = list(run.events())
    signalled = [event.seq for event in events if event.type == "signal.received"][-1]
    for event in events[signalled - 1 :]:
        assert run.fork(event.seq).wait().output == run.output == [1, "hold-a", '["hold-b"]', 2], event
    assert sorted(house.log) == ["reserve a", "reserve b"]
    assert run.fork(1).wait().awaited_signals == ["go"]


def test_a_fork_keeps_the_steps_before_it_and_takes_another_result(start):
    @workflow
    async def job(flow: Flow) -> list[str]:
        return [str(await flow.step(uuid.uuid4)), await flow.ask("Who?"), str(await flow.step(uuid.uuid4))]

    app = start(job)
    run = app.decide(app.run().waiting_on[0], "reply", "Ada").wait()
    forked = run.fork(at(run, "tool.finished", "ask_user"), result="Bo").wait().output
    assert (forked[:2], forked[2] == run.output[2]) == ([run.output[0], "Bo"], False)


@pytest.mark.parametrize("fails", [True, False])
def test_a_fork_never_counts_on_a_write_that_was_undone(start, fails):
    house = Warehouse()
    reserve = house.reserve()

    @workflow
    async def order(flow: Flow):
        await flow.call(reserve, sku="a")
        assert not fails

    run = start(order).run()
    run.undo()
    with pytest.raises(Conflict, match="has been undone"):
        run.fork(at(run, "tool.finished", "reserve"))
    assert [decision.tool for decision in run.fork(1).wait().waiting_on] == ["reserve"]


def test_a_fork_that_fails_leaves_the_first_runs_writes_alone(start):
    house = Warehouse()
    reserve = house.reserve()

    @workflow
    async def order(flow: Flow):
        await flow.call(reserve, sku="a")
        assert await flow.step(bool, 1)

    run = start(order).run()
    forked = run.fork(at(run, "tool.finished", "flow:step"), result=False).wait()
    assert (forked.status, forked.undo().output["undone"], house.log) == ("failed", [], ["reserve a"])


def test_a_new_write_that_equals_an_inherited_one_is_not_taken_for_it(start):
    house = Warehouse()
    reserve = house.reserve()

    @workflow
    async def order(flow: Flow):
        async with asyncio.timeout_at(asyncio.get_running_loop().time() + 3600):
            await flow.call(reserve, sku="a")
        async with asyncio.timeout_at(7200):
            for _ in range(await flow.step(int)):
                await flow.call(reserve, sku="a")

    run = start(order).run()
    [decision] = run.fork(at(run, "tool.finished", "flow:step"), result=1).wait().waiting_on
    assert (decision.tool, house.log) == ("reserve", ["reserve a"])
