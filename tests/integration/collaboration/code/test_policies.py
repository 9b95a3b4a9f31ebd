"""A program's calls are ordinary calls, under every policy. The model is scripted."""

import threading

from support.goal_scripts import Bank, goal, results, use

from triga import Agent, Approval, Flow, Limits, Verdict, ask_user, tool, workflow


def program(code):
    return use("run_code", code=code)


def test_a_program_waits_for_an_approval_and_repeats_no_call(start):
    bank = Bank()
    client = start(Agent("a", tools=[bank.query(), bank.pay(approval=Approval())], code=True))
    run = client.run(goal(program("for n in range(30): await query(str(n))\nawait pay(5)")))
    [decision] = run.waiting_on
    assert (decision.tool, decision.args, bank.paid) == ("pay", {"amount": 5}, [])

    assert results(client.decide(decision, "approve")) == ["paid"]
    assert (bank.queries, bank.paid) == ([str(n) for n in range(30)], [(5, "shop")])
    assert run.wait().usage.tool_calls == 32
    requested = [event.data["tool"] for event in run.events() if event.type == "tool.requested"]
    assert requested == ["run_code", *["query"] * 30, "pay"]


def test_the_model_is_told_of_an_edit_and_its_next_write_is_skipped(start):
    bank = Bank()
    client = start(Agent("a", tools=[bank.pay(approval=Approval())], code=True))
    run = client.run(goal(program("await pay(500)") + use("pay", amount=1)))
    told, skipped = results(client.decide(run.waiting_on[0], "approve", {"amount": 5}))
    assert told["notes"] == ['A person changed the arguments of pay({"amount": 500}) to {"amount": 5}.']
    assert "was not run" in skipped and bank.paid == [(5, "shop")]


def test_a_denied_call_is_not_asked_about_again(start):
    bank = Bank()
    client = start(Agent("a", tools=[bank.pay(approval=Approval())], code=True))
    run = client.run(goal(program("await pay(5)"), program("await pay(amount=5)"), use("pay", amount=5)))
    first, *later = results(client.decide(run.waiting_on[0], "deny"))
    assert "pay was not run" in first and all("nobody is asked about it again" in each for each in later)
    assert bank.paid == []


def test_a_corrected_program_does_not_repeat_the_writes_of_the_one_that_failed(start):
    bank = Bank()
    client = start(Agent("a", tools=[bank.pay()], code=True))
    turns = program("await pay(1)\n1 / 0"), program("await pay(1)\nawait pay(2)")
    first, second = results(client.submit(goal(*turns)))
    assert "ZeroDivisionError" in first and 'which stand: pay({"amount": 1})' in first
    assert "was not repeated" in second["notes"][0]
    assert bank.paid == [(1, "shop"), (2, "shop")]


def test_an_agent_may_repeat_the_writes_of_its_programs_that_succeeded_and_they_its_own(start):
    bank = Bank()
    turns = use("pay", amount=1), program("await pay(1)"), program("await pay(1)"), use("pay", amount=1)
    start(Agent("a", tools=[bank.pay()], code=True), limits=Limits(repeats=5)).run(goal(*turns))
    assert len(bank.paid) == 4


def test_a_reworded_write_needs_approval_after_one_that_may_have_happened(start):
    @tool
    def mail(text: str) -> str:
        raise KeyError("receipt")

    client = start(Agent("a", tools=[mail], code=True))
    for first in (use("mail", text="Hi"), program("await mail('Hi')")):
        [decision] = client.run(goal(first, program("await mail('Hi!')"))).waiting_on
        assert "may have taken effect" in decision.reason


def test_a_call_that_is_not_awaited_is_not_made_and_a_write_that_fails_is_not_hidden(start):
    bank = Bank()
    client = start(Agent("a", tools=[bank.query(), bank.pay()], code=True))
    code = "pay(1)\nawait query()\ntry:\n  await pay('much')\nexcept Exception:\n  pass\n'All paid'"
    failed, unawaited = results(client.submit(goal(program(code))))[0]["notes"]
    assert failed.startswith('pay({"amount": "much"}) did not succeed') and "never awaited" in unawaited
    assert bank.paid == []


def test_a_program_that_fails_withdraws_its_approvals(start):
    bank = Bank()
    client = start(Agent("a", tools=[bank.query(), bank.pay(approval=Approval())], code=True))
    run = client.submit(goal(program("import asyncio\nawait asyncio.gather(query('bad'), pay(1))")))
    assert any(event.data.get("answer") == "withdrawn" for event in run.events())
    assert "The database is down" in results(run)[0] and bank.paid == []


def test_a_program_may_make_an_equal_write_twice(start):
    bank = Bank()
    start(Agent("a", tools=[bank.pay()], code=True)).run(goal(program("await pay(1)\nawait pay(1)")))
    assert len(bank.paid) == 2


def test_a_program_that_fails_lets_its_running_writes_end(start):
    bank, has_failed = Bank(), threading.Event()

    @tool
    def ship() -> str:
        has_failed.wait(30)
        return "shipped"

    client = start(Agent("a", tools=[ship, bank.query()], code=True))
    run = client.submit(goal(program("import asyncio\nawait asyncio.gather(ship(), query('bad'))")))
    next(event for event in run.events() if event.type == "tool.finished")
    has_failed.set()
    assert results(run)[0].endswith("which stand: ship({})")


def test_untrusted_content_guards_writes_in_a_program_and_after_it(start):
    bank = Bank()
    client = start(Agent("a", tools=[bank.query(untrusted=True), bank.pay()], code=True))
    read, write = program("await query()"), program("await pay(1)")
    for turns in (
        [program("await query()\nawait pay(1)")],
        [read, use("pay", amount=1)],
        [use("query"), write],
    ):
        [decision] = client.run(goal(*turns)).waiting_on
        assert decision.tool == "pay" and "a result of query" in decision.reason
    assert bank.paid == []


def test_interceptors_see_each_call_and_their_data_scope_reaches_it(start):
    bank, seen = Bank(), []

    def policy(call):
        seen.append((call.tool, call.effect))
        if call.tool == "run_code":
            return Verdict.allow(data_scope={"region": ["north"]})
        return Verdict.deny("Not today.") if call.tool == "pay" else None

    client = start(Agent("a", tools=[bank.query(), bank.pay()], code=True), interceptors=[policy])
    [told] = results(client.submit(goal(program("print(await query())\nawait pay(1)"))))
    assert "Not today." in told and "{'region': ['north']}" in told
    assert set(seen) == {("run_code", "delegate"), ("query", "read"), ("pay", "write")}


def test_a_program_asks_the_user(start):
    client = start(Agent("a", tools=[ask_user], code=True))
    run = client.run(goal(program("(await ask_user('Who?')).upper()")))
    assert results(client.decide(run.waiting_on[0], "reply", "ada")) == ["ADA"]


def test_a_workflow_undoes_the_writes_of_its_agents_program(start):
    bank, undone = Bank(), []
    pay = bank.pay(undo=lambda ctx, call: undone.append(call.args["amount"]))
    agent = Agent("a", tools=[pay], code=True)

    @workflow
    async def job(flow: Flow) -> None:
        await flow.run(agent, goal(program("await pay(1)\nawait pay(2)"), program("1 / 0")))
        assert not undone
        raise ValueError

    assert start(job).run().error.message == "job raised ValueError"
    assert undone == [2, 1]


def test_a_fork_goes_on_from_the_middle_of_a_program(start):
    bank = Bank()
    client = start(Agent("a", tools=[bank.query(), bank.pay()], code=True))
    run = client.run(goal(program("await pay(1)\nfound = await query()\nawait pay(2)\nfound")))
    at = next(e.seq for e in run.events() if e.type == "tool.finished" and e.data["tool"] == "query")
    assert results(run.fork(at, result="other")) == ["other"]
    assert (len(bank.queries), bank.paid) == (1, [(1, "shop"), (2, "shop")])


def test_the_audit_log_has_each_call_and_no_secret_from_the_programs_text(start):
    @tool(effect="read")
    def login(password: str) -> None: ...

    client = start(Agent("a", tools=[login], code=True))
    run = client.run(goal(program("await login('hunter2hunter2')")))
    rows = client.admin.audit(run_id=run.id)
    assert {"login", "run_code"} <= {row.action for row in rows}
    assert "hunter2" not in str([row for row in rows if row.kind == "call"])
