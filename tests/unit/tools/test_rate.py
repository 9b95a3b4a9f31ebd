"""Writing a rate."""

import pytest

from triga.tools.rate import Rate


@pytest.mark.parametrize(
    ("text", "same"), [("10/s", "10 per Second"), ("3/10s", "3 / 10 s"), ("5/min", "5/60s")]
)
def test_a_rate_may_be_spelt_in_several_ways(text, same):
    assert str(Rate.of(same, "")) == text
