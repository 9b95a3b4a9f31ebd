"""The table of records is whole, and the manual draws it as it is."""

from pathlib import Path
from typing import get_args

import pytest

import triga
from triga.runtime.schema.records import NEW, RECORDS, RUN
from triga.runtime.schema.runs import ENDED, RunStatus


def following(record):
    return {state for states in record.transitions.values() for state in states}


@pytest.mark.parametrize("record", RECORDS.values(), ids=RECORDS)
def test_every_state_can_be_reached_and_can_end(record):
    assert record.transitions.keys() - following(record) == {NEW}
    can_end = following(record) - record.transitions.keys()
    for _ in record.transitions:
        can_end |= {state for state, states in record.transitions.items() if can_end.intersection(states)}
    assert record.transitions.keys() <= can_end


def test_a_runs_states_are_those_that_clients_know():
    assert following(RUN) == set(get_args(RunStatus))
    assert following(RUN) - RUN.transitions.keys() == set(ENDED)


@pytest.mark.parametrize("kind", RECORDS)
def test_the_manual_draws_the_transitions(kind):
    moves = [
        f"  {'[*]' if state == NEW else state} --> {to}\n"
        for state, states in RECORDS[kind].transitions.items()
        for to in states
    ]
    diagram = f"```mermaid\nstateDiagram-v2\n  direction LR\n{''.join(moves)}```"
    page = (Path(triga.__file__).parent / "docs/store.md").read_text()
    assert diagram in page, f"Put this in docs/store.md:\n{diagram}"
