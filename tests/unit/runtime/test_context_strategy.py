"""Defining a context strategy."""

import pytest

from triga import ContextStrategy, DefinitionError


@pytest.mark.parametrize(
    "options", [{"kind": "all"}, {"tokens": 10}, {"kind": "window", "model": "compat:m"}]
)
def test_a_wrong_strategy_is_refused(options):
    with pytest.raises(DefinitionError):
        ContextStrategy(**options)
