"""The Inspector's verdict on a short plan. Every model is scripted."""

import pytest
from support.apps.order_team import find_price, shop

from triga import Agent, App, Limits, Team, call, tool
from triga.collaboration.step_verdicts import unsourced_numbers
from triga.testing import ScriptedModel, TestApp

PRICE = call("find_price", product="lamps")


def verdicts(*answers):
    """Gives each round its answer, which is from the results unless it is a question."""

    def inspector(prompt):
        answer = answers[min(int(prompt.task.removeprefix("inspect.")), len(answers)) - 1]
        return {"answer": answer, "all_from_results": "?" not in answer}

    return inspector


def outcome(team, model):
    with TestApp(App(team), model=model) as client:
        run = client.submit("Price 37 lamps").wait()
        plans = [task for task in run.tasks() if task.role == "plan"]
        return run.error.code if run.error else run.output, [task.instruction for task in plans[1:]]


def test_an_answer_that_the_inspector_does_not_stand_by_starts_a_replan():
    model = ScriptedModel(
        PRICE, "Done.", planner={"tools": ["find_price"]}, inspector=verdicts("Which?", "12.5")
    )
    output, gaps = outcome(shop(short_plans=True), model)
    assert output == "12.5" and len(gaps) == 1 and "Which?" in gaps[0]


def test_a_replan_that_finds_nothing_new_is_the_last():
    model = ScriptedModel(PRICE, "Done.", planner={"tools": ["find_price"]}, inspector=verdicts("Which?"))
    output, gaps = outcome(shop(short_plans=True), model)
    assert (output, len(gaps)) == ("impossible", 1)


def test_a_replan_that_polled_is_not_the_last():
    @tool(effect="read", polls=True)
    def status() -> str:
        return "pending"

    inspector = verdicts("When?", "When?", "Ready.")
    model = ScriptedModel(call("status"), "Done.", planner={"tools": ["status"]}, inspector=inspector)
    assert outcome(Team("t", [Agent("clerk", tools=[status])], short_plans=True), model)[0] == "Ready."


@pytest.mark.parametrize("odd", [{"answer": "No idea"}, {"answer": "No idea", "all_from_results": "false"}])
def test_a_verdict_that_does_not_say_true_or_false_is_sent_back(odd):
    inspector = [odd, {"answer": "12.5", "all_from_results": True}]
    model = ScriptedModel(PRICE, planner={"tools": ["find_price"]}, inspector=inspector)
    assert outcome(shop(short_plans=True), model) == ("12.5", [])


def test_replans_go_on_while_they_find_something():
    def clerk(prompt):
        return call("find_price", product=f"lamps {prompt.task}")

    model = ScriptedModel(clerk, "Done.", planner={"tools": ["find_price"]}, inspector=verdicts("Which?"))
    output, gaps = outcome(shop(short_plans=True), model)
    assert (output, len(gaps)) == ("replans_exhausted", 3)


@pytest.mark.parametrize(("replans", "expected"), [(3, "It is 462.50."), (0, "It is 470.")])
def test_a_number_that_no_result_gives_costs_one_replan_if_one_is_left(replans, expected):
    inspector = verdicts("It is 470.", "It is 462.50.")
    model = ScriptedModel(PRICE, "Done.", planner={"tools": ["find_price"]}, inspector=inspector)
    output, gaps = outcome(shop(short_plans=True, limits=Limits(replans=replans)), model)
    assert output == expected and ["470" in gap for gap in gaps] == [True] * bool(replans)


def test_a_number_starts_no_replan_after_a_write():
    @tool
    def buy(product: str) -> None:
        pass

    team = Team("t", [Agent("clerk", tools=[find_price, buy])], short_plans=True)
    model = ScriptedModel(
        call("buy", product="lamps"), "Done.", planner={"tools": ["buy"]}, inspector=verdicts("470")
    )
    assert outcome(team, model) == ("470", [])


@pytest.mark.parametrize(
    ("answer", "unsourced"),
    [
        ("It is $8,053.05, or 8053.050.", 0),
        ("About 8053, or 8053.1.", 0),
        ("There are 3, due on 15 March 2027.", 0),
        ("Rows 101 and 202.", 0),
        ("It is 8,053.50.", 1),
        ("It is 8100 or 8100, for 30 days.", 2),
    ],
)
def test_a_number_may_be_respelled_rounded_or_counted(answer, unsourced):
    assert len(unsourced_numbers(answer, "total: 8053.05, due: 2027-03-15, rows: 101,202")) == unsourced
