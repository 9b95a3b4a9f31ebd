"""Calls that wait for a person. Every model here is scripted."""

from concurrent.futures import ThreadPoolExecutor
from typing import Annotated

import pytest
from pydantic import AfterValidator
from support.goal_scripts import Bank, codes, goal, results, use
from support.waiting import wait_until

from triga import Agent, Approval, Conflict, Forbidden, NotFound, RequestError, Verdict, tool

LARGE = Approval(when=lambda call: call.args["amount"] > 100)
FOUR_EYES = Approval(approver="lead", self_approval=False)


def pay(amount):
    return use("pay", amount=amount)


@pytest.fixture
def bank():
    return Bank()


def test_only_a_large_call_waits_however_it_is_spelt_and_one_approval_is_one_call(start, bank):
    client = start(Agent("a", tools=[bank.pay(approval=LARGE)]))
    run = client.run(goal(pay(100), use("pay", AMOUNT="500") + pay(500)))
    [first] = run.waiting_on
    assert (first.kind, first.tool, first.answers) == ("approval", "pay", ["approve", "deny"])
    assert (float(first.args["amount"]), bank.paid) == (500, [(100, "shop")])

    def approve(_):
        try:
            return client.decide(first, "approve").id
        except Conflict as error:
            return error.code

    with ThreadPoolExecutor(8) as threads:
        assert sorted(threads.map(approve, range(8))) == ["decision_closed"] * 7 + [run.id]
    [second] = run.wait().waiting_on
    assert (second.id != first.id, len(bank.paid)) == (True, 2)

    assert "Once is enough" in results(client.decide(second, "deny", "Once is enough"))[-1]
    assert (codes(run), len(bank.paid)) == ([None, None, "approval_denied"], 2)


def test_edited_arguments_are_validated_and_the_model_is_told_of_them(start, bank):
    client = start(Agent("a", tools=[bank.pay(approval=LARGE)]))
    [decision] = client.run(goal(use("pay", amount=500, to="ann"))).waiting_on
    for edit in ({"amount": "much"}, {"amout": 5}, 200):
        with pytest.raises(RequestError, match=r"amou|arguments"):
            client.decide(decision, "approve", edit)
    [told] = results(client.decide(decision, "approve", {"amount": "200"}))

    assert bank.paid == [(200, "ann")]
    assert "changed the arguments" in told and "200" in told


def test_an_edit_that_has_become_wrong_by_the_time_of_the_call_is_asked_for_again(start):
    booked, checked = [], []

    def is_free(seat):
        """Seat 3 is taken just after it is first checked."""
        checked.append(seat)
        if seat == 3 and checked.count(3) > 1:
            raise ValueError("That seat is taken")
        return seat

    @tool(approval=Approval())
    def book(seat: Annotated[int, AfterValidator(is_free)]) -> None:
        booked.append(seat)

    client = start(Agent("a", tools=[book]))
    [decision] = client.run(goal(use("book", seat=4))).waiting_on
    [again] = client.decide(decision, "approve", {"seat": 3}).wait().waiting_on
    assert booked == [] and "That seat is taken" in again.reason
    client.decide(again, "approve", {"seat": 2}).wait()
    assert booked == [2]


def test_an_edit_meets_the_policies_again(start, bank):
    def policy(call):
        if call.args["to"] == "thief":
            return Verdict.deny("Never.")
        return Verdict.ask("It is huge.", approver="boss") if call.args["amount"] > 1000 else None

    client = start(Agent("a", tools=[bank.pay(approval=LARGE)]), interceptors=[policy])
    ann, boss = client.acting_as("ann"), client.acting_as("bo", scopes=["boss"])
    [decision] = ann.run(goal(pay(500))).waiting_on
    assert codes(ann.decide(decision, "approve", {"to": "thief"}).wait()) == ["denied"]

    [decision] = (run := ann.run(goal(pay(500)))).waiting_on
    [for_boss] = ann.decide(decision, "approve", {"amount": 5000}).wait().waiting_on
    assert (for_boss.approver, for_boss.args, bank.paid) == ("boss", {"amount": 5000}, [])
    boss.decide(for_boss, "approve", {"amount": 4000})
    [for_ann] = run.wait().waiting_on  # what she approved is no longer what would run
    assert (for_ann.approver, for_ann.args, bank.paid) == (None, {"amount": 4000}, [])
    ann.decide(for_ann, "approve").wait()
    assert bank.paid == [(4000, "shop")]


def test_a_permission_is_checked_again_after_the_approval(start, bank):
    staff = {"local"}
    client = start(
        Agent("a", tools=[bank.pay(approval=Approval())]),
        interceptors=[lambda call: None if call.user in staff else Verdict.deny("Gone.")],
    )
    [decision] = client.run(goal(pay(1))).waiting_on
    staff.clear()
    assert (codes(client.decide(decision, "approve").wait()), bank.paid) == (["denied"], [])


def test_only_another_user_of_the_tenant_with_the_scope_approves_and_sees_only_the_call(start, bank):
    client = start(Agent("a", tools=[bank.pay(approval=FOUR_EYES)]))
    ann, lead = client.acting_as("ann", scopes=["lead"]), client.acting_as("lee", scopes=["lead"])
    [decision] = (run := ann.run(goal(pay(5)))).waiting_on

    with pytest.raises(Forbidden, match="other than"):
        ann.decide(decision, "approve")
    for stranger in (
        client.acting_as("bo"),
        client.acting_as("op", scopes=["operator"]),
        client.acting_as("lee", tenant="other", scopes=["lead"]),
    ):
        assert stranger.decisions() == []
        with pytest.raises(NotFound):
            stranger.decide(decision, "approve")
    assert lead.decisions() == ann.decisions() == [decision]
    assert lead.decide(decision, "approve").to_dict()["title"] == ""
    with pytest.raises(NotFound):
        lead.get(run.id)

    assert results(run) == ["paid"]
    assert [(row.kind, row.user, row.outcome) for row in reversed(client.admin.audit(run_id=run.id))] == [
        ("decision", "triga", "asked"),
        ("denial", "ann", "forbidden"),
        ("decision", "lee", "approve"),
        ("call", "ann", "succeeded"),
    ]


def test_the_retry_of_an_approved_write_is_for_its_approver_to_decide(start):
    @tool(approval=FOUR_EYES)
    def pay(amount: int, to: str) -> None:
        raise TimeoutError

    client = start(Agent("a", tools=[pay]))
    ann, lead = client.acting_as("ann"), client.acting_as("lee", scopes=["lead"])
    lead.decide((run := ann.run(goal(use("pay", amount=1, to="bo@example.com")))).waiting_on[0], "approve")
    [unknown] = run.wait().waiting_on
    operator = client.acting_as("op", scopes=["operator"])
    assert [each.decisions()[0].args["to"] for each in (lead, operator)] == ["bo@example.com", "[email]"]
    for other in (ann, operator):
        with pytest.raises(Forbidden):
            other.decide(unknown, "retry")
    lead.decide(unknown, "happened", "paid")
    assert results(run) == ["paid"]


def test_expiry_is_denial_and_the_run_goes_on(start, bank):
    run = start(Agent("a", tools=[bank.pay(approval=Approval(expiry=0.05))])).submit(goal(pay(1)))
    wait_until(lambda: run.wait().status == "succeeded")
    assert ("in time" in results(run)[0], bank.paid) == (True, [])


def test_approvals_in_a_sub_agent_and_among_parallel_reads_resume_exactly_their_calls(start, bank):
    secret = Approval(when=lambda call: "secret" in call.args["sql"])
    client = start(Agent("a", tools=[Agent("helper", tools=[bank.query(approval=secret)])]))
    reads = use("query", sql="secret 1") + use("query", sql="open") + use("query", sql="secret 2")
    first, second = (run := client.run(goal(use("helper", task=goal(reads))))).waiting_on
    assert (first.task, first.agent) == ("a.helper.1", "helper")

    assert client.decide(second, "approve").status == "waiting"
    client.decide(first, "deny")
    assert codes(run.wait()) == [None, "approval_denied", None, None]
    assert bank.queries == ["open", "secret 2"]


def test_a_cancel_withdraws_an_approval_and_a_pause_holds_an_approved_call(start, bank):
    client = start(Agent("a", tools=[bank.pay(approval=Approval())]))
    [decision] = (run := client.run(goal(pay(1)))).waiting_on
    assert (run.cancel().status, client.decisions(), codes(run)) == ("cancelled", [], ["cancelled"])
    with pytest.raises(Conflict, match="withdrawn"):
        client.decide(decision, "approve")

    [decision] = (run := client.run(goal(pay(2)))).waiting_on
    run.pause()
    assert (client.decide(decision, "approve").status, bank.paid) == ("waiting", [])
    assert (results(run.resume()), bank.paid) == (["paid"], [(2, "shop")])
