"""The scripts check every change against the table of records."""

import itertools

import pytest
from support.redis_server import RedisServer

from triga.runtime.schema.records import RECORDS


@pytest.fixture
def reported(tmp_path):
    """Returns a function that runs a script's body, and returns the faults that it reported."""
    with RedisServer(tmp_path) as redis:

        def run(body, **args):
            redis.run_script(body, **args)
            bugs = [bug.partition(": ")[2] for bug in redis.store_bugs()]
            redis.client.delete("triga:all:alerts")
            return bugs

        yield run


@pytest.mark.parametrize("kind", RECORDS)
def test_exactly_the_undeclared_transitions_are_reported(reported, kind):
    transitions = RECORDS[kind].transitions
    pairs = list(itertools.permutations(sorted({*transitions, *itertools.chain(*transitions.values())}), 2))
    move = "records.move(args.kind, {item = 'run/task', status = p[1]}, p[2])"
    body = (
        f"touched.run = {{run = {{}}}} for _, p in ipairs(args.pairs) do {move} end touched = {{}} return 1"
    )
    assert reported(body, kind=kind, pairs=pairs) == [
        f"a {kind} moved from {state} to {to}." for state, to in pairs if to not in transitions.get(state, ())
    ]


@pytest.mark.parametrize("kind", RECORDS)
def test_an_undeclared_field_is_reported_and_the_change_is_still_made_whole(reported, kind):
    record = dict.fromkeys([*RECORDS[kind].fields, "misspelt"], 1)
    write = "records.put('hash', 'field', args.record, args.kind) return 1"
    assert reported(write, kind=kind, record=record) == [f"a {kind} has the undeclared field misspelt."]
    assert reported("assert(records.get('hash', 'field').misspelt) return 1") == []
