"""A short chaos run on the real `triga serve`."""

import json
import subprocess
import sys

import pytest
from support.paths import BENCHMARKS

CHAOS = BENCHMARKS / "chaos"


@pytest.mark.timeout(900)
def test_every_kind_of_fault_breaks_no_promise():
    command = [sys.executable, CHAOS, "--goals=120", "--faults=20", "--json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as chaos:
        try:
            report = json.loads(chaos.communicate()[0])
        finally:
            chaos.terminate()

    assert {harm: cases for harm, cases in report["broken"].items() if cases} == {}
    assert len(report["faults"]) == 20
    assert report["seen"]["look-ups"], "no fault met a write"
    assert report["seen"]["writes that a replan asks for again"]
    assert report["seen"]["writes answered with 504"]
    assert report["seen"]["model calls answered with 503"]
    assert set(report["seen"]["runs by edition"]) == {"edition-1", "edition-2"}
