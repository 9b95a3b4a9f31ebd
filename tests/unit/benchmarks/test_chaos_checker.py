"""The chaos run's checker finds each kind of harm."""

import runpy

import pytest
from support.paths import BENCHMARKS

CHAOS = BENCHMARKS / "chaos"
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
