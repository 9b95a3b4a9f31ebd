"""The whole service stops, one way or another, and starts again on the same data."""

import json
import os
import signal

import pytest
from support.service import Served, is_dead
from support.waiting import wait_until


def write(name, gate="", tool="write"):
    return [tool, {"name": name, "gate": gate}]


def ticks(served):
    """The times for which the schedule has started a run."""
    runs = [
        served.client.get(run.id) for run in served.client.runs(limit=1000) if run.user == "schedule:tick"
    ]
    return [next(run.events()).data["input"]["scheduled_for"] for run in runs]


@pytest.mark.timeout(600)
def test_runs_outlive_a_kill_a_drain_and_an_upgrade(tmp_path):
    with Served(tmp_path, "--executors=1", "--replicas=2", DRILL_TICKS="on") as first:
        done = first.submit(write("done")).wait()
        thinking = first.submit(write("a"), ["think", {"gate": "killed"}], write("b"))
        checked = first.submit(write("checked", "killed", "checked_write"))
        asked = first.submit(write("asked", "killed"))
        for entry in (("thinking", "killed"), ("written", "checked"), ("written", "asked")):
            first.first(*entry)
        before = wait_until(lambda: ticks(first))
        first.kill_everything()
    first.open_gate("killed")

    with Served(tmp_path, "--executors=1", DRILL_TICKS="on") as second:
        wait_until(lambda: len(ticks(second)) > len(before) + 2)
        assert set(before) < set(fired := ticks(second)) and len(set(fired)) == len(fired)
        outputs = [json.loads(second.client.get(run.id).wait().output) for run in (done, thinking, checked)]
        assert outputs == [["done"], ["a", "b"], ["checked"]]
        assert [d.kind for d in second.client.get(asked.id).wait().waiting_on] == ["unknown_outcome"]

        drained = second.submit(write("c", "drained"), write("d"))
        second.first("written", "c")
        processes = [process.pid for process in second.descendants()]
        os.kill(second.process.pid, signal.SIGTERM)
        wait_until(lambda: not second.is_ready())
        wait_until(lambda: drained.tasks()[0].status == "waiting")
        second.open_gate("drained")
        assert second.process.wait(60) == 0
        assert all(map(is_dead, processes))
        assert not second.noted("written", "d")

    with Served(tmp_path, "--executors=1") as third:
        assert json.loads(third.client.get(drained.id).wait().output) == ["c", "d"]
        assert sorted(name for what, name, *_ in third.ledger() if what == "written") == sorted(
            ["done", "a", "b", "checked", "asked", "c", "d"]
        )
        processes = [process.pid for process in third.descendants()]
        third.process.kill()
        wait_until(lambda: all(map(is_dead, processes)))

    with Served(tmp_path, "--executors=1", DRILL_WORDING="Be brief.") as upgraded:
        [decision] = upgraded.client.get(asked.id).waiting_on
        finished = upgraded.client.decide(decision, "happened", "asked").wait()
        assert json.loads(finished.output) == ["asked"] and len(upgraded.noted("written", "asked")) == 1
        assert finished.to_dict()["version"] != upgraded.submit(write("new")).to_dict()["version"]
        assert upgraded.client.get(done.id).status == "succeeded"
