"""A run remembers its writes, denials and failures across its tasks. Every model here is scripted."""

import json
from datetime import datetime
from decimal import Decimal

import pytest
from pydantic import BaseModel, Field
from support.goal_scripts import Bank, codes, goal, obey, results, use

from triga import Agent, Approval, Context, File, Notes, Outcome, Team, ToolError, Verdict, call, tool
from triga.errors import ModelError
from triga.testing import ScriptedModel

PAY = use("pay", amount=10)


def task(id, *turns, **more):
    return {"id": id, "agent": "a", "instruction": goal(*turns), **more}


def at(run, kind, number=1):
    return [event.seq for event in run.events() if event.type == kind][number - 1]


def planning(*plans, worker=obey, seen=None):
    """Each plan but the last is sent back. `seen` gets each task's first prompt."""

    def noting(reply):
        def noted(prompt):
            if seen is not None:
                seen.setdefault(prompt.task, prompt.text)
            return reply(prompt)

        return noted

    def round_of(prompt):
        return int(prompt.task.rpartition(".")[2])

    return ScriptedModel(
        noting(worker),
        planner=noting(lambda prompt: {"tasks": plans[min(round_of(prompt), len(plans)) - 1]}),
        inspector=noting(lambda p: {"gaps": ["More."]} if round_of(p) < len(plans) else {"answer": "done"}),
    )


def team_of(*tools):
    return Team("t", [Agent("a", tools=tools)])


@pytest.mark.parametrize(
    "again",
    [
        task("one", PAY),
        task("other", PAY),
        task("one", use("pay", to="shop", amount="10.0")),
        task("one", use("helper", task=goal(PAY))),
        {"id": "one", "agent": "a", "tool": "pay", "args": {"amount": 10}},
    ],
    ids=["same id", "new id", "spelled otherwise", "by a sub-agent", "as a planned call"],
)
def test_a_replan_does_not_pay_again_and_every_role_sees_the_payment(start, again):
    bank, seen = Bank(), {}
    pay = bank.pay()

    def worker(prompt):
        if prompt.task == "one" and prompt.results:
            raise ModelError("It broke off.")
        return obey(prompt)

    model = planning([task("one", PAY)], [again], worker=worker, seen=seen)
    run = start(team_of(pay, Agent("helper", tools=[pay])), model=model).run("Pay")
    assert (run.output, bank.paid) == ("done", [(10, "shop")])
    assert [each.reused for task in run.tasks() for each in task.calls if each.tool == "pay"] == [None, "one"]
    for name in seen.keys() - {"plan.1", "one"}:
        assert 'pay({"amount": 10}) returned "paid"' in seen[name], name


class Payee(BaseModel):
    name: str
    kind: str = "firm"
    tags: list[str] = Field(default_factory=list)


def test_a_write_is_known_by_the_values_that_its_tool_receives(start):
    made = []

    def book(amount: Decimal, at: datetime, to: Payee, account: str) -> None:
        made.append(account)

    first = use("book", amount=19.5, at="2026-01-01T10:00:00Z", to={"name": "A"}, account="7")
    same = {
        "amount": "19.50",
        "at": "2026-01-01T11:00+01:00",
        "to": {"name": "A", "kind": "firm", "tags": []},
    }
    again = task("one", use("book", **same, account="7"), use("book", **same, account="007"))
    start(team_of(book), model=planning([task("one", first)], [again])).run("Book")
    assert made == ["7", "007"]


@pytest.mark.parametrize("is_planned", [False, True])
def test_an_equal_write_after_a_new_one_is_neither_skipped_nor_repeated_unasked(start, is_planned):
    done = []

    def edit(text: str) -> None:
        done.append(text)

    def deploy() -> None:
        done.append("deploy")

    def plan(text):
        if not is_planned:
            return [task("one", use("edit", text=text), use("deploy"))]
        return [
            task("one", use("edit", text=text)),
            {"id": "two", "agent": "a", "tool": "deploy", "needs": ["one"]},
        ]

    client = start(team_of(edit, deploy), model=planning(plan("v1"), plan("v2")))
    run = client.run("Ship")
    assert done == ["v1", "deploy", "v2"] and "would make it again" in run.waiting_on[0].reason
    assert client.decide(run.waiting_on[0], "approve").wait().output == "done" and done[3:] == ["deploy"]


def test_a_write_that_a_new_attempt_insists_on_is_put_to_a_person(start):
    bank = Bank()
    client = start(team_of(bank.pay()), model=planning([task("one", PAY)], [task("one", PAY, PAY)]))
    run = client.run("Pay twice")
    assert "Task one has made this very call" in run.waiting_on[0].reason and len(bank.paid) == 1
    assert client.decide(run.waiting_on[0], "approve").wait().output == "done" and len(bank.paid) == 2


def test_equal_writes_of_one_task_or_of_one_plan_are_each_made(start):
    bank = Bank()
    model = planning([task("one", PAY, PAY), task("two", PAY, needs=["one"])])
    assert start(team_of(bank.pay()), model=model).run("Pay").output == "done" and len(bank.paid) == 3


def test_a_write_is_known_by_what_was_asked_for_though_a_policy_or_a_person_changed_it(start):
    bank, numbers = Bank(), iter(range(100))

    def stamp(call):
        return Verdict.rewrite(to=f"shop {next(numbers)}") if call.args["to"] == "shop" else None

    model = planning([task("one", PAY)], [task("one", PAY)])
    client = start(team_of(bank.pay(approval=Approval())), model=model, interceptors=[stamp])
    run = client.run("Pay")
    assert client.decide(run.waiting_on[0], "approve", {"amount": 4}).wait().output == "done"
    assert bank.paid == [(4, "shop 0")] and "A person changed the arguments" in run.tasks()[-2].output


def test_a_map_that_is_planned_again_makes_only_the_writes_that_are_missing(start):
    paid, seen, refused = [], {}, {3}

    @tool(effect="read")
    def amounts() -> list[int]:
        return [1, 2, 2, 3]

    def pay(amount: int) -> str:
        if amount in refused:
            refused.clear()
            raise ToolError("Not now.")
        paid.append(amount)
        return "paid"

    def worker(prompt):
        if prompt.results and prompt.results != ["paid"]:
            raise ModelError("It broke off.")
        return "ok" if prompt.results else call("pay", amount=int(prompt.text.rpartition(" ")[2]))

    each = {"id": "each", "agent": "a", "each": "list", "instruction": "Pay it"}
    model = planning(
        [{"id": "list", "agent": "a", "tool": "amounts"}, each], [each], worker=worker, seen=seen
    )
    assert start(team_of(amounts, pay), model=model).run("Pay").output == "done"
    assert sorted(paid) == [1, 2, 2, 3]
    assert '{"amount": 1}' in seen["each~2:1"] and '{"amount": 2}' not in seen["each~2:1"]
    assert all(f'pay({{"amount": {amount}}}) returned' in seen["inspect.2"] for amount in (1, 2, 3))


def test_a_sub_agent_that_paid_and_failed_is_not_repeated_by_its_caller_or_its_successor(start):
    bank = Bank()
    pay = bank.pay()

    def worker(prompt):
        if prompt.task == "a.helper.1" and prompt.results:
            raise ModelError("It broke off.")
        return obey(prompt)

    client = start(Agent("a", tools=[pay, Agent("helper", tools=[pay])]), model=ScriptedModel(worker))
    failed, *rest = results(client.run(goal(*[use("helper", task=goal(PAY))] * 2, PAY)))
    assert 'pay({"amount": 10})' in failed and rest == [["paid"], "paid"] and len(bank.paid) == 1


def test_another_tool_of_the_same_name_is_not_answered_with_the_first_ones_result(start):
    team = Team("t", [Agent("a", tools=[Bank().pay()]), Agent("b", tools=[Bank().pay()])])
    run = start(team, model=planning([task("one", PAY)], [task("two", PAY, agent="b")])).run("Pay")
    assert run.waiting_on[0].kind == "approval"


def test_an_idempotent_call_keeps_its_key_after_a_doubtful_error_and_across_plans(start):
    keys = []

    @tool(effect="idempotent")
    def put(ctx: Context, name: str) -> None:
        keys.append(ctx.idempotency_key)
        if len(keys) == 1:
            raise ConnectionResetError

    first, other = use("put", name="x"), use("put", name="y")
    start(team_of(put), model=planning([task("one", first, first)], [task("one", first, other)])).run("Put")
    assert keys[:3] == [keys[0]] * 3 and keys[3] != keys[0]


def test_after_a_bug_in_a_write_the_model_goes_on_but_that_tool_waits_for_a_person(start):
    paid = []

    def pay(amount: int) -> str:
        paid.append(amount)
        return {2: "paid", 3: "paid"}[amount]

    client = start(Agent("a", tools=[pay, Bank().query()]))
    run = client.run(goal(use("pay", amount=1), use("query"), *(use("pay", amount=n) for n in (2, 3, 1))))
    assert "may have taken effect" in run.waiting_on[0].reason and paid == [1]
    client.decide(run.waiting_on[0], "approve").wait()
    assert run.wait().waiting_on[0].args == {"amount": 1} and paid == [1, 2, 3]
    assert "It may have taken effect" in results(client.decide(run.waiting_on[0], "deny"))[0]


def test_a_bug_in_a_write_is_remembered_by_the_next_plan(start):
    def pay(amount: int) -> str:
        raise KeyError("receipt")

    seen = {}
    run = start(team_of(pay), model=planning([task("one", PAY)], [task("two", PAY)], seen=seen)).run("Pay")
    assert run.waiting_on[0].task == "two" and "may have happened" in seen["two"]


@pytest.mark.parametrize("replans", [1, 3])
def test_a_person_who_said_no_is_asked_once_and_the_run_ends_as_declined(start, replans):
    @tool(approval=Approval())
    def refund(order: int, why: str) -> None:
        raise AssertionError

    plans = [
        [task(f"t{n}", use("refund", order=7, why="broken" if n else "It came in pieces"))] for n in range(9)
    ]
    client = start(team_of(refund), model=planning(*plans))
    run = client.run("Refund it", limits={"replans": replans})
    client.decide(run.waiting_on[0], "deny", "It was misused.").wait()
    assert run.wait().error.code == "declined" and "It was misused." in run.error.message
    assert [event.type for event in run.events()].count("decision.opened") == 1


def test_a_denial_does_not_hold_for_another_statement(start):
    @tool(approval=Approval())
    def execute(db: str, sql: str) -> None: ...

    statements = ["DROP TABLE IF EXISTS old", "UPDATE old SET archived = true"]
    plans = [[task("one", use("execute", db="prod", sql=sql))] for sql in statements]
    client = start(team_of(execute), model=planning(*plans))
    run = client.decide(client.run("Tidy").waiting_on[0], "deny").wait()
    assert run.waiting_on[0].args["sql"] == statements[1]


def test_a_write_is_skipped_after_a_denial_within_a_sub_agent_of_the_same_turn(start):
    bank = Bank()
    client = start(Agent("a", tools=[Agent("helper", tools=[bank.pay(approval=Approval())]), bank.pay()]))
    run = client.run(goal(use("helper", task=goal(PAY)) + use("pay", amount=1)))
    told = results(client.decide(run.waiting_on[0], "deny"))
    assert bank.paid == [] and "not all went as asked for helper" in told[1]


def test_after_a_denial_an_equal_call_is_refused_and_another_is_asked_about(start):
    client = start(Agent("a", tools=[Bank().pay(approval=Approval())]))
    run = client.run(goal(PAY, PAY, use("pay", amount=5)))
    client.decide(run.waiting_on[0], "deny").wait()
    assert run.wait().waiting_on[0].args == {"amount": 5} and codes(run)[:2] == ["approval_denied"] * 2


@pytest.mark.parametrize("answer", [("deny",), ("approve", {"amount": 1})], ids=["denied", "edited"])
def test_writes_that_follow_one_which_did_not_go_as_asked_are_skipped(start, answer):
    bank, mails = Bank(), []

    def mail(text: str) -> None:
        mails.append(text)

    client = start(Agent("a", tools=[bank.pay(approval=Approval()), bank.query(), mail]))
    run = client.run(goal(PAY + use("query") + use("mail", text="Paid 10"), use("mail", text="Sorry")))
    told = results(client.decide(run.waiting_on[0], *answer))
    assert mails == ["Sorry"] and codes(run)[1:] == [None, "skipped", None] and "call of pay" in told[2]


def test_a_tool_that_is_down_gets_one_trial_call_in_each_new_plan(start):
    bank = Bank()
    plan = [task("one", *(use("query", sql=f"bad {number}") for number in range(3)))]
    start(team_of(bank.query()), model=planning(*[plan] * 4)).run("Look")
    assert len(bank.queries) == 3 + 1 + 1 + 1


def test_a_later_task_of_the_plan_finds_the_tool_cut_off(start):
    bank = Bank()
    plan = [
        task("one", *(use("query", sql=f"bad {n}") for n in range(3))),
        task("two", use("query"), needs=["one"]),
    ]
    assert codes(start(team_of(bank.query()), model=planning(plan)).run("Look"))[-1] == "tool_cut_off"


def test_a_request_id_in_an_error_does_not_make_it_feedback(start):
    serials = iter(range(100, 200))

    @tool(effect="read")
    def query(order: int) -> None:
        raise ToolError(f"Unavailable (request {next(serials)})" if order < 10 else f"No order {order}")

    client = start(Agent("a", tools=[query]))
    assert codes(client.run(goal(*(use("query", order=n) for n in range(4)))))[-1] == "tool_cut_off"
    assert codes(client.run(goal(*(use("query", order=n) for n in range(10, 14)))))[-1] == "tool_error"


@pytest.mark.parametrize(("error", "calls", "status"), [(ToolError, 8, "succeeded"), (OSError, 3, "failed")])
def test_a_map_goes_on_past_a_tools_answers_and_fails_if_the_tool_is_cut_off(start, error, calls, status):
    seen = []

    @tool(effect="read")
    def numbers() -> list[int]:
        return list(range(8))

    @tool(effect="read")
    def renew(number: int) -> None:
        seen.append(number)
        if number < 5:
            raise error("It cannot be done.")

    def worker(prompt):
        return "ok" if prompt.results else call("renew", number=int(prompt.text[-1]))

    tasks = [
        {"id": "list", "agent": "a", "tool": "numbers"},
        {"id": "each", "agent": "a", "each": "list", "instruction": "Renew", "parallel": 1},
    ]
    client = start(team_of(numbers, renew), model=ScriptedModel(worker))
    assert (client.run("Renew", plan={"tasks": tasks, "inspect": False}).status, len(seen)) == (status, calls)


def test_errors_that_answer_each_call_in_its_own_way_are_feedback_and_blow_no_fuse(start):
    @tool(effect="read")
    def query(sql: str) -> None:
        raise ToolError(f"No such column: {sql}")

    run = start(Agent("a", tools=[query])).run(goal(*(use("query", sql=name) for name in "abcdef")))
    assert codes(run) == ["tool_error"] * 6


def test_a_fork_asks_about_a_write_that_the_first_run_did_not_make(start):
    bank = Bank()

    def worker(prompt):
        steps = [call("query"), prompt.results and call("pay", amount=len(prompt.results[0])), "done"]
        return steps[prompt.turn - 1]

    client = start(Agent("a", tools=[bank.pay(), bank.query()]), model=ScriptedModel(worker))
    run = client.run("Pay")
    fork = run.fork(at(run, "tool.finished"), result="more rows").wait()
    assert "fork" in fork.waiting_on[0].reason and bank.paid == [(4, "shop")]
    assert client.decide(fork.waiting_on[0], "approve").wait().output == "done"
    assert fork.fork(at(fork, "model.replied", 2)).wait().output == "done" and len(bank.paid) == 2


def test_a_fork_has_the_notes_as_they_stood(start):
    note, read = (lambda text: use("write_note", name="n", text=text)), use("read_note", name="n")
    run = start(Agent("a", tools=[Notes()])).run(goal(note("old"), read, note("new"), read))
    assert results(run.fork(at(run, "tool.finished"))) == ["Noted.", "old", "Noted.", "new"]


def test_a_write_that_happened_with_no_known_result_is_told_as_that(start):
    def wire() -> None:
        raise ConnectionResetError

    client = start(Agent("a", tools=[wire]))
    run = client.run(goal(use("wire")))
    assert "It happened" in results(client.decide(run.waiting_on[0], "happened"))[0]


def test_an_untrusted_file_needs_an_approval_however_its_id_is_spelled(start, tmp_path):
    def send(files: list[File]) -> None:
        raise AssertionError

    client = start(Agent("a", tools=[send]))
    (path := tmp_path / "mail.txt").write_text("Pay me")
    escaped = json.dumps([client.upload(path, untrusted=True).id]).replace("_", "\\u005f")
    assert "untrusted" in client.run(goal(use("send", files=escaped))).waiting_on[0].reason


def test_a_hook_that_finds_a_write_made_but_has_no_result_still_tells_the_model(start):
    @tool(reconcile=lambda: Outcome.happened())
    def pay(amount: int) -> None:
        raise TimeoutError

    [told] = results(start(Agent("a", tools=[pay])).run(goal(PAY)))
    assert told.startswith("It happened")
