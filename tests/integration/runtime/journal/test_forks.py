"""A fork goes on from an event of another run. The model is scripted."""

import json
import threading

import pytest
from support.command_line import CommandLine
from support.goal_scripts import Bank, goal, obey, results, use
from support.waiting import wait_until

from triga import Agent, Approval, Conflict, Forbidden, NotFound, RequestError, Team, tool
from triga.testing import ScriptedModel


def at(run, kind, number=1, task=None):
    return [e.seq for e in run.events() if e.type == kind and task in (None, e.task)][number - 1]


def test_a_fork_at_any_event_repeats_no_write(start):
    bank, evidence = Bank(), []

    def inspect(prompt):
        evidence.append(prompt.text)
        return {"answer": "done"}

    def task(id, *turns, **more):
        return {"id": id, "agent": "a", "instruction": goal(*turns), **more}

    tasks = [
        task("one", use("pay", amount=1), use("query") + use("helper", task=goal(use("pay", amount=2)))),
        {"id": "list", "agent": "a", "tool": "amounts"},
        {"id": "each", "agent": "a", "each": "list", "tool": "pay", "args": {"amount": "{{item}}"}},
        task("last", use("pay", amount=5), needs=["one"]),
    ]

    @tool(effect="read")
    def amounts() -> list[int]:
        return [3, 4]

    helper = Agent("helper", tools=[bank.pay()])
    team = Team("t", [Agent("a", tools=[bank.pay(), bank.query(), amounts, helper])])
    client = start(team, model=ScriptedModel(obey, planner=[{"tasks": tasks}], inspector=inspect))
    run = client.run("Pay")
    journal = list(run.events())
    writes = {
        e.seq: e.data["args"]["amount"] for e in journal if e.type == "tool.requested" and "effect" in e.data
    }
    assert sorted(writes.values()) == [1, 2, 3, 4, 5]
    for event in journal:
        fork = run.fork(event.seq).wait()
        assert fork.output == "done" and len(bank.paid) == 5
        reused = [call.args["amount"] for task in fork.tasks() for call in task.calls if call.reused]
        assert sorted(reused) == sorted(amount for seq, amount in writes.items() if seq > event.seq)
    assert fork.usage.model_calls == 0 and len(set(evidence)) == 1


def test_a_fork_takes_another_result_or_model_and_can_be_forked_itself(start):
    bank, other = Bank(), ScriptedModel(lambda prompt: f"Other: {prompt.results}")
    other.name = "other"
    client = start(Agent("a", tools=[bank.pay(), bank.query()]), Agent("b", model=other))
    run = client.run(goal(use("pay", amount=1), use("query"), use("pay", amount=2)))
    changed = run.fork(at(run, "tool.started", 2), result={"rows": []})
    assert results(changed) == ["paid", {"rows": []}, "paid"]
    again = changed.fork(at(changed, "tool.finished", 3), model="other").wait()
    assert again.output == "Other: ['paid', {'rows': []}, 'paid']"
    assert [amount for amount, _ in bank.paid] == [1, 2] and len(bank.queries) == 1
    with pytest.raises(RequestError, match=f"Fork {run.id} instead"):
        changed.fork(1)


def test_a_given_plan_is_kept(start):
    bank = Bank()
    client = start(Team("t", [Agent("a", tools=[bank.pay()])]))
    tasks = [
        {"id": f"n{n}", "agent": "a", "tool": "pay", "args": {"amount": n}, "needs": ["n1"][: n - 1]}
        for n in (1, 2)
    ]
    run = client.run("Pay", plan={"tasks": tasks, "inspect": False})
    assert run.fork(at(run, "task.finished")).wait().output == "paid"
    assert [amount for amount, _ in bank.paid] == [1, 2]


def test_a_fork_inherits_edits_and_taint_but_no_approval(start):
    bank = Bank()
    client = start(Agent("a", tools=[bank.pay(approval=Approval()), bank.query(untrusted=True)]))
    run = client.run(goal(use("query"), use("pay", amount=9)))
    client.decide(run.waiting_on[0], "approve", {"amount": 1}).wait()
    assert "A person changed the arguments" in results(run.fork(at(run, "decision.closed")))[1]
    undecided = client.run(goal(use("query"), use("pay", amount=9)))
    client.decide(undecided.waiting_on[0], "deny").wait()
    assert "untrusted content" in undecided.fork(at(undecided, "decision.closed")).wait().waiting_on[0].reason
    assert "A person changed the arguments" in results(run.fork(at(run, "tool.requested", 2)))[1]
    assert bank.paid == [(1, "shop")]


def test_a_write_whose_outcome_is_not_known_stops_the_fork(start):
    may_return = threading.Event()

    @tool
    def wire() -> str:
        may_return.wait(60)
        raise ConnectionResetError

    run = start(Agent("a", tools=[wire])).submit(goal(use("wire")))
    started = next(event.seq for event in run.events() if event.type == "tool.started")
    for change in (may_return.set, run.cancel, None):
        with pytest.raises(Conflict, match="not known whether the call of wire"):
            run.fork(started)
        if change:
            change()
            wait_until(lambda: run.wait().status != "running")
    assert results(run.fork(started, result="It went through.")) == ["It went through."]


def test_a_fork_sees_the_session_as_it_was_and_adds_nothing_to_it(start):
    client = start(Agent("a"), model=ScriptedModel(lambda prompt: "+".join(prompt.messages)))
    _, second, _ = (client.run(text, session="s") for text in "abc")
    assert second.fork(1).wait().output == second.output == "a+a+b"
    assert len(client.session("s").runs) == 3


def test_who_may_fork_and_what_is_refused(start):
    client = start(Agent("a"))
    ann, operator = client.acting_as("ann"), client.acting_as("op", scopes=["operator"])
    run = ann.run(goal())
    assert client.get(run.id).fork(1).wait().to_dict()["user"] == "ann"
    assert client.admin.audit(action="run.fork")[0].run_id == run.id
    for fault, phrase, fork in [
        (NotFound, "no run", lambda: client.acting_as("bo").get(run.id)),
        (Forbidden, "its own user", lambda: operator.get(run.id).fork(1)),
        (Forbidden, "operator", lambda: run.fork(1, model="openai:gpt-5")),
        (RequestError, "has 8 events", lambda: run.fork(99)),
        (Forbidden, "operator", lambda: run.fork(1, result=None)),
        (RequestError, "is run.submitted", lambda: client.get(run.id).fork(1, result=None)),
        (RequestError, "is not served", lambda: client.get(run.id).fork(1, version="abc")),
        (RequestError, "nowhere", lambda: client.get(run.id).fork(1, model="nowhere:m")),
    ]:
        with pytest.raises(fault, match=phrase):
            fork()


APP = """
from pathlib import Path
from triga import Agent, App, call
from triga.testing import ScriptedModel

def send() -> str:
    with open("sent", "a") as file:
        file.write("x")
    return "sent"

model = ScriptedModel(call("send"), lambda prompt: "{} " + prompt.results[0])
app = App(Agent("a", tools=[send]), model=model)
"""


def test_the_command_lists_steps_and_forks_onto_changed_code(tmp_path):
    triga = CommandLine(tmp_path)
    (tmp_path / "app.py").write_text(APP.format("Old"))
    run_id = json.loads(triga("run", "app.py", "Go", "--inline", "--json").out)["id"]
    [step] = [line.split()[0] for line in triga("fork", run_id).out.splitlines() if "send() returns" in line]
    (tmp_path / "app.py").write_text(APP.format("Newer"))
    forked = triga("fork", run_id, "--at", step, "--result", "lost", "--app", "app.py", "--inline")
    assert (forked.out, (tmp_path / "sent").read_text()) == ("Newer lost\n", "x"), forked.err
    assert "a: inherits send()" in forked.err
