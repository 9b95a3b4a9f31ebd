"""Where a step of a short plan ends. Every model is scripted."""

import pytest
from support.apps.order_team import find_order, find_price

from triga import Agent, App, Limits, Team, ToolError, ask_user, call, tool
from triga.testing import ScriptedModel, TestApp

GOAL = "Price the lamps of orders 7 and 8, as rates.txt says"
ACCEPT = {"answer": "Done.", "all_from_results": True}
REJECT = {"answer": "It is not known.", "all_from_results": False}


@tool(effect="read")
def read(name: str) -> str:
    if name == "lamps":
        raise ToolError("It is busy.")
    return "The sequel is Xyzzy."


@tool(effect="read", polls=True)
def status(number: int) -> str:
    return "pending"


@tool
def refund(number: int) -> str:
    return "refunded"


def made(plan, *script, in_replan=False, instructions="", limits=None):
    """Returns the calls that the plan's first step makes, and how often its model is asked."""
    clerk = Agent("clerk", instructions=instructions, tools=[find_order, find_price, read, status, refund])
    team = Team("t", [clerk], short_plans=True, limits=limits)
    id = "step-2" if in_replan else "step-1"
    model = ScriptedModel(
        "Nothing.",
        planner=lambda prompt: {"tools": ["status"] if in_replan and prompt.task == "plan.1" else plan},
        inspector=lambda prompt: REJECT if in_replan and prompt.task == "inspect.1" else ACCEPT,
        **{id: [*script, "That is all."]},
    )
    with TestApp(App(team), model=model) as client:
        run = client.run(GOAL)
        assert run.output == "Done."
        step = next(task for task in run.tasks() if task.id == id)
        asked = sum(event.type == "model.replied" and event.task == id for event in run.events())
        return [next(iter(each.args.values())) for each in step.calls], asked


def order(number):
    return call("find_order", number=number)


def test_a_step_may_call_its_tool_for_several_things():
    assert made(["find_order", "read"], order(7), order(8)) == ([7, 8], 3)


def test_the_last_step_is_not_asked_for_a_reply_that_nobody_reads():
    assert made(["read"], call("read", name="Rates.txt")) == (["Rates.txt"], 1)


@pytest.mark.parametrize("first", ["lamp_rates.txt", "lamps"], ids=["guessed", "failed"])
def test_the_last_step_may_correct_a_call(first):
    script = call("read", name=first), call("read", name="rates.txt")
    assert made(["read"], *script) == ([first, "rates.txt"], 2)


def test_the_last_step_goes_on_after_a_write_or_a_poll_and_in_a_replan():
    assert made(["refund"], call("refund", number=7), call("refund", number=8)) == ([7, 8], 3)
    assert made(["status"], *[call("status", number=7)] * 2) == ([7, 7], 3)
    assert made(["find_order"], order(7), order(8), in_replan=True) == ([7, 8], 3)


def test_a_read_of_a_value_that_was_made_up_is_not_made():
    assert made(["find_order"], order(987654), order(7)) == ([], 1)


def test_a_write_is_never_left_out():
    assert made(["find_order", "read"], order(7), call("refund", number=987654)) == ([7, 987654], 3)


def test_a_value_from_the_instructions_or_in_a_script_without_spaces_is_not_made_up():
    assert made(["find_order"], order(4711), instructions=lambda ctx: "The user's order is 4711.") == (
        [4711],
        1,
    )
    assert made(["read"], call("read", name="灯具价格")) == (["灯具价格"], 2)


def test_a_step_may_ask_the_user_after_its_read():
    team = Team("t", [Agent("clerk", tools=[find_order, ask_user])], short_plans=True)
    script = order(7), call("ask_user", question="Which lamps?")
    with TestApp(
        App(team), model=ScriptedModel(*script, planner={"tools": ["find_order", "ask_user"]})
    ) as client:
        assert [decision.task for decision in client.run(GOAL).waiting_on] == ["step-1"]


def test_no_step_is_cut_short_if_no_replan_could_follow():
    assert made(["find_order"], order(7), order(8), limits=Limits(replans=0)) == ([7, 8], 3)


def test_a_value_from_a_result_is_not_made_up():
    script = call("read", name="rates.txt"), call("read", name="xyzzy")
    assert made(["read", "status"], *script) == (["rates.txt", "xyzzy"], 3)


def test_a_replan_may_make_up_one_call():
    script = [call("read", name=name) for name in ("tariff", "rates.txt", "levy")]
    assert made(["read"], *script, in_replan=True) == (["tariff", "rates.txt"], 3)


def test_a_step_ends_where_it_repeats_a_read_unless_it_has_written_since():
    assert made(["find_order", "read"], order(7), order(8), order(7)) == ([7, 8], 3)
    assert made(["find_order", "read"], order(7), call("refund", number=7), order(7)) == ([7, 7, 7], 4)


def test_a_step_reads_with_another_tool_only_until_its_own_went_as_planned_or_in_a_replan():
    price = call("find_price", product="lamps")
    assert made(["find_order", "read"], order(7), price) == ([7], 2)
    assert made(["read", "status"], call("read", name="lamp_rates"), price) == (["lamp_rates", "lamps"], 3)
    assert made(["find_order", "read"], price, order(7)) == (["lamps", 7], 3)
    assert made(["find_order"], order(7), price, in_replan=True) == ([7, "lamps"], 3)


def test_what_a_step_says_without_calling_its_tool_is_no_evidence():
    seen = []
    model = ScriptedModel(
        "A lamp costs 99.",
        planner={"tools": ["find_price"]},
        inspector=lambda prompt: seen.append(prompt.text) or ACCEPT,
    )
    with TestApp(
        App(Team("t", [Agent("clerk", tools=[find_price])], short_plans=True)), model=model
    ) as client:
        client.run(GOAL)
    assert "find_price gave no result." in seen[0] and "99" not in seen[0]
