"""An agent with many tools is shown only those that it has found. The model is scripted."""

import json
import os
from dataclasses import astuple
from itertools import pairwise
from pathlib import Path

import cloudpickle
import pytest
from support.goal_scripts import codes, goal, obey, results, use
from support.in_process_runtime import Fake, Gate

from triga import (
    Agent,
    App,
    DefinitionError,
    Limits,
    Notes,
    OpenApi,
    Pool,
    Team,
    Verdict,
    ask_user,
    call,
    tool,
)
from triga.runtime.tool_search import search_of, searches
from triga.tools.identity import LOCAL, Identity

THINGS = ["order", "invoice", "parcel", "coupon", "review", "supplier", "shelf", "driver", "ticket", "gift"]
ACTIONS = ["show", "open", "close", "count", "audit"]
START = ["find_tools", "read_result"]


def made(name, **options):
    def function(size: int = 1) -> str:
        return name * size

    return tool(name=name, effect="read", **options)(function)


def tools_for(*things, **options):
    return [made(f"{action}_{thing}", **options) for thing in things for action in ACTIONS]


FIFTY, PAYROLL = tools_for(*THINGS), tools_for("payroll", requires="staff")


def desk(*more, **options):
    return Agent("desk", tools=[*FIFTY, made("weigh_anchor"), *PAYROLL, *more], **options)


def about(*things):
    return [f"{action}_{thing}" for thing in things for action in ACTIONS]


def offered(request):
    return [spec.name for spec in request.tools]


def find(query):
    return call("find_tools", query=query)


def test_found_tools_are_added_at_the_end_and_nothing_before_them_changes(start):
    huge = call("show_order", size=10_000)
    model = Fake(find("orders"), huge, find("a gift"), find("orders"), call("weigh_anchor"), "Done")
    billing = Agent("billing")
    run = start(desk(ask_user, Notes(), handoffs=[billing], instructions="Help."), model=model).run("Go")
    always = ["ask_user", "list_notes", "read_note", "write_note", "transfer_to_billing", *START]
    assert (run.output, codes(run), offered(model.requests[0])) == ("Done", [None] * 5, always)
    assert offered(model.requests[-1]) == [*always, *about("order", "gift"), "weigh_anchor"]
    for earlier, later in pairwise(model.requests):
        assert later.tools[: len(earlier.tools)] == earlier.tools
        assert later.instructions == earlier.instructions


def test_search_begins_above_fifty_tools_unless_it_is_forced():
    def is_on(tools, caller=LOCAL, **options):
        App(agent := Agent("desk", tools=tools, **options))
        return searches(agent, caller)

    assert is_on([*FIFTY, made("one")]) and is_on(FIFTY[:1], tool_search=True)
    assert not is_on([*FIFTY, ask_user]) and not is_on([], tool_search=True)
    assert not is_on([*FIFTY, made("one")], tool_search=False)
    assert not is_on([*FIFTY, *PAYROLL], Identity(user="ada"))
    with pytest.raises(DefinitionError, match="tool_search must be of type bool"):
        Agent("desk", tool_search="yes")


def test_a_caller_is_told_nothing_of_the_tools_that_it_may_not_use(start):
    model = Fake(find("payroll"), find("show_payroll"), call("show_payroll"), "Done")
    app = start(desk(), model=model)
    run = app.acting_as("ada").run("Go")
    found = [each.result["found_tools"] for each in run.tasks()[0].calls[:2]]
    assert found == [[], [f"show_{thing}" for thing in THINGS[:5]]] and codes(run)[2] == "forbidden"
    assert "Tools to find: 51." in model.requests[0].tools[0].description
    assert "payroll" not in str([request.tools for request in model.requests])

    assert codes(app.acting_as("bo", scopes=["staff"]).run("Go", session="s")) == [None] * 3
    assert "payroll" in model.requests[-1].tools[0].description
    assert offered(model.requests[-1])[:7] == [*START, *about("payroll")]
    app.acting_as("bo").run("Go", session="s")
    assert offered(model.requests[-4]) == START


def test_a_caller_with_few_of_the_tools_gets_them_all_and_no_search(start):
    model = Fake("Done")
    start(Agent("desk", tools=[*FIFTY, *PAYROLL]), model=model).acting_as("ada").run("Go")
    assert offered(model.requests[0]) == about(*THINGS)


def test_tools_that_the_instructions_or_a_message_name_are_on_offer(start):
    model = Fake("Done")
    start(desk(instructions="Begin with open_ticket."), model=model).run("Use `show_gift`, or show_nothing")
    assert offered(model.requests[0]) == [*START, "open_ticket", "show_gift"]


def test_the_longest_unused_tools_make_room_in_one_go(start):
    searches_made = [find(thing) for thing in THINGS]
    model = Fake(*searches_made[:8], call("open_order"), searches_made[8], searches_made, "Done")
    start(desk(), model=model, limits=Limits(turns=20, tool_calls=30)).run("Go")
    sizes = [len(request.tools) - len(START) for request in model.requests]
    assert sizes == [0, 5, 10, 15, 20, 25, 30, 35, 40, 40, 20, 40]
    assert {"open_order", *about("driver", "ticket")} < set(offered(model.requests[-2]))


def test_a_fork_a_later_run_and_a_compacted_task_keep_what_was_found(start):
    pages = [call("show_gift", size=200 + n) for n in range(6)]
    model = Fake(find("parcel"), *pages, "Done", window=4000)
    app = start(desk(), model=model)
    run, wanted = app.run("Go"), [*START, *about("parcel"), "show_gift"]
    assert model.summaries and offered(model.requests[-1]) == wanted
    assert "found_tools" not in str(model.requests[-1].messages)

    model.requests.clear()
    run.fork([event.seq for event in run.events() if event.type == "tool.finished"][1]).wait()
    assert {tuple(offered(request)) for request in model.requests} == {tuple(wanted)}

    model.window = 128_000
    app.run("Go", session="s")
    model.requests.clear()
    app.run("More", session="s")
    assert offered(model.requests[0]) == wanted


async def test_a_crash_and_a_handoff_keep_what_was_found(start_runtime):
    gate = Gate()
    model = Fake(desk=[[find("gift"), find("order")], call("transfer_to_gifts")], gifts=gate.hold)
    gifts = Agent("gifts", tools=tools_for("gift", "shelf"), tool_search=True)
    runtime = await start_runtime(desk(handoffs=[gifts]), model=model)
    run_id = await runtime.submit()
    await gate.reached()
    await runtime.kill()
    gate.open()
    assert (await runtime.ended(run_id)).output == "through"
    assert [offered(request) for request in model.requests[2:]] == [[*START, *about("gift")]] * 2


def test_searches_count_as_calls_and_only_repeats_trip_a_fuse(start):
    model = Fake(obey)
    app = start(desk(), model=model)
    run = app.run(goal(*(use("find_tools", query=query) for query in ["", "zebra", "?", *["gift"] * 4])))
    assert codes(run) == [*[None] * 6, "repeated_call"]
    assert results(run)[0] == {"found_tools": [], "note": "No tool matches. Search again with other words."}
    assert offered(model.requests[-1]) == [*START, *about("gift")]
    twice = goal(use("find_tools", query="gift"), use("find_tools", query="order"))
    assert app.run(twice, limits={"tool_calls": 1}).error.code == "tool_call_limit"


def test_a_policy_that_denies_the_search_leaves_the_agent_all_its_tools(start):
    def known_tools_only(asked):
        return None if asked.tool in about(*THINGS) else Verdict.deny("Unknown.")

    model = Fake(find("gift"), call("show_gift"), "Done")
    run = start(desk(), model=model, interceptors=[known_tools_only]).acting_as("a").run("Go")
    assert codes(run) == ["denied", None]
    assert [offered(each) for each in model.requests[1:]] == [[*START, *about(*THINGS), "weigh_anchor"]] * 2


def test_an_apps_own_find_tools_keeps_working(start):
    own, model = made("find_tools", rate="100/s"), Fake(call("find_tools"), "Done")
    run = start(desk(own), Agent("other", tools=FIFTY, tool_search=True), model=model).run("Go")
    assert (run.tasks()[0].calls[0].result, len(model.requests[1].tools)) == ("find_tools", 57)
    with pytest.raises(DefinitionError, match="tool_search=True needs the name 'find_tools'"):
        App(desk(own, tool_search=True))


def test_search_adds_no_pool_and_changes_no_version(monkeypatch):
    def blueprint():
        return App(
            Agent("desk", tools=tools_for(*THINGS, "more", pool="api")), pools=[Pool("api")]
        )._blueprint

    searching = blueprint()
    assert searches(searching.agents["desk"]) and list(searching.pools) == ["api"]
    monkeypatch.setattr("triga.collaboration.definitions.offer_search", lambda agent: None)
    assert blueprint().version == searching.version


def test_the_index_is_built_once_and_is_not_sent_to_workers():
    App(agent := desk())
    search = search_of(agent)
    assert search.best("anchor", LOCAL, 5) == ["weigh_anchor"]
    index, copy = search._index, search_of(cloudpickle.loads(cloudpickle.dumps(agent)))
    search.best("gift", LOCAL, 5)
    assert search._index is index and copy._index is None
    assert copy.best("anchor", LOCAL, 5) == ["weigh_anchor"]


@pytest.mark.parametrize("is_short", [False, True])
def test_a_planner_is_shown_the_tools_that_suit_the_goal(start, is_short):
    task = {"id": "step-1", "agent": "desk", "instruction": "Use open_gift", "needs": []}
    plan = {"tools": ["open_gift"]} if is_short else {"tasks": [task]}
    script = [find("order"), call("open_gift"), "Opened."]
    model = Fake(planner=plan, desk=script, inspector={"answer": "Done", "gaps": []})
    app = start(Team("office", [desk()], short_plans=is_short), model=model)
    run = app.acting_as("ada").run("A gift, from the payroll")
    told = model.requests[0].instructions
    assert [name for name in about(*THINGS, "payroll") if name in told] == about("gift")
    assert "Tools to find: 51." in told and "payroll" not in told and "find_tools" not in told
    assert (run.output, offered(model.requests[1])) == ("Done", [*START, "open_gift"])
    assert run.tasks()[1].output == ('open_gift({}) returned "open_gift"' if is_short else "Opened.")


@pytest.mark.skipif("TRIGA_TEST_DATA" not in os.environ, reason="TRIGA_TEST_DATA is not set")
def test_a_request_with_twilios_operations_is_under_a_tenth_of_its_size(start, web):
    api = OpenApi("twilio", Path(os.environ["TRIGA_TEST_DATA"], "openapi/twilio.json"), base_url=web.url)
    model = Fake(plain="Done", desk=[find("send a text message"), "Done"])
    app = start(Agent("plain", tools=[api], tool_search=False), Agent("desk", tools=[api]), model=model)
    assert app.run("Go").output == app.run("Go", entry="desk").output == "Done"
    whole, _, found = (len(json.dumps(list(map(astuple, each.tools)))) for each in model.requests)
    assert found < whole / 10 and "CreateMessage" in offered(model.requests[-1])
