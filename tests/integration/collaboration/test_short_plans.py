"""A Planner that only names tools in order. Every model is scripted."""

import asyncio
import json

import pytest
from support.apps.order_team import find_order, find_price, shop
from support.model_server import ModelServer, says

from triga import Agent, App, Model, Team, call, tool
from triga.testing import ScriptedModel, TestApp

ACCEPT = {"answer": "Done.", "gaps": []}


def planned(run):
    return [(task.id, task.agent, list(task.needs)) for task in run.tasks() if task.role == "execute"]


def test_each_tool_makes_one_task_that_needs_those_before_it():
    tools = ["find_order", "find_price", "find_order", "writer"]
    model = ScriptedModel("Did it.", planner={"tools": tools}, inspector=ACCEPT)
    with TestApp(App(shop(short_plans=True)), model=model) as client:
        run = client.run("Write about order 7")
        assert run.output == "Done."
        assert planned(run) == [
            ("step-1", "clerk", []),
            ("step-2", "clerk", ["step-1"]),
            ("step-3", "writer", ["step-1", "step-2"]),
        ]


def test_a_step_passes_on_what_its_calls_returned_and_not_what_it_says():
    seen = {}

    def keeping(reply):
        return lambda prompt: seen.update({prompt.task: prompt.text}) or reply

    scripts = {
        "step-1": [call("find_order", number=7), call("find_order", number=8), "It is for 9 chairs."],
        "step-2": [call("find_price"), "It costs 99."],
        "step-3": keeping("Dear Sir"),
    }
    plan = {"tools": ["find_order", "find_price", "writer"]}
    model = ScriptedModel(planner=plan, inspector=keeping(ACCEPT), **scripts)
    with TestApp(App(shop(short_plans=True)), model=model) as client:
        assert client.run("Write about orders 7 and 8").output == "Done."
    for text in seen["step-3"], seen["inspect.1"]:
        assert text.count("order 7: 3 lamps") == text.count("order 8: 3 lamps") == 1
        assert "find_price gave no result." in text and "It costs 99" not in text and "chairs" not in text


@pytest.mark.parametrize("tools", [["find_order"], ["find_order", "read_note"]])
def test_the_agent_that_answers_has_the_last_word_in_its_own_words(tools):
    def clerk(prompt):
        return "Monday." if "Ship on Monday." in prompt.text else "Three lamps."

    scripts = {"step-1": [call("find_order", number=7), clerk], "reader": [call("read_note"), "Read."]}
    model = ScriptedModel(clerk, planner={"tools": tools}, inspector={"gaps": []}, **scripts)
    with TestApp(App(shop(short_plans=True, answer_from="clerk")), model=model) as client:
        assert client.run("Order 7?").output == ("Monday." if "read_note" in tools else "Three lamps.")


@pytest.mark.parametrize("answer_from", [None, "clerk"])
def test_a_write_that_a_step_made_ahead_of_its_turn_is_not_made_again(answer_from):
    refunded = []

    @tool
    def refund(number: int) -> None:
        refunded.append(number)

    team = Team("t", [Agent("clerk", tools=[find_order, refund])], short_plans=True, answer_from=answer_from)
    plan = {"tools": ["find_order", "refund"]}
    model = ScriptedModel(call("refund", number=7), "Done.", planner=plan, inspector=ACCEPT)
    with TestApp(App(team), model=model) as client:
        assert client.run("Refund order 7").output == "Done."
    assert refunded == [7]


def test_a_write_that_one_step_left_in_doubt_makes_the_next_step_ask():
    refunded = []

    @tool
    def refund(number: int, note: str) -> None:
        refunded.append(number)
        raise KeyError("receipt")

    scripts = {id: [call("refund", number=7, note=id), "Tried."] for id in ("step-1", "step-2")}
    model = ScriptedModel(planner={"tools": ["find_order", "refund"]}, inspector=ACCEPT, **scripts)
    team = Team("t", [Agent("clerk", tools=[find_order, refund])], short_plans=True)
    with TestApp(App(team), model=model) as client:
        assert [decision.task for decision in client.run("Refund order 7").waiting_on] == ["step-2"]
    assert refunded == [7]


def test_a_replan_adds_steps_that_are_given_what_was_found():
    def planner(prompt):
        return {"tools": ["read_note" if "The day is missing." in prompt.text else "find_order"]}

    def inspector(prompt):
        return ACCEPT if "step-2" in prompt.text else {"answer": None, "gaps": ["The day is missing."]}

    model = ScriptedModel("Did it.", planner=planner, inspector=inspector)
    with TestApp(App(shop(short_plans=True)), model=model) as client:
        run = client.run("When does order 7 ship?")
        assert run.output == "Done."
        assert planned(run) == [("step-1", "clerk", []), ("step-2", "reader", ["step-1"])]


def test_a_tool_of_two_agents_is_named_with_its_agent_and_a_wrong_name_is_sent_back():
    def corrected(prompt):
        assert "north.find_price, south.find_price" in prompt.last
        return {"tools": ["south.find_price"]}

    team = Team("t", [Agent(name, tools=[find_price]) for name in ("north", "south")], short_plans=True)
    model = ScriptedModel("12.5", planner=[{"tools": ["find_price"]}, corrected], inspector=ACCEPT)
    with TestApp(App(team), model=model) as client:
        assert planned(client.run("Price a lamp")) == [("step-1", "south", [])]


def test_the_planner_is_offered_only_what_the_user_may_use():
    seen = []

    def planner(prompt):
        seen.append(prompt.instructions)
        return {"tools": ["writer"]}

    model = ScriptedModel("Dear Sir", planner=planner, inspector=ACCEPT)
    with TestApp(App(shop(short_plans=True)), model=model) as client:
        assert client.acting_as("ann", scopes=[]).run("Write").output == "Done."
    assert "- find_order: Find an order.\n" in seen[0] and "- writer: You write letters." in seen[0]
    assert "read_note" not in seen[0]


@pytest.mark.parametrize(
    ("mode", "asked", "field"),
    [("prompted", None, "tools"), ("native", None, "tasks"), ("prompted", False, "tasks")],
)
async def test_a_prompted_model_plans_in_short_unless_the_team_says_otherwise(mode, asked, field):
    def run():
        model = Model("compat:small", base_url=server.url, tool_mode=mode)
        with TestApp(App(shop(short_plans=asked), model=model)) as client:
            return client.run("Write").output

    async with ModelServer() as server:
        server.answer(says('{"tools": ["writer"]}'), says("Dear Sir"), says(json.dumps(ACCEPT)))
        assert await asyncio.to_thread(run) == "Done."
    assert list(server.requests[0].body["response_format"]["json_schema"]["schema"]["properties"]) == [field]
