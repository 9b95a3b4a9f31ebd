"""How live trials are scored."""

import math

from triga.evals.reports.page import _change
from triga.evals.scoring import format_measure


def test_an_eval_calls_an_unknown_cost_neither_better_nor_worse():
    assert format_measure("cost_usd", math.nan) == "unknown" and _change("cost_usd", 0.5, math.nan) == (
        "",
        "",
    )
