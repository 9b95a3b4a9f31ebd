"""What an interceptor puts in place of an argument reaches the tool, whatever befalls the call."""

import contextlib
from dataclasses import replace
from types import SimpleNamespace

import pytest
from support.goal_scripts import codes, goal, obey, results, use

from triga import Agent, App, Approval, Team, Verdict, tool
from triga.evals import add_case, replay
from triga.runtime.loop.dispatch import Dispatcher
from triga.testing import ScriptedModel, TestApp

OLD, NEW = "first-open-sesame", "second-open-sesame"
shop = SimpleNamespace()


def add_credential(call):
    return Verdict.rewrite(api_key=shop.key, currency="EUR") if call.effect != "delegate" else None


def cap(call):
    return Verdict.rewrite(amount=shop.cap) if call.args.get("amount", 0) > shop.cap else None


def refund(amount: int, note: str = "", currency: str = "", api_key: str = "") -> str:
    shop.got.append((amount, api_key))
    return f"Refunded {amount} {currency} under {api_key}"


def look_up(amount: int, api_key: str) -> None:
    shop.got.append(("checked", amount, api_key))


@tool(reconcile=look_up)
def wire(amount: int, currency: str = "", api_key: str = "") -> str:
    shop.got.append((amount, api_key))
    if shop.key == OLD:
        shop.key, shop.cap = NEW, 200
        raise TimeoutError
    return "Wired"


def ping() -> str:
    return "pong"


def plan(prompt):
    amount = shop.amounts.pop(0)
    return {"tasks": [{"id": "pay", "agent": "clerk", "instruction": goal(use("refund", amount=amount))}]}


def inspect(prompt):
    shop.shown.append(prompt.text)
    return {"answer": None, "gaps": ["Again."]} if shop.amounts else {"answer": "Done", "gaps": []}


def make_app(interceptors=(add_credential, cap)):
    desk = Agent("desk", tools=[tool(approval=Approval())(refund), wire, ping])
    team = Team("team", [Agent("clerk", tools=[refund])])
    model = ScriptedModel(obey, planner=plan, inspector=inspect)
    return App(desk, team, interceptors=list(interceptors), model=model)


@pytest.fixture(scope="module")
def served():
    with TestApp(make_app()) as client:
        yield client


@pytest.fixture
def client(served):
    vars(shop).update(key=OLD, cap=100, got=[], shown=[])
    return served


def ask_for_refund(client):
    return client.run(goal(use("refund", amount=500)), entry="desk")


def test_an_approver_sees_the_models_arguments_and_the_names_of_those_that_are_replaced(client):
    run = ask_for_refund(client)
    [decision] = run.waiting_on
    assert decision.args == {"amount": 500}
    assert decision.reason.endswith("A policy replaces these arguments: amount, api_key, currency.")
    shop.key = NEW
    assert results(client.decide(decision, "approve")) == ["Refunded 100 EUR under [credential]"]
    [made] = run.tasks()[0].calls
    assert (made.args, made.replaced) == ({"amount": 500}, ["amount", "api_key", "currency"])
    assert shop.got == [(100, NEW)]


@pytest.mark.parametrize("new_cap", [50, 200, 1000])
def test_an_approval_does_not_outlast_a_change_to_what_would_be_sent(client, new_cap):
    run = ask_for_refund(client)
    shop.cap = new_cap
    [again] = client.decide(run.waiting_on[0], "approve").wait().waiting_on
    assert shop.got == []
    client.decide(again, "approve").wait()
    assert shop.got == [(min(500, new_cap), OLD)]


@pytest.mark.parametrize(
    ("edit", "asked_again", "paid"),
    [({"note": "late"}, 0, 100), ({"amount": "40"}, 0, 40), ({"amount": 300}, 1, 100)],
)
def test_an_edit_is_asked_about_again_only_if_a_policy_overrides_it(client, edit, asked_again, paid):
    run = ask_for_refund(client)
    shop.key = NEW
    waiting = client.decide(run.waiting_on[0], "approve", edit).wait().waiting_on
    assert len(waiting) == asked_again
    for decision in waiting:
        client.decide(decision, "approve")
    assert "sesame" not in run.wait().output and shop.got == [(paid, NEW)]


def test_a_hook_and_a_retry_get_the_amount_that_was_cleared_and_the_new_credential(client):
    [unknown] = client.run(goal(use("wire", amount=500)), entry="desk").waiting_on
    assert results(client.decide(unknown, "retry")) == ["Wired"]
    assert shop.got == [(100, OLD), ("checked", 100, NEW), (100, NEW)]


@pytest.mark.parametrize("amounts", [[500, 500], [500, 600], [500, 100], [100, 500]])
def test_a_write_is_known_by_what_was_sent_under_any_credential(client, amounts):
    class Rotating(list):
        def append(self, entry):
            super().append(entry)
            shop.key = NEW

    shop.amounts, shop.got = list(amounts), Rotating()
    assert client.run("Refund", entry="team").output == "Done"
    assert shop.got == [(100, OLD)] and "A policy gave the tool other values for: a" in shop.shown[0]


def test_a_denial_holds_for_what_would_have_been_sent(client):
    run = client.run(goal(use("refund", amount=500), use("refund", amount=600)), entry="desk")
    assert codes(client.decide(run.waiting_on[0], "deny").wait()) == ["approval_denied"] * 2


def test_a_rewrite_that_the_tool_does_not_take_is_refused_by_name(client):
    [told] = results(client.run(goal(use("ping")), entry="desk"))
    assert "(api_key, currency)" in told and "sesame" not in told


def test_a_golden_case_names_what_is_replaced_and_misses_a_policy_that_is_gone(client, tmp_path):
    run = client.decide(ask_for_refund(client).waiting_on[0], "approve").wait()
    assert "sesame" not in add_case(make_app(), run, tmp_path).read_text()
    shop.key = NEW
    assert [result.passed for result in replay(make_app(), tmp_path)] == [True]
    [result] = replay(make_app([add_credential]), tmp_path)
    assert "replaced amount, api_key, currency, and now replace api_key, currency" in result.difference.text


@contextlib.contextmanager
def recording_as_before():
    """Triga 0.2.0 recorded a call, and showed it to its approver, as it had been rewritten."""
    action_for = Dispatcher.action_for

    async def in_the_clear(dispatcher, *arguments):
        order = await action_for(dispatcher, *arguments)
        changes = (await dispatcher._get_seal()).open(order.rewrite.sealed)
        return replace(order, args=order.args | changes, rewrite=None)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Dispatcher, "action_for", in_the_clear)
        yield


def test_an_approval_that_was_recorded_as_rewritten_stands(client):
    with recording_as_before():
        [decision] = ask_for_refund(client).waiting_on
    assert decision.args["api_key"] == OLD
    shop.key = NEW
    assert client.decide(decision, "approve").wait().status == "succeeded" and shop.got == [(100, NEW)]


def test_a_call_and_a_golden_case_that_were_recorded_as_rewritten_still_run(client, tmp_path):
    with recording_as_before():
        run = client.decide(ask_for_refund(client).waiting_on[0], "approve").wait()
    assert shop.got == [(100, OLD)]
    add_case(make_app(), run, tmp_path, keep=[OLD])
    shop.cap = 200
    [result] = replay(make_app(), tmp_path)
    assert result.difference.kind == "argument" and '"amount": 200' in result.difference.text
