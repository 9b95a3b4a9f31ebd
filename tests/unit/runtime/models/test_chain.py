"""Defining a chain of models."""

import pytest

from triga import Agent, App, DefinitionError


@pytest.mark.parametrize(
    "chain", [[], ["person"], [len], ["compat:a", "person", len], ["compat:a", lambda: None], ["compat:a", 3]]
)
def test_a_wrong_chain_is_refused(chain):
    with pytest.raises(DefinitionError):
        App(Agent("clerk"), model=chain)
