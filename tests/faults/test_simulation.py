"""The real system under a seeded scheduler. The model is scripted."""

import json
import os
import re
import shutil
import subprocess
import sys

import pytest
from support.paths import BENCHMARKS, ROOT

SIMULATION = BENCHMARKS / "simulation"
BUGS = sorted(SIMULATION.glob("bugs/*.patch"))


def simulation(*options, **environment):
    command = [sys.executable, SIMULATION, "--processes=1", *options]
    return subprocess.run(command, env=os.environ | environment, stdout=subprocess.PIPE, text=True).stdout


def test_every_promise_holds_and_another_process_gets_the_same_journals():
    report = json.loads(simulation("--seeds=250", "--digests", PYTHONHASHSEED="1"))
    assert report["failed"] == {}
    assert len(report["faults"]) == 15 and report["ends"]["succeeded"] > 250

    again = json.loads(simulation("--first=100", "--seeds=25", "--digests", PYTHONHASHSEED="2"))["digests"]
    assert len(set(again.values())) == 25 and again.items() <= report["digests"].items()


def test_every_promise_holds_for_workflows_and_another_process_gets_the_same_journals():
    report = json.loads(simulation("--workflows", "--seeds=100", "--digests", PYTHONHASHSEED="1"))
    assert report["failed"] == {}
    assert report["ends"].keys() >= {
        "succeeded",
        "workflow_failed",
        "cancelled",
        "signal_timeout",
        "undo_failed",
    }

    again = json.loads(simulation("--workflows", "--first=50", "--seeds=10", "--digests", PYTHONHASHSEED="2"))
    assert again["digests"].items() <= report["digests"].items()


def test_every_promise_holds_over_four_partitions():
    report = json.loads(simulation("--seeds=30", "--partitions=4"))
    assert report["failed"] == {}
    assert report["faults"]["stop partition"] and report["faults"]["add partitions"]


@pytest.mark.parametrize(
    "options",
    [
        pytest.param("--replay=8588", id="a woken worker finds its run archived"),
        pytest.param("--replay=22516", id="a message answers its session's question"),
        pytest.param("--workflows --replay=1493", id="a paused workflow's wait ends at once"),
    ],
)
def test_a_seed_that_once_failed_passes(options):
    assert "every promise held" in simulation(*options.split())


@pytest.mark.skipif(not shutil.which("git"), reason="needs git")
def test_a_planted_bug_is_found_and_shrinks_to_one_fault():
    seed = re.search(r"found by seed (\d+)", simulation("--bugs", "lost-write-retried"))[1]
    timeline = simulation("--bugs", "lost-write-retried", "--replay", seed)
    assert timeline.count("FAULT:") == 1 and re.search(r"repeated: The write send\(.* 2 times", timeline)


@pytest.mark.skipif(not shutil.which("git"), reason="needs git")
def test_every_bug_can_still_be_planted():
    assert len(BUGS) >= 10
    for patch in BUGS:
        subprocess.run(["git", "apply", "--check", patch], cwd=ROOT, check=True)
