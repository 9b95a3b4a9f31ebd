"""A short chaos run on the real `triga serve`, and proof that its checker can find each kind of harm."""

import json
import runpy
import subprocess
import sys
from pathlib import Path

import pytest

CHAOS = Path(__file__).parents[2] / "benchmarks" / "chaos"
GOAL = {
    "name": "g",
    "run": "r",
    "calls": {"w": "write", "i": "idempotent"},
    "delegations": 0,
    "asked_again": 0,
}
RUN = {"status": "succeeded", "output": "edition-1 ok-i ok-w", "usage": {"tool_calls": 2}}
WRITE, UPSERT = {"event": "applied", "name": "w"}, {"event": "applied", "name": "i", "key": "k"}


@pytest.fixture(scope="module")
def checker():
    return runpy.run_path(str(CHAOS / "checker.py"))


def found(verdict):
    return [harm for harm, cases in verdict.items() if cases]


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


@pytest.mark.parametrize(
    ("runs", "harms"),
    [
        ({"r": RUN}, []),
        ({}, ["lost or stuck runs"]),
        ({"r": RUN | {"status": "running"}}, ["lost or stuck runs"]),
        ({"r": RUN | {"output": "edition-1 ok-w"}}, ["wrong results"]),
        ({"r": RUN | {"output": "ok-i ok-w"}}, ["wrong results"]),
        ({"r": RUN | {"output": "edition-1 edition-2 ok-i ok-w"}}, ["runs that changed version"]),
        ({"r": RUN | {"usage": {"tool_calls": 3}}}, ["wrong results"]),
        ({"r": RUN, "twin": RUN}, ["wrong results"]),
    ],
)
def test_the_checker_finds_harm_to_runs(checker, runs, harms):
    assert found(checker["judge_runs"]([GOAL], runs)) == harms


@pytest.mark.parametrize(
    ("ledger", "harms"),
    [
        ([WRITE, UPSERT, UPSERT, {"event": "begin", "pool": "bank", "at_once": 4}], []),
        ([WRITE, UPSERT, WRITE], ["repeated writes"]),
        ([WRITE, UPSERT, UPSERT | {"key": "another"}], ["repeated writes"]),
        ([UPSERT], ["missing writes"]),
        ([WRITE, UPSERT, {"event": "decision", "kind": "version", "run": "r"}], ["needless decisions"]),
        ([WRITE, UPSERT, {"event": "begin", "pool": "bank", "at_once": 5}], ["exceeded limits"]),
    ],
)
def test_the_checker_finds_harm_in_the_ledger(checker, ledger, harms):
    assert found(checker["judge_ledger"]([GOAL], {"bank": 4}, ledger)) == harms


def test_the_checker_finds_leaks(checker, rig):
    with rig.redis as server:
        server.client.set("triga:submitted:expiring", "", ex=600)
        server.client.set("triga:submitted:lasting", "")
        server.client.sadd("triga:slots:bank", "a call")
        verdict = checker["judge_redis"](server.client)
    assert verdict == {"leaked keys or slots": ["triga:slots:bank", "triga:submitted:lasting"]}
