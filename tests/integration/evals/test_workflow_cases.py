"""Golden cases of workflows and handoffs."""

import pytest
from support.apps import workflow_shop
from support.apps.workflow_shop import make_app

from triga.errors import RequestError
from triga.evals import add_case, replay, score
from triga.evals.cases.files import read_case
from triga.testing import TestApp

APP = make_app()


@pytest.fixture(scope="module")
def shop():
    with TestApp(APP) as client:
        yield client


@pytest.fixture(scope="module")
def runs(shop):
    order = shop.run(entry="order", input={"sku": "lamp", "customer": "ann@corp.example"})
    order.signal("paid", {"amount": 12})
    shop.decide(order.wait().waiting_on[0], "reply", "Oslo")
    shop.decide(order.wait().waiting_on[0], "approve", {"to": "Bergen"})

    family = shop.run(entry="family")
    shop.decide(family.waiting_on[0], "approve")

    patient = shop.run(entry="patient")
    patient.signal("more", 2)
    patient.signal("go", 1)
    shop.time_out(patient)

    doomed = shop.submit(entry="doomed")
    next(event for event in doomed.events() if event.type == "task.finished")
    workflow_shop.MAY_END.set()

    return {
        "order": order.wait(),
        "family": family.wait(),
        "patient": patient.wait(),
        "doomed": doomed.wait(),
        "race": shop.run(entry="race", input={"width": 40}),
        "handoff": shop.run("Bill me", entry="triage", session="chat"),
        "stayed": shop.run("And again", entry="triage", session="chat"),
    }


@pytest.fixture(scope="module")
def cases(runs, tmp_path_factory):
    folder = tmp_path_factory.mktemp("cases")
    for name, run in runs.items():
        add_case(APP, run, folder, name=name)
    return folder


def test_workflows_and_handoffs_replay_and_nothing_real_runs(runs, cases):
    assert {name: run.error.code for name, run in runs.items() if run.error} == {"doomed": "sold_out"}
    assert runs["patient"].output == [1, 2, "nothing", "nothing", "step_failed"]
    workflow_shop.RAN.clear()
    assert [result.difference for result in replay(APP, cases)] == [None] * len(runs)
    assert workflow_shop.RAN == []


def test_a_case_has_the_steps_the_undo_and_numbered_children_and_no_secret(cases):
    order, family, doomed = (read_case(cases / f"{name}.yaml") for name in ("order", "family", "doomed"))
    tools = ["flow:step", "reserve", "flow:sleep", "flow:wait_for", "ask_user", "ship"]
    assert [(step.ended, step.tool) for step in order.tasks["order"].steps] == list(enumerate(tools, 1))
    assert "ann@" not in (cases / "order.yaml").read_text()
    assert {"family.priced.2", "pack~family.office.1", "family.triage.1.billing"} <= family.tasks.keys()
    assert not family.untrusted
    assert [step.args["sku"] for step in doomed.tasks["doomed.undo"].steps] == ["slow", "lamp"]
    assert not any("forgets" in path.read_text() for path in cases.iterdir())


@pytest.mark.parametrize(
    ("change", "kind", "words"),
    [
        ("argument", "argument", 'reserve({"sku": "lamp"}), and now takes reserve({"sku": "desk"})'),
        ("step", "argument", 'took the step flow:step({"function": "today"'),
        ("no sleep", "call", 'flow:sleep({"seconds": 86400}), and now takes flow:wait_for('),
        ("endless", "call", 'order takes a new step, flow:sleep({"seconds": 60})'),
    ],
)
def test_a_change_to_the_steps_is_a_difference(cases, change, kind, words):
    [result] = replay(make_app(change), cases / "order.yaml")
    assert result.difference.kind == kind
    assert words in result.difference.text


def test_a_live_model_is_scored_in_a_workflow(cases):
    workflow_shop.RAN.clear()
    [card] = score(APP, cases / "family.yaml")
    assert (card.scores, workflow_shop.RAN) == ({"answer": 1, "path": 1}, [])


def test_a_steered_run_and_an_undo_are_refused(shop, runs, tmp_path):
    steered = shop.run("Ship it", entry="clerk")
    steered.send("To Oslo, please")
    shop.decide(steered.waiting_on[0], "approve")
    with pytest.raises(RequestError, match="was sent a message while it ran"):
        add_case(APP, steered.wait(), tmp_path)
    with pytest.raises(RequestError, match=f"is the undo of {runs['order'].id}"):
        add_case(APP, runs["order"].undo().wait(), tmp_path)
