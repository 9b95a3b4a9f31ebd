"""Ways in which a fork could make a write again that came before its event. The model is scripted."""

import asyncio
import itertools

import pytest
from support.goal_scripts import Bank, goal, obey, use
from support.waiting import wait_until

from triga import Agent, Conflict, Team, Verdict, tool
from triga.runtime.journal.fork_prefix import ForkPrefix
from triga.runtime.schema.events import typed
from triga.runtime.schema.runs import Fork
from triga.testing import ScriptedModel


def last(run):
    return list(run.events())[-1].seq


@pytest.mark.parametrize("later", ["1 bill is unpaid.", None])
def test_a_replan_is_kept_though_its_writes_have_changed_what_the_check_finds(start, later):
    bank, rounds = Bank(), itertools.count(1)

    def plan(prompt):
        number = next(rounds)
        return {"tasks": [{"id": f"n{number}", "agent": "a", "instruction": goal(use("pay", amount=number))}]}

    def inspect(prompt):
        return {"answer": f"{len(bank.paid)} paid"}

    def check(ctx, answer):
        gap = "2 bills are unpaid." if len(bank.paid) == 1 else later
        return gap if answer == "1 paid" else None

    team = Team("t", [Agent("a", tools=[bank.pay()])], checks=[check])
    run = start(team, model=ScriptedModel(obey, planner=plan, inspector=inspect)).run("Pay")
    fork = run.fork(last(run)).wait()
    assert [amount for amount, _ in bank.paid] == [1, 2]
    assert (fork.output, fork.usage.model_calls) == ("2 paid", 0)


def test_a_sub_agent_goes_on_though_its_task_is_now_worded_otherwise(start):
    bank, stamps = Bank(), itertools.count()

    def stamp(call):
        task = call.args.get("task")
        return task and Verdict.rewrite(task=f"{task} {next(stamps)}")

    client = start(Agent("a", tools=[Agent("helper", tools=[bank.pay()])]), interceptors=[stamp])
    run = client.run(goal(use("helper", task=goal(use("pay", amount=1)))))
    paid = next(event.seq for event in run.events() if event.type == "tool.finished")
    assert run.fork(paid).wait().status == "succeeded"
    assert len(bank.paid) == 1


def test_a_fork_that_was_cancelled_before_it_began_still_passes_on_what_it_inherited(start):
    client = start(Agent("a", tools=[Bank().pay()], rate="1/h"))
    run = client.run(goal(use("pay", amount=1)))
    queued = run.fork(last(run))
    queued.cancel()
    first = ForkPrefix(Fork(run_id=run.id, at=last(run)), list(map(typed, run.events())), None)
    second = ForkPrefix(Fork(run_id=queued.id, at=last(queued)), list(map(typed, queued.events())), first)
    [task] = queued.tasks()
    assert task.attempts == 0
    assert second.finished_task(task).output == run.output


def test_an_idempotent_call_that_was_cut_off_stops_the_fork_since_its_key_would_differ(start):
    @tool(effect="idempotent")
    async def charge() -> str:
        await asyncio.Future()

    client = start(Agent("a", tools=[charge]))
    run = client.submit(goal(use("charge")))
    started = next(event.seq for event in run.events() if event.type == "tool.started")
    run.cancel()
    wait_until(lambda: client.admin.audit(action="charge"))
    with pytest.raises(Conflict, match="not known whether the call of charge"):
        run.fork(started)
