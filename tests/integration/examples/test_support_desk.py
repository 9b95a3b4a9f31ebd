"""The example, with a scripted model."""

import pytest
from support.goal_scripts import codes, goal, obey, results, use

from triga.examples.support_desk.app import app
from triga.examples.support_desk.shop import Shop
from triga.testing import ScriptedModel, TestApp


@pytest.fixture
def desk(tmp_path, monkeypatch):
    monkeypatch.setenv("SUPPORT_DESK_DB", str(tmp_path / "shop.db"))
    with TestApp(app, model=ScriptedModel(obey)) as client:
        yield client


def refunds():
    return [tuple(row.values()) for row in Shop().query("SELECT order_id, cents, user FROM refunds")]


def refund(order_id, amount):
    return use("refund", order_id=order_id, amount=amount)


def test_a_clerk_reaches_only_the_orders_and_tickets_of_their_region(desk):
    clerk = desk.acting_as("north-clerk", scopes=["refunds"])
    run = clerk.run(
        goal(
            use("get_order", order_id=201),
            refund(201, 5),
            use("close_ticket", ticket_id=3),
            use("open_tickets"),
        )
    )
    assert (codes(run), refunds()) == (["tool_error"] * 3 + [None], [])
    assert [ticket["id"] for ticket in results(run)[-1]] == [1, 2]
    assert codes(desk.acting_as("stranger").run(goal(use("open_tickets")))) == ["denied"]
    assert codes(desk.acting_as("north-clerk").run(goal(refund(101, 5)))) == ["forbidden"]


def test_refunds_over_100_need_a_lead_also_in_parts(desk):
    run = desk.acting_as("north-clerk", scopes=["refunds"]).run(
        goal(refund(102, 80), refund(102, 300), refund(102, 1))
    )
    lead = desk.acting_as("lead", scopes=["lead"])
    assert refunds() == [(102, 8000, "north-clerk")]
    for _ in range(2):
        lead.decide(run.wait().waiting_on[0], "approve")
    assert (codes(run.wait()), len(refunds())) == ([None, None, "tool_error"], 2)


def test_a_refund_that_a_ticket_asks_for_waits_however_small(desk):
    run = desk.acting_as("south-clerk", scopes=["refunds"]).run(goal(use("open_tickets"), refund(201, 95)))
    assert ("open_tickets" in run.waiting_on[0].reason, refunds()) == (True, [])
