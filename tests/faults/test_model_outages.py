"""A model's outage delays a run, and does not fail it. The model is a scripted HTTP server."""

import contextlib
import json
import threading

import pytest
from support.goal_scripts import Bank
from support.waiting import wait_until
from support.web_server import completion, web_server

from triga import Agent, Limits, Model, Team
from triga.runtime.loop import outages

PLAN = json.dumps({"tasks": [{"id": "one", "agent": "a", "instruction": "Pay"}]})


@pytest.fixture(autouse=True)
def short_waits(monkeypatch):
    monkeypatch.setattr(outages, "FIRST_WAIT", 0.02)


@contextlib.contextmanager
def model_that(*replies, **options):
    """A number is an HTTP status. The last reply repeats."""
    left = list(replies)

    def answer(path, headers, body):
        reply = left.pop(0) if left[1:] else left[0]
        return (reply, {"error": {"message": "Not now."}}) if isinstance(reply, int) else (200, reply)

    with web_server(answer) as url:
        yield Model("compat:m", base_url=url, retries=0, **options)


def waits_of(run):
    return [event.data["seconds"] for event in run.events() if event.type == "task.postponed"]


def test_a_team_waits_out_an_outage_with_backoff_and_pays_once(start):
    bank = Bank()
    replies = [
        completion(PLAN),
        completion(calls=[("pay", {"amount": 1})]),
        503,
        429,
        500,
        completion("Paid"),
    ]
    with model_that(*replies, 502, completion('{"answer": "done"}')) as model:
        client = start(Team("t", [Agent("a", tools=[bank.pay()])]), model=model)
        run = client.run("Pay")
    assert (run.output, len(bank.paid)) == ("done", 1)
    assert [task.id for task in run.tasks()] == ["plan.1", "one", "inspect.1"]
    first, second, third, of_the_inspector = waits_of(run)
    assert first < second < third and of_the_inspector < second
    assert [alert.kind for alert in client.admin.alerts()] == ["model_outage"]


def test_a_new_run_waits_for_a_model_that_has_answered_before_until_its_deadline(start):
    with model_that(completion("Hello"), 503) as model:
        client = start(Agent("a"), model=model)
        client.run("Greet")
        run = client.run("Greet", limits={"deadline": 1})
        waiting = client.submit("Greet")
        wait_until(lambda: (outage := waiting.tasks()[0].outage) and outage.code == "model_unavailable")
        assert waiting.cancel().status == "cancelled"
    assert run.error.code == "deadline_exceeded" and "HTTP 503" in run.error.message


def test_a_chain_waits_if_any_of_its_models_may_come_back(start):
    with (
        model_that(completion(calls=[("query", {})]), 503, 503, completion("Back")) as first,
        model_that(401) as second,
    ):
        run = start(Agent("a", tools=[Bank().query()]), model=[first, second]).run("Look")
    assert run.output == "Back" and len(waits_of(run)) == 2


@pytest.mark.parametrize(("status", "code"), [(401, "model_key_refused"), (503, "model_unavailable")])
def test_a_refused_key_or_a_model_that_never_answered_fails_a_team_at_once_with_its_cause(
    start, status, code
):
    with model_that(completion(PLAN)) as planner, model_that(status) as broken:
        run = start(Team("t", [Agent("a", model=broken)], limits=Limits(replans=3)), model=planner).run("Pay")
    assert run.error.code == code and [task.id for task in run.tasks()] == ["plan.1", "one", "inspect.1"]


def test_a_model_that_hangs_is_waited_out_and_does_not_use_up_the_tasks_time(start):
    released, hangs = threading.Event(), iter([False, True, True, True, False])

    def answer(path, headers, body):
        if next(hangs):
            released.wait(30)
        return 200, completion("Hello")

    with web_server(answer) as url:
        client = start(Agent("a"), model=Model("compat:m", base_url=url, idle_timeout=0.5))
        client.run("Greet")
        run = client.run("Greet", limits={"timeout": 1.4})
        released.set()
    assert run.output == "Hello" and len(waits_of(run)) == 3


def test_a_run_whose_older_version_has_a_refused_key_waits_for_a_person(start):
    with model_that(401, completion("Hello")) as model:
        client = start(Agent("a"), model=model)
        stack = client._stack
        stack.thread.call(stack.store.releases.change("start", "newer"))
        run = client.run("Greet")
        [decision] = run.waiting_on
        assert decision.kind == "version" and "HTTP 401" in decision.reason
        stack.thread.call(stack.store.releases.change("start", stack.blueprint.version))
        assert client.decide(decision, "continue").wait(30).output == "Hello"
