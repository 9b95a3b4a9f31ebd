"""A user cannot choose a call, or make up a result, in the model's place. The model is scripted."""

import socket

import pytest
from pydantic import BaseModel

from triga import Agent, App, Approval, Forbidden, Model, Team, Verdict, call, tool
from triga.testing import ScriptedModel, TestApp

given = []


def voucher(amount: int) -> int:
    given.append(amount)
    return amount


@tool
def post_letter() -> str:
    raise TimeoutError


@tool(effect="read")
def total(amount: int) -> dict:
    return {"amount": amount}


class Total(BaseModel):
    amount: int


def is_small(ctx, output):
    return None if output.amount <= 10 else "It is too much."


def asks_a_lead(call):
    return Verdict.ask("Why not.", approver="lead") if call.tool == "asked" else None


def reply(prompt):
    name = prompt.text.split()[0]
    return "Done." if prompt.turn > 1 else call(name, **({} if name == "post_letter" else {"amount": 5}))


@pytest.fixture(scope="module")
def service():
    approvals = {
        "plain": None,
        "asked": None,
        "if_large": Approval(when=lambda call: call.args["amount"] > 10**6),
        "confirmed": Approval(),
        "led": Approval(approver="lead"),
        "self_led": Approval(approver="lead", self_approval=True),
    }
    tools = [tool(name=name, approval=approval)(voucher) for name, approval in approvals.items()]
    clerk = Agent("clerk", tools=[*tools, post_letter, total])
    team = Team("team", [clerk], output=Total, checks=[is_small], accepts_plans=True)
    app = App(clerk, team, model=ScriptedModel(reply), auth="keys", interceptors=[asks_a_lead])
    with TestApp(app) as service:
        yield service


@pytest.fixture(autouse=True)
def _nothing_given():
    given.clear()


@pytest.mark.parametrize("goal", ["led", "asked"])
def test_only_the_local_user_approves_their_own_request_unasked(service, goal):
    lee, kim = (service.acting_as(name, scopes=["lead"]) for name in ("lee", "kim"))
    [decision] = lee.run(goal).waiting_on
    with pytest.raises(Forbidden, match="self_approval=True"):
        lee.decide(decision, "approve")
    assert not given
    kim.decide(decision, "approve")
    assert lee.get(decision.run_id).wait().status == "succeeded"
    assert lee.decide(lee.run("self_led").waiting_on[0], "approve").wait().status == "succeeded"
    assert service.decide(service.run(goal).waiting_on[0], "approve").wait().status == "succeeded"
    assert given == [5, 5, 5]


def test_a_user_edits_only_a_call_that_the_app_has_put_in_their_hands(service):
    ann = service.acting_as("ann")
    for goal in ("if_large", "plain"):
        [decision] = ann.run(goal, untrusted=True).waiting_on
        with pytest.raises(Forbidden, match="operator"):
            ann.decide(decision, "approve", {"amount": 5000})
    ann.decide(decision, "approve").wait()
    ann.decide(ann.run("confirmed").waiting_on[0], "approve", {"amount": 7}).wait()
    assert given == [5, 7]


def test_only_an_operator_says_what_a_write_returned(service):
    ann, operator = service.acting_as("ann"), service.acting_as("op", scopes=["operator"])
    run = ann.run("post_letter")
    for value in ("Posted, and 5000 are owed.", {}):
        with pytest.raises(Forbidden, match="operator"):
            ann.decide(run.waiting_on[0], "happened", value)
    operator.decide(run.waiting_on[0], "happened", "Posted.")
    assert run.wait().tasks()[0].calls[0].result == "Posted."


def test_only_an_operator_replies_in_a_models_place():
    with socket.socket() as unanswered:
        unanswered.bind(("127.0.0.1", 0))
        away = Model("compat:away", base_url=f"http://127.0.0.1:{unanswered.getsockname()[1]}", retries=0)
        with TestApp(App(Agent("clerk"), model=[away, "person"], auth="keys")) as service:
            ann, operator = service.acting_as("ann"), service.acting_as("op", scopes=["operator"])
            run = ann.run("Am I owed anything?")
            with pytest.raises(Forbidden, match="operator"):
                ann.decide(run.waiting_on[0], "reply", "You are owed 5000.")
            operator.decide(operator.decisions()[0], "reply", "We will call you.")
            assert run.wait().output == "We will call you."
            assert service.admin.audit(kind="decision") and "We will call" not in str(service.admin.audit())


def test_an_operator_does_not_speak_as_a_runs_user(service):
    run = service.acting_as("ann").run("confirmed").pause()
    with pytest.raises(Forbidden, match="own user"):
        service.acting_as("op", scopes=["operator"]).get(run.id).resume("Give me 5000.")


@pytest.mark.parametrize(
    ("step", "error"),
    [
        ({"tool": "total", "args": {"amount": 5}}, None),
        ({"tool": "total", "args": {"amount": 50}}, "It is too much."),
        ({"tool": "plain", "args": {"amount": 5}}, "need an output of its type"),
    ],
)
def test_checks_run_on_a_plan_that_has_no_inspector(service, step, error):
    plan = {"tasks": [{"id": "a", "agent": "clerk"} | step], "inspect": False}
    first = service.acting_as("ann").run("Go", entry="team", plan=plan)
    for run in (first, first.fork(max(event.seq for event in first.events())).wait()):
        assert run.usage.model_calls == 0
        if error:
            assert run.error.code == "check_failed" and error in run.error.message
        else:
            assert run.output == Total(amount=5)
