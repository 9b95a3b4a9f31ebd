"""Scopes and interceptors. Every model here is scripted."""

import logging
import threading
import time

import pytest
from support.goal_scripts import Bank, codes, goal, results, use
from support.waiting import wait_until

from triga import (
    Agent,
    Approval,
    ArgumentRule,
    Client,
    Forbidden,
    Pool,
    Redaction,
    Team,
    Verdict,
    call,
    tool,
)
from triga.runtime.policy import gate
from triga.testing import ScriptedModel


def test_an_entry_takes_goals_only_from_those_with_its_scope(start):
    client = start(Agent("a", requires="staff"))
    with pytest.raises(Forbidden, match="'staff'"):
        client.acting_as("guest").submit(goal())
    assert client.acting_as("clerk", scopes=["staff"]).run(goal()).status == "succeeded"
    assert [(row.user, row.action) for row in client.admin.audit(kind="denial")] == [("guest", "submit a")]


def test_a_tool_is_neither_offered_to_nor_run_for_a_user_without_its_scope(start):
    bank = Bank()
    client = start(Agent("a", tools=[bank.pay(requires="pay"), bank.query()]))
    run = client.acting_as("guest").run(goal(use("pay", amount=1), use("nonesuch")))

    assert (codes(run), bank.paid) == (["forbidden", "unknown_tool"], [])
    assert results(run)[1].endswith("You have: query.")
    assert results(client.acting_as("clerk", scopes=["pay"]).run(goal(use("pay", amount=1)))) == ["paid"]


def test_an_agent_with_a_scope_is_closed_as_a_sub_agent_and_in_a_plan(start):
    bank = Bank()
    payer = Agent("payer", tools=[bank.pay()], requires="pay")
    guest = start(Agent("a", tools=[payer]), Team("t", [payer], accepts_plans=True)).acting_as("guest")
    paying = goal(use("pay", amount=1))

    assert codes(guest.run(goal(use("payer", task=paying)))) == ["forbidden"]
    plan = {"tasks": [{"id": "p", "agent": "payer", "instruction": paying}], "inspect": False}
    assert guest.run("Go", entry="t", plan=plan).error.code == "forbidden"
    assert (guest.run("Go", entry="t").error.code, bank.paid) == ("forbidden", [])


def test_in_strict_mode_an_unknown_tool_stops_the_whole_run(start):
    bank = Bank()
    helper = Agent("helper", tools=[bank.query()])
    client = start(Agent("a", tools=[helper, bank.pay()]), strict=True)
    run = client.run(goal(use("helper", task=goal(use("query") + use("drop_table"))), use("pay", amount=1)))
    assert (run.status, run.error.code, bank.queries, bank.paid) == ("failed", "unknown_tool", [], [])


def test_interceptors_see_validated_arguments_in_order_and_may_rewrite_or_deny(start):
    bank, seen = Bank(), []

    def cap(call):
        return Verdict.rewrite(amount=100) if call.args["amount"] > 100 else None

    async def watch(call):
        seen.append((call.user, call.agent, call.effect, call.args))
        return Verdict.deny("Not to them.") if call.args["to"] == "thief" else None

    client = start(Agent("a", tools=[bank.pay()]), interceptors=[cap, watch]).acting_as("ann")
    run = client.run(goal(use("pay", Amount="500"), use("pay", amount=1, to="thief"), use("pay", amount="x")))

    assert (bank.paid, codes(run)) == ([(100, "shop")], [None, "denied", "bad_arguments"])
    assert seen[0] == ("ann", "a", "write", {"amount": 100, "to": "shop"})
    assert "Not to them." in results(run)[1]


@pytest.mark.parametrize("fault", ["raises", "hangs", "returns True", "exits"])
def test_a_policy_that_gives_no_verdict_denies(start, monkeypatch, fault):
    monkeypatch.setattr(gate, "PATIENCE", 0.2)
    bank, ended = Bank(), threading.Event()

    def policy(call):
        if fault in ("raises", "exits"):
            raise ConnectionError if fault == "raises" else SystemExit
        return fault == "returns True" or ended.wait(30)

    run = start(Agent("a", tools=[bank.pay()]), interceptors=[policy]).run(goal(use("pay", amount=1)))
    ended.set()
    assert (codes(run), bank.paid) == (["policy_failed"], [])


def test_a_data_scope_only_narrows_also_for_a_sub_agent(start):
    def by_agent(call):
        regions = {"a": ["north", "east"], "helper": ["east", "south"]}[call.agent]
        return Verdict.allow(data_scope={"region": regions})

    def by_user(call):
        return Verdict.allow(data_scope={"region": ["north", "east", "south"], "owner": {call.user}})

    query = Bank().query()
    client = start(
        Agent("a", tools=[query, Agent("helper", tools=[query])]), interceptors=[by_agent, by_user]
    )
    assert results(client.run(goal(use("query"), use("helper", task=goal(use("query")))))) == [
        {"region": ["north", "east"], "owner": ["local"]},
        [{"region": ["east"], "owner": ["local"]}],
    ]


@pytest.mark.parametrize("how", ["denied", "needs approval", "key revoked"])
def test_a_permission_that_is_withdrawn_while_a_call_waits_is_not_used(start, how):
    bank, busy, free, withdrawn = Bank(), threading.Event(), threading.Event(), threading.Event()

    @tool(effect="read", pool="one")
    def block() -> None:
        busy.set()
        free.wait(30)

    def service(call):
        if withdrawn.is_set():
            return {"denied": Verdict.deny("No more."), "needs approval": Verdict.ask("Sure?")}.get(how)
        return None

    options = {"pools": [Pool("one", concurrency=1)], "interceptors": [service], "auth": "keys"}
    client = start(Agent("a", tools=[block, bank.pay(pool="one")]), **options)
    key = client.admin.create_key("ann")
    client.submit(goal(use("block")))
    assert busy.wait(30)
    with Client(client.url, token=key.token) as ann:
        run = client.get(ann.submit(goal(use("pay", amount=1))).id)
    requested = next(event for event in run.events() if event.type == "tool.requested")
    withdrawn.set()
    if how == "key revoked":
        client.admin.revoke_key(key.id)
    else:
        wait_until(lambda: time.time() - requested.at.timestamp() > 1.1)  # for a second, a verdict stands
    free.set()

    assert (codes(run.wait()), bank.paid) == (["forbidden" if how == "key revoked" else "denied"], [])


@pytest.mark.parametrize(
    ("rule", "to", "passes"),
    [
        ({"allow": ["shop"]}, "shop", True),
        ({"allow": ["shop"]}, "Shop", False),
        ({"allow": r".+@example\.com"}, "a@example.com", True),
        ({"allow": r".+@example\.com"}, "a@example.com.evil.test", False),
        ({"forbid": r"drop\s+table"}, "x; DROP  TABLE y", False),
        ({"in_goal": True}, "ann@example.co.uk", True),
        ({"in_goal": True}, "ann@example.co", False),
        ({"in_goal": True}, "example.co.uk", False),
        ({"in_goal": True}, "", False),
    ],
)
def test_a_rule_on_an_argument(start, rule, to, passes):
    bank = Bank()
    model = ScriptedModel(call("pay", amount=1, to=to), "Done")
    client = start(
        Agent("a", tools=[bank.pay()]), interceptors=[ArgumentRule("pay", "to", **rule)], model=model
    )
    assert codes(client.run("请付给ann@example.co.uk.")) == [None if passes else "denied"]


def test_a_rewrite_does_not_get_past_an_earlier_rule(start):
    bank = Bank()
    interceptors = [
        ArgumentRule("pay", "to", forbid="thief"),
        lambda call: Verdict.rewrite(to=call.args["to"].replace(" ", "")),
    ]
    run = start(Agent("a", tools=[bank.pay()]), interceptors=interceptors).run(
        goal(use("pay", amount=1, to="th ief"))
    )
    assert (codes(run), bank.paid) == (["denied"], [])


def test_the_log_of_a_failed_policy_is_redacted(start, caplog):
    start(Agent("earlier"))
    wrapped = logging.getLogRecordFactory()
    logging.setLogRecordFactory(lambda *args, **kwargs: wrapped(*args, **kwargs))  # as importing Ray does
    policy = Approval(when=lambda call: int(call.args["to"]) > 1)
    client = start(Agent("a", tools=[Bank().pay(approval=policy)]), redaction=Redaction(fields=["to"]))
    assert codes(client.run(goal(use("pay", amount=1, to="Quixley")))) == ["policy_failed"]
    assert "ValueError" in caplog.text and "Quixley" not in caplog.text
