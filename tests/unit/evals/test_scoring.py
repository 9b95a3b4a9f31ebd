"""How live trials are scored."""

import math

from triga.evals.reports.page import _change
from triga.evals.scoring import shown


def test_an_eval_calls_an_unknown_cost_neither_better_nor_worse():
    assert shown("cost_usd", math.nan) == "unknown" and _change("cost_usd", 0.5, math.nan) == ("", "")
