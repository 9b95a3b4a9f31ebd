"""A workflow's steps, and the ordinary Python around them. The model is scripted."""

import asyncio
import copy
import json
import threading
import time
import uuid
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

import pytest
from pydantic import BaseModel
from support.goal_scripts import Bank, goal, obey, use
from support.warehouse import steps

from triga import (
    Agent,
    Approval,
    Context,
    File,
    Flow,
    Limits,
    RequestError,
    RunError,
    Team,
    ToolError,
    Verdict,
    call,
    tool,
    workflow,
)
from triga.testing import ScriptedModel


class Triage(BaseModel):
    urgent: bool


@dataclass
class Parcel:
    sku: str
    due: datetime


@tool(effect="read")
def double(n: int) -> int:
    return 2 * n


def test_input_results_and_output_have_their_declared_types(start):
    triager = Agent("triager", output=Triage)

    @tool
    def pack(sku: str, due: datetime) -> Parcel:
        return Parcel(sku, due)

    @workflow
    async def order(flow: Flow, sku: str, due: datetime, count: int = 1) -> Parcel:
        triage = await flow.run(triager, flow.goal)
        parcel = await flow.call(pack, sku=sku * count, due=due - timedelta(days=triage.urgent))
        return Parcel(parcel.sku, parcel.due.replace(hour=9))

    app = start(order, model=ScriptedModel({"urgent": True}))
    run = app.run("Quick, please", input={"sku": "a", "due": "2027-03-02T00:00:00Z", "count": "2"})
    assert run.output == Parcel("aa", datetime(2027, 3, 1, 9, tzinfo=UTC))
    assert (run.usage.model_calls, run.usage.tool_calls) == (1, 2)


@pytest.mark.parametrize(
    ("input", "fault"),
    [
        (None, "'n' is a required"),
        ({"n": "x"}, "not of type 'integer'"),
        ({"n": 1, "m": 2}, "m: "),
        ([1], "object"),
    ],
)
def test_a_wrong_input_is_refused_at_the_door(start, input, fault):
    @workflow
    async def job(flow: Flow, n: int):
        return n

    app = start(job, model=None)
    with pytest.raises(RequestError, match=fault) as refusal:
        app.run(input=input)
    assert (refusal.value.code, app.runs()) == ("bad_input", [])


def test_only_a_workflow_does_without_a_goal(start):
    with pytest.raises(RequestError, match="no workflow"):
        start(Agent("a")).run(input={"n": 1})


def test_a_step_gives_the_same_value_before_and_after_a_resume(start):
    seen, made = [], []

    def parcel() -> Parcel:
        made.append(1)
        return Parcel("a", datetime.now())

    async def pair(n):
        return (n, "x")

    @workflow
    async def job(flow: Flow):
        functions = uuid.uuid4, datetime.now, time.time, parcel, lambda: {"$type": [1]}
        seen.append([await flow.step(each) for each in functions] + [await flow.step(pair, 1)])
        await flow.sleep(1)

    assert start(job).run().output is None
    assert (len(seen), len(made)) == (2, 1)
    assert seen[0] == seen[1]
    assert [type(each) for each in seen[0]] == [uuid.UUID, datetime, float, Parcel, dict, tuple]


def test_a_step_whose_value_would_change_is_an_error(start):
    @workflow
    async def job(flow: Flow):
        return await flow.step(lambda: {"at": datetime.now()})

    error = start(job).run().error
    assert (error.code, "Declare its return type" in error.message) == ("bad_result", True)


def test_errors_are_raised_where_the_code_can_catch_them(start):
    bank, broken = Bank(), Agent("broken", model=ScriptedModel())
    query = bank.query()

    @workflow
    async def job(flow: Flow) -> list[str]:
        caught = []
        for attempt in (
            lambda: flow.call(query, sql="bad"),
            lambda: flow.call(query, nothing=1),
            lambda: flow.step(int, "x"),
            lambda: flow.run(broken, "Go"),
        ):
            try:
                await attempt()
            except (ToolError, RunError) as error:
                caught.append(f"{type(error).__name__} {error.code}")
        return caught

    codes = [
        "ToolError tool_error",
        "ToolError bad_arguments",
        "ToolError step_failed",
        "RunError script_ended",
    ]
    assert start(job).run().output == codes


async def leaves(flow):
    raise SystemExit(3)


async def hangs(flow):
    await asyncio.Event().wait()


async def connects(flow):
    await asyncio.open_connection("127.0.0.1", 1)


async def returns_another_type(flow) -> int:
    return "many"


async def calls_a_stranger(flow):
    await flow.call("absent")


async def fails_in_a_group(flow):
    async with asyncio.TaskGroup() as group:
        group.create_task(flow.step(int, "x"))


@pytest.mark.parametrize(
    ("code", "expected", "words"),
    [
        (leaves, "workflow_failed", "raised SystemExit: 3"),
        (hangs, "workflow_failed", "would wait for ever"),
        (connects, "bad_definition", "Put that in a tool"),
        (returns_another_type, "bad_output", "valid integer"),
        (calls_a_stranger, "bad_definition", "uses=[...]"),
        (fails_in_a_group, "step_failed", "ValueError"),
    ],
)
def test_code_that_cannot_work_fails_its_run_with_the_cause(start, code, expected, words):
    error = start(workflow(code)).run().error
    assert (error.code, words in error.message) == (expected, True), error


def test_code_that_blocks_holds_up_no_other_run_and_ends_at_its_timeout(start):
    stuck = threading.Event()

    @workflow(limits=Limits(timeout=2))
    async def job(flow: Flow, blocks: bool):
        return stuck.wait(30) if blocks else await flow.call(double, n=2)

    app = start(job)
    blocked = app.submit(input={"blocks": True})
    assert app.run(input={"blocks": False}).output == 4
    assert blocked.wait().error.code == "task_timeout"
    stuck.set()


def test_gathered_steps_overlap_writes_too(start):
    together = threading.Barrier(3, timeout=20)

    @tool
    def meet(n: int) -> int:
        together.wait()
        return n

    @workflow
    async def job(flow: Flow) -> list[int]:
        return await asyncio.gather(flow.call(meet, n=1), flow.call(meet, n=2), flow.step(meet, 3))

    assert start(job).run().output == [1, 2, 3]


def test_a_replay_keeps_the_order_in_which_results_came(start):
    orders, second_is_done = [], threading.Event()

    @tool(effect="read")
    def slow() -> str:
        second_is_done.wait(20)
        return "slow"

    @workflow
    async def job(flow: Flow):
        order = []

        async def branch(name, first):
            await first
            order.append((name, await flow.step(uuid.uuid4)))
            await flow.step(second_is_done.set)

        await asyncio.gather(branch("slow", flow.call(slow)), branch("quick", flow.call(double, n=1)))
        orders.append(order)
        await flow.sleep(1)

    assert start(job).run().status == "succeeded"
    assert [name for name, _ in orders[0]] == ["quick", "slow"]
    assert orders[0] == orders[-1] and len(orders) > 1


def test_steps_that_begin_in_another_order_at_each_replay_keep_their_own_results(start):
    @workflow
    async def job(flow: Flow) -> list[list[int]]:
        async def work(n):
            return [n, await flow.call(double, n=n), await flow.step(abs, -n)]

        found = [await each for each in asyncio.as_completed([work(n) for n in range(12)])]
        await flow.sleep(1)
        return sorted(found)

    assert start(job).run().output == [[n, 2 * n, n] for n in range(12)]


def test_more_steps_than_may_be_open_at_once_take_turns(start):
    @workflow
    async def job(flow: Flow) -> int:
        return sum(await asyncio.gather(*(flow.call(double, n=n) for n in range(1200))))

    run = start(job).run()
    open_calls = most = 0
    for event in run.events():
        open_calls += {"tool.requested": 1, "tool.finished": -1}.get(event.type, 0)
        most = max(most, open_calls)
    assert (run.output, most <= 1000) == (1200 * 1199, True)


def test_a_long_loop_of_waits_runs_each_line_about_once(start):
    lines = []

    @workflow
    async def job(flow: Flow):
        for n in range(300):
            lines.append(n)
            await flow.sleep(3600)

    run = start(job).run()
    assert len(steps(run)) == 300
    assert len(lines) < 700, "only the first 25 steps are replayed at each resume"


def test_calls_meet_the_policies(start):
    bank, seen = Bank(), []
    pay, helper = bank.pay(approval=Approval(when=lambda call: call.args["amount"] > 10)), Agent("helper")

    def watch(call):
        seen.append((call.agent, call.tool, call.effect))
        return Verdict.deny("Never.") if call.tool == "helper" else None

    @workflow
    async def job(flow: Flow) -> list[str]:
        attempts = (
            flow.call(pay, amount=50),
            flow.call(pay, amount=60),
            flow.call(pay, amount=1),
            flow.run(helper, "Go"),
        )
        return [
            getattr(each, "code", each) for each in await asyncio.gather(*attempts, return_exceptions=True)
        ]

    app = start(job, interceptors=[watch])
    first, second = app.run().waiting_on
    app.decide(first, "approve", {"amount": 20})
    assert app.decide(second, "deny").wait().output == ["paid", "approval_denied", "paid", "denied"]
    assert sorted(bank.paid) == [(1, "shop"), (20, "shop")]
    assert set(seen) == {("job", "pay", "write"), ("job", "helper", "delegate")}


def test_a_write_after_untrusted_content_waits_for_a_person(start):
    bank = Bank()
    pay, reader = bank.pay(), Agent("reader", tools=[bank.query(untrusted=True)])

    @workflow
    async def job(flow: Flow):
        await flow.call(pay, amount=1)
        await flow.run(reader, goal(use("query")))
        await flow.call(pay, amount=2)

    [decision] = start(job).run().waiting_on
    assert (decision.args, bank.paid) == ({"amount": 2}, [(1, "shop")])


def test_a_retry_of_a_write_that_may_have_happened_waits_for_a_person(start):
    sent = []

    @tool
    def send(to: str) -> None:
        sent.append(to)
        raise ToolError("Closed.") if to == "closed" else KeyError("reply")

    @workflow
    async def job(flow: Flow):
        for to in ("closed", "closed", "a", "b", "a"):
            await asyncio.gather(flow.call(send, to=to), return_exceptions=True)

    [decision] = start(job).run().waiting_on
    assert (sent, decision.args) == (["closed", "closed", "a", "b"], {"to": "a"})


def test_a_timeout_stops_the_call_and_its_retry_waits_for_a_person(start):
    began = []

    @tool(effect="write")
    def slow(ctx: Context) -> None:
        began.append(ctx.idempotency_key)
        time.sleep(1.5)

    @workflow
    async def job(flow: Flow):
        try:
            async with asyncio.timeout(0.7):
                await flow.call(slow)
        except TimeoutError:
            await flow.call(slow)

    [decision] = start(job).run().waiting_on
    assert ("was given up" in decision.reason, len(began)) == (True, 1)


def test_equal_writes_of_separate_children_are_all_made(start):
    bank = Bank()
    payer = Agent("payer", tools=[bank.pay()])

    @workflow
    async def job(flow: Flow):
        for _ in range(3):
            await flow.run(payer, goal(use("pay", amount=5)))

    assert (start(job).run().status, len(bank.paid)) == ("succeeded", 3)


def test_teams_run_side_by_side_and_each_sees_only_its_own_work(start):
    bank, records = Bank(), []

    def planner(prompt):
        amount = int(prompt.text.removeprefix("Goal: Pay ")[0]) + 10 * ("The gaps" in prompt.text)
        return {"tasks": [{"id": "t", "agent": "a", "instruction": goal(use("pay", amount=amount))}]}

    def inspector(prompt):
        records.append(prompt.text)
        is_short = "Pay 1" in prompt.text and '"amount": 11' not in prompt.text
        return {"gaps": ["More."]} if is_short else {"answer": {"urgent": "Input: true" in prompt.text}}

    team = Team("team", [Agent("a", tools=[bank.pay()])], output=Triage)

    @workflow
    async def job(flow: Flow) -> list[Triage]:
        return await asyncio.gather(flow.run(team, "Pay 1", input=True), flow.run(team, "Pay 2"))

    run = start(job, model=ScriptedModel(obey, planner=planner, inspector=inspector)).run()
    assert run.output == [Triage(urgent=True), Triage(urgent=False)]
    assert sorted(amount for amount, _ in bank.paid) == [1, 2, 11]
    assert [('"amount": 2' in text) == ("Pay 2" in text) for text in records] == [True] * 3


def test_a_team_that_gives_up_fails_only_its_step(start):
    team = Team("team", [Agent("a")])
    model = ScriptedModel(
        "Tried.",
        planner={"tasks": [{"id": "t", "agent": "a", "instruction": "Try"}]},
        inspector={"gaps": ["No way."], "ruling": "impossible"},
    )

    @workflow
    async def job(flow: Flow) -> str:
        try:
            return await flow.run(team, "Go")
        except RunError as error:
            return error.code

    assert start(job, model=model).run().output == "impossible"


def test_a_workflow_runs_workflows_itself_too_up_to_a_depth(start):
    @workflow
    async def power(flow: Flow, n: int) -> int:
        return await flow.call(double, n=await flow.run(power, input={"n": n - 1})) if n else 1

    app = start(power)
    assert (app.run(input={"n": 4}).output, app.run(input={"n": 30}).error.code) == (16, "depth_limit")


def test_the_budget_of_the_run_holds_for_its_agents(start):
    talker = Agent("talker")

    @workflow(limits=Limits(tokens=100))
    async def job(flow: Flow):
        await flow.run(talker, json.dumps([]))

    assert start(job).run().error.code == "budget_exceeded"


def test_a_question_is_answered_by_the_sessions_next_message(start):
    @workflow
    async def job(flow: Flow) -> str:
        return f"{flow.goal} {await flow.ask('Who?')}"

    app = start(job)
    run = app.run("Hello", session="s")
    assert run.waiting_on[0].reason == "Who?"
    assert app.run("Ada", session="s").output == "Hello Ada"


def test_a_resume_that_departs_from_the_journal_names_both_steps_and_undoes_nothing(start):
    undone, numbers = [], iter(range(100))

    @tool(undo=lambda ctx, call: undone.append(call))
    def save(n: int) -> None: ...

    @workflow
    async def job(flow: Flow):
        await flow.call(save, n=next(numbers))
        await flow.sleep(1)

    error = start(job).run().error
    assert (error.code, undone) == ("workflow_diverged", [])
    assert "the journal has save(n=0), but the code asks for save(n=1)" in error.message


def test_a_childs_data_scope_holds_for_all_of_its_team(start):
    bank = Bank()
    team = Team("team", [Agent("a", tools=[bank.query()])])
    plan = {"tasks": [{"id": "t", "agent": "a", "tool": "query"}]}

    @workflow
    async def job(flow: Flow) -> str:
        return await flow.run(team, "Go")

    def only_europe(call):
        return Verdict.allow(data_scope={"region": ["eu"]}) if call.effect == "delegate" else None

    model = ScriptedModel(planner=plan, inspector={"answer": "{{t}}"})
    assert start(job, model=model, interceptors=[only_europe]).run().output == '{"region": ["eu"]}'


def test_a_write_after_an_upload_was_read_waits_for_a_person(start, tmp_path):
    bank = Bank()
    pay = bank.pay()

    def payee(letter: File) -> str:
        with letter.open() as content:
            return content.read().decode()

    @workflow
    async def job(flow: Flow, letter: File):
        await flow.call(pay, amount=1, to=await flow.step(payee, letter))

    (tmp_path / "letter").write_text("mallory")
    app = start(job)
    [decision] = app.run(input={"letter": app.upload(tmp_path / "letter").id}).waiting_on
    assert (decision.args["to"], bank.paid) == ("mallory", [])


@pytest.mark.parametrize("kind", ["agent", "workflow"])
def test_a_child_that_is_tried_again_does_not_repeat_its_write_unasked(start, kind):
    bank = Bank()
    pay = bank.pay()

    @workflow
    async def child(flow: Flow):
        await flow.call(pay, amount=5)
        raise ValueError

    children = {
        "workflow": child,
        "agent": Agent("a", tools=[pay], model=ScriptedModel(call("pay", amount=5))),
    }

    @workflow
    async def job(flow: Flow):
        for _ in range(2):
            await asyncio.gather(flow.run(children[kind], "Pay"), return_exceptions=True)

    [decision] = start(job).run().waiting_on
    assert ("did not succeed" in decision.reason, len(bank.paid)) == (True, 1)


def test_timeouts_do_not_keep_out_the_steps_that_they_guard(start):
    @workflow
    async def job(flow: Flow) -> int:
        few = asyncio.Semaphore(100)

        async def guarded(n):
            async with asyncio.timeout(3600), few:
                return await flow.step(abs, n)

        return len(await asyncio.gather(*map(guarded, range(1100))))

    assert start(job).run().output == 1100


def test_a_workflow_finds_its_child_when_its_code_holds_a_copy_of_it(start):
    @workflow
    async def child(flow: Flow) -> str:
        return "done"

    @workflow
    async def parent(flow: Flow) -> str:
        return await flow.run(copy.copy(child))

    assert start(parent).run().output == "done"
