"""Models that loop. Every model here is scripted."""

import itertools

import pytest
from support.goal_scripts import Bank, codes, goal, results, use

from triga import Agent, Limits, ToolError, tool

ROOMY = Limits(turns=100, tool_calls=100)
SAME = use("query", sql="SELECT *")


@pytest.mark.parametrize(
    "turns",
    [[SAME] * 40, [SAME * 40, SAME, SAME], [SAME * 2] * 20, [SAME, use("query", SQL="SELECT *")] * 20],
    ids=["one in each turn", "all at once", "in pairs", "spelt in two ways"],
)
def test_one_query_sent_40_times_reaches_the_database_3_times(start, turns):
    bank = Bank()
    client = start(Agent("a", tools=[bank.query()], limits=ROOMY))
    run = client.run(goal(*turns))

    assert len(bank.queries) == 3
    assert run.error.code == "fuse_ignored" and "repeated_call" in run.error.message
    assert {(alert.kind, alert.run_id) for alert in client.admin.alerts()} == {("fuse", run.id)}


@pytest.mark.parametrize("at_once", [1, 6])
def test_a_failing_tool_that_is_retried_20_times_is_reached_3_times(start, at_once):
    bank, tries = Bank(), (use("query", sql=f"bad {number}") for number in itertools.count())
    turns = [next(tries), *([next(tries)[0] for _ in range(at_once)] for _ in range(19 // at_once))]
    run = start(Agent("a", tools=[bank.query()], limits=ROOMY)).run(goal(*turns))

    assert len(bank.queries) == 3
    assert run.error.code == "fuse_ignored" and "tool_cut_off" in run.error.message


def test_a_cycle_of_two_calls_is_stopped(start):
    bank = Bank()
    run = start(Agent("a", tools=[bank.query(), bank.pay()], limits=ROOMY)).run(
        goal(*[SAME, use("pay", amount=1)] * 10)
    )
    assert (len(bank.queries), len(bank.paid), run.error.code) == (3, 3, "fuse_ignored")


def test_a_model_that_heeds_the_fuse_goes_on_with_its_other_tools(start):
    bank = Bank()
    client = start(Agent("a", tools=[bank.query(), bank.pay()]))
    run = client.run(goal(*(use("query", sql=f"bad {n}") for n in range(3)), SAME, use("pay", amount=1)))

    assert codes(run) == ["tool_error"] * 3 + ["tool_cut_off", None]
    assert results(client.run(goal(SAME))) == ["rows"], "the fuse is one task's alone"


def test_a_success_resets_the_count_and_wrong_arguments_are_no_failures(start):
    bank = Bank()
    failing = [use("query", sql=f"bad {number}") for number in range(4)]
    wrong = [use("query", other=number) for number in range(3)]
    run = start(Agent("a", tools=[bank.query()], limits=ROOMY)).run(
        goal(*failing[:2], SAME, *failing[2:], *wrong, SAME)
    )
    assert (len(bank.queries), results(run)[-1]) == (6, "rows")


def test_polling_and_changing_results_are_no_repeats(start):
    bank, ticks = Bank(), itertools.count()

    @tool(effect="read")
    def clock() -> int:
        return next(ticks)

    run = start(Agent("a", tools=[bank.query(polls=True), clock], limits=ROOMY)).run(
        goal(*[SAME + use("clock")] * 8)
    )
    assert codes(run) == [None] * 16


@pytest.mark.parametrize("code", ["rate_limited", "bad_arguments"])
def test_a_tool_cannot_pass_its_failure_off_as_a_refusal_and_the_fuses_can_be_set(start, code):
    reached = []

    def flaky(number: int) -> None:
        reached.append(number)
        raise ToolError("Busy.", code=code)

    start(Agent("a", tools=[flaky], limits=Limits(failures=2))).run(
        goal(*(use("flaky", number=n) for n in range(6)))
    )
    assert reached == [0, 1]


def test_a_run_with_far_more_calls_than_usual_raises_one_alert(start):
    client = start(Agent("a", tools=[Bank().query()], limits=ROOMY))
    for run in [client.submit(goal(SAME)) for _ in range(20)]:
        run.wait()
    busy = client.run(goal([["query", {"sql": str(number)}] for number in range(30)]))
    assert [(alert.kind, alert.link) for alert in client.admin.alerts()] == [
        ("unusual_calls", f"/v1/runs/{busy.id}")
    ]


def test_delegating_again_does_not_reset_a_failing_tools_fuse(start):
    bank = Bank()
    client = start(Agent("a", tools=[Agent("helper", tools=[bank.query()])]))
    client.run(goal(*(use("helper", task=goal(*[use("query", sql=f"bad {n}")] * 2)) for n in range(8))))
    assert len(bank.queries) == 3 and client.admin.alerts()
