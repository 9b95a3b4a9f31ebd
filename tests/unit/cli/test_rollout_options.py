"""The options of a staged deploy."""

import pytest

from triga import RequestError
from triga.cli.commands.deploy import audience_of, staging_of


@pytest.mark.parametrize(
    ("percent", "thresholds", "phrase"),
    [
        (None, ["cost=9"], "needs an audience"),
        (0, [], "above 0"),
        (float("nan"), [], "from 0 to 100"),
        (5, ["speed=1"], "The names are"),
        (5, ["failures=many"], "thresholds.failures"),
        (5, ["min_runs=off"], "thresholds.min_runs"),
    ],
)
def test_wrong_options_are_named(percent, thresholds, phrase):
    with pytest.raises(RequestError, match=phrase):
        staging_of(audience_of(percent, None, None, None), thresholds)
