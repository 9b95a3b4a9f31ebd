"""Real signals to the real actors of one service."""

import json
import os
import signal

import pytest
from support.service import is_dead
from support.waiting import wait_until


def write(name, gate="", tool="write"):
    return [tool, {"name": name, "gate": gate}]


def think(gate):
    return ["think", {"gate": gate}]


def test_a_killed_executors_task_goes_on_from_its_last_step(served):
    run = served.submit(write("e1"), think("executor"), write("e2"))
    os.kill(served.first("thinking", "executor"), signal.SIGKILL)
    wait_until(lambda: len(served.noted("thinking", "executor")) == 2)
    served.open_gate("executor")
    assert json.loads(run.wait().output) == ["e1", "e2"]
    assert len(served.noted("written", "e1")) == len(served.noted("written", "e2")) == 1
    wait_until(lambda: len(served.pids("ray::Executor")) == 2)


@pytest.mark.parametrize("gate", ["plan_gate", "inspect_gate"])
def test_a_killed_planner_or_inspector_is_replaced(served, gate):
    run = served.client.submit(json.dumps({"turns": [write(gate)], gate: gate}), entry="team")
    os.kill(served.first("thinking", gate), signal.SIGKILL)
    wait_until(lambda: len(served.noted("thinking", gate)) == 2)
    served.open_gate(gate)
    assert run.wait().output == "inspected"
    assert len(served.noted("written", gate)) == 1


def test_a_killed_pool_actors_writes_are_reconciled_or_put_to_a_person(served):
    asked = served.submit(write("p1", "never"))
    checked = served.submit(write("p2", "never", "checked_write"))
    served.first("written", "p2")
    os.kill(served.first("written", "p1"), signal.SIGKILL)
    assert json.loads(checked.wait().output) == ["p2"]
    [decision] = asked.wait().waiting_on
    assert (decision.kind, decision.tool, decision.args["name"]) == ("unknown_outcome", "write", "p1")
    assert json.loads(served.client.decide(decision, "happened", "by hand").wait().output) == ["by hand"]
    assert len(served.noted("written", "p1")) == len(served.noted("written", "p2")) == 1


@pytest.mark.parametrize(
    "title", ["ray::Supervisor", "ray::ServeReplica", "ray::ServeController", "redis-server"]
)
def test_a_run_outlives_any_other_process(served, title):
    name = title.rpartition(":")[2]
    run = served.submit(write(name, name))
    served.first("written", name)
    [victim] = served.pids(title) or served.pids("valkey-server")
    os.kill(victim, signal.SIGKILL)
    wait_until(lambda: is_dead(victim))
    served.open_gate(name)
    assert json.loads(run.wait().output) == [name]
    assert len(served.noted("written", name)) == 1
    wait_until(lambda: served.pids(title) or served.pids("valkey-server"))


def test_a_frozen_supervisor_is_replaced_and_keeps_deadlines(served):
    [frozen] = served.pids("ray::Supervisor")
    os.kill(frozen, signal.SIGSTOP)
    assert served.submit(think("never"), limits={"deadline": 0.5}).wait().error.code == "deadline_exceeded"
    assert is_dead(frozen)


def test_nothing_counts_that_a_frozen_executor_does_once_it_wakes(served):
    run = served.submit(think("frozen"), write("f1", "thawed"))
    frozen = served.first("thinking", "frozen")
    os.kill(frozen, signal.SIGSTOP)
    served.open_gate("frozen")
    served.first("written", "f1")
    os.kill(frozen, signal.SIGCONT)
    wait_until(lambda: is_dead(frozen))
    served.open_gate("thawed")
    assert json.loads(run.wait().output) == ["f1"]
    assert len(served.noted("written", "f1")) == 1
    assert [event.type for event in run.events()].count("model.replied") == 2


def test_a_pool_actor_finishes_its_write_on_sigterm(served):
    run = served.submit(write("t1", "termed"))
    leaving = served.first("written", "t1")
    os.kill(leaving, signal.SIGTERM)
    names = (f"t{n}" for n in range(2, 10_000))

    def another_actor_took_a_call():
        served.submit(write(name := next(names))).wait()
        return served.noted("written", name) != [leaving]

    wait_until(another_actor_took_a_call)
    assert not is_dead(leaving)
    served.open_gate("termed")
    assert json.loads(run.wait().output) == ["t1"]
    wait_until(lambda: is_dead(leaving))


@pytest.mark.parametrize(
    ("tool", "how"),
    [
        *(("hang_isolated", how) for how in ("sleep", "spin", "regex", "subprocess")),
        *(("hang_shared", how) for how in ("sleep", "spin", "regex")),
    ],
)
def test_a_hung_tool_is_killed_and_other_runs_finish(served, tool, how):
    name = f"{tool} {how}"
    run = served.submit([tool, {"name": name, "how": how}])
    hung = served.first("hanging", name)
    other = served.submit(["home", {}])
    assert "did not return within 1 s" in run.wait().output
    wait_until(lambda: is_dead(hung))
    assert other.wait().status == "succeeded"
    assert served.noted("hanging", name) == [hung]


def test_a_poison_task_fails_alone(served):
    neighbours = [served.submit(think("poisoned"), write(f"n{n}")) for n in range(6)]
    wait_until(lambda: len(served.noted("thinking", "poisoned")) == 6)
    poison = served.submit(["think", {"gate": "poison", "crash": True}])
    # Neighbours that died with it twice also run alone, one at a time, and may be ahead of it.
    wait_until(lambda: len(served.noted("thinking", "poison")) >= 2)
    served.open_gate("poisoned")
    assert poison.wait().error.code == "poison_task"
    assert len(served.noted("thinking", "poison")) == 3
    assert {run.wait().status for run in neighbours} == {"succeeded"}


def test_a_tool_that_kills_its_process_is_given_up_on(served):
    assert "died three times" in served.submit(["crash", {"name": "c"}]).wait().output
    assert len(served.noted("crashing", "c")) == 3
