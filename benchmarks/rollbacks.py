"""Simulates rollouts, to see how often a good candidate is rolled back, and how soon a bad one is.

python benchmarks/rollbacks.py [TRIALS]
"""

import random
import statistics
import sys
from collections.abc import Callable
from dataclasses import dataclass, field

from triga.control_plane.canary_analysis import compare, reason_to_roll_back
from triga.runtime.schema.rollouts import Tally, Thresholds

HORIZON = 2000  # runs of the candidate


@dataclass(frozen=True)
class Version:
    rates: dict[str, float] = field(default_factory=lambda: {"failures": 0.02})
    price: float = 1
    cost: Callable[[random.Random], float] = lambda chance: chance.lognormvariate(0, 1)
    turns: int = 1
    """The runs of each session. They are all alike, which is the worst case."""

    def add_session(self, tally: Tally, chance: random.Random) -> None:
        runs, cost = self.turns, self.turns * self.price * self.cost(chance)
        tally.sessions, tally.runs, tally.cost = tally.sessions + 1, tally.runs + runs, tally.cost + cost
        tally.cost_by_cost += cost**2
        tally.cost_by_runs += cost * runs
        tally.runs_by_runs += runs**2
        for trait in (trait for trait, rate in self.rates.items() if chance.random() < rate):
            tally.runs_with[trait] = tally.runs_with.get(trait, 0) + runs
            tally.sessions_with[trait] = tally.sessions_with.get(trait, 0) + 1


def runs_until_rollback(old: Version, new: Version, seed: int, horizon: int = HORIZON) -> int | None:
    """At 10%, with the default thresholds, and a look after each of the candidate's sessions."""
    chance, before, after, thresholds = random.Random(seed), Tally(), Tally(), Thresholds()
    while after.runs < horizon:
        while chance.random() >= 0.1:
            old.add_session(before, chance)
        new.add_session(after, chance)
        if reason_to_roll_back(compare(before, after, thresholds)):
            return after.runs
    return None


def _all_at(rate: float) -> dict[str, float]:
    return dict.fromkeys(("failures", "denials", "fuses"), rate)


_SPIKY = Version(cost=lambda chance: 200 if chance.random() < 0.01 else 1)
_CHATTY = Version(_all_at(0.1), turns=10)
GOOD = {
    "the same, all rates at 20%": (Version(_all_at(0.2)), Version(_all_at(0.2))),
    "the same, 1% of runs cost 200 times more": (_SPIKY, _SPIKY),
    "the same, sessions of 10 like runs": (_CHATTY, _CHATTY),
    "exactly at all four thresholds": (Version(_all_at(0.2)), Version(_all_at(0.25), price=1.5)),
}
BAD = {
    "failures from 2% to 100%": (Version(), Version({"failures": 1})),
    "failures from 2% to 50%": (Version(), Version({"failures": 0.5})),
    "failures from 2% to 20%": (Version(), Version({"failures": 0.2})),
    "failures from 2% to 12%": (Version(), Version({"failures": 0.12})),
    "three times the cost": (Version(), Version(price=3)),
}


def main(trials: int) -> None:
    for name, versions in (GOOD | BAD).items():
        ends = sorted(filter(None, (runs_until_rollback(*versions, seed) for seed in range(trials))))
        took = f", after {statistics.median(ends):g} runs (p95 {ends[len(ends) * 95 // 100]})" if ends else ""
        print(f"{name}: {len(ends)} of {trials} rolled back{took}", flush=True)


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 300)
