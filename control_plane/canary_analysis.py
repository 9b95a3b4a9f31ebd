"""Says whether a candidate is worse than its baseline by more than the thresholds. It has no I/O.

The question is put again every second, so a test for one fixed sample would sooner or later say yes by
chance. These tests bound the chance of ever doing so. Their unit is the session, since its runs are alike
and all go to one version.
"""

import math
from collections.abc import Callable

from ..runtime.schema.rollouts import Measure, Rollout, Tally, Thresholds

FALSE_ALARMS = 0.01
"""The most often that a version within its thresholds is rolled back, however long it is watched."""

_CHANCE = FALSE_ALARMS / 5  # for each of failures, denials, fuses, cost and the tools together
_LEAST_FOR_A_MEAN = 20
_WORDS = {"failures": "failed", "denials": "had a call denied", "fuses": "blew a fuse"}

Count = tuple[int, int]
"""So many, out of so many."""


def measures_of(rollout: Rollout) -> list[Measure]:
    return compare(rollout.tallies[rollout.baseline], rollout.tallies[rollout.version], rollout.thresholds)


def compare(old: Tally, new: Tally, thresholds: Thresholds) -> list[Measure]:
    has_enough = min(old.sessions, new.sessions) >= thresholds.min_runs
    tools = sorted(name for name in {*old.runs_with, *new.runs_with} if name not in _WORDS)

    def share(name: str, points: float | None, chance: float) -> Measure:
        before, after = (_per_run(tally, 100 * tally.runs_with.get(name, 0)) for tally in (old, new))
        rise = (after or 0) - (before or 0)
        low, high = (new, old) if name in tools and rise < 0 else (old, new)
        counts = [(tally.sessions_with.get(name, 0), tally.sessions) for tally in (low, high)]
        return measure(
            Measure(name=name, baseline=before, candidate=after, threshold=points, verdict="within"),
            abs(rise) if name in tools else rise,
            lambda margin: _evidence_of_rise(counts[0], counts[1], margin) > -math.log(chance),
        )

    def cost() -> Measure:
        before, after = None if old.unpriced else _per_run(old, old.cost), _per_run(new, new.cost)
        # Nothing is a percentage above nothing, or above what is not known.
        percent = None if before == 0 or old.unpriced else thresholds.cost
        found = measure(
            Measure(name="cost", baseline=before, candidate=after, threshold=percent, verdict="within"),
            100 * ((after or 0) / before - 1) if before else 0,
            lambda margin: _surely_costs_more(old, new, 1 + margin),
        )
        if new.unpriced and found.verdict != "past":  # a part of its cost can condemn it, but not clear it
            found.candidate, found.verdict = None, "unwatched"
        return found

    def measure(found: Measure, rise: float, is_sure: Callable[[float], bool]) -> Measure:
        if found.threshold is None:
            found.verdict = "unwatched"
        elif not has_enough:
            found.verdict = "too_few"
        elif rise > found.threshold + 1e-6:  # sums of costs are rounded
            found.verdict = "past" if is_sure(found.threshold / 100) else "unsure"
        return found

    return [
        *(share(name, getattr(thresholds, name), _CHANCE) for name in _WORDS),
        cost(),
        *(share(name, thresholds.tools, _CHANCE / len(tools)) for name in tools),
    ]


def reason_to_roll_back(measures: list[Measure]) -> str | None:
    return " ".join(_in_words(measure) for measure in measures if measure.verdict == "past") or None


def _in_words(measure: Measure) -> str:
    before, after, most = measure.baseline, measure.candidate, measure.threshold
    if measure.name == "cost":
        return f"A run cost ${after:.4g}, against ${before:.4g}; the threshold is {most:g}% more."
    did = _WORDS.get(measure.name) or f"called {measure.name.removeprefix('tool:')}"
    return f"{after:.1f}% of its runs {did}, against {before:.1f}%; the threshold is {most:g} points."


def _per_run(tally: Tally, total: float) -> float | None:
    return total / tally.runs if tally.runs else None


def _evidence_of_rise(low: Count, high: Count, margin: float) -> float:
    """The log of a likelihood ratio: any two rates, against the likeliest two that are within `margin`.

    If the true rates are within it, the ratio is at most a martingale of mean 1. By Ville's inequality, its
    chance of ever reaching 1/x is then at most x.
    """
    if high[0] / high[1] - low[0] / low[1] <= margin:
        return -math.inf

    def fit(rate: float) -> float:
        return _log_likelihood(low, rate) + _log_likelihood(high, rate + margin)

    least, most = 0.0, 1 - margin
    for _ in range(45):  # it is concave
        third = (most - least) / 3
        least, most = (
            (least + third, most) if fit(least + third) < fit(most - third) else (least, most - third)
        )
    return _log_mixture(low) + _log_mixture(high) - fit((least + most) / 2)


def _log_likelihood(count: Count, rate: float) -> float:
    hits, total = count
    return hits * math.log(max(rate, 1e-300)) + (total - hits) * math.log(max(1 - rate, 1e-300))


def _log_mixture(count: Count) -> float:
    """The likelihood, averaged over every rate by Jeffreys' prior."""
    hits, total = count
    return (
        math.lgamma(hits + 0.5) + math.lgamma(total - hits + 0.5) - math.lgamma(total + 1) - math.log(math.pi)
    )


def _surely_costs_more(old: Tally, new: Tally, factor: float) -> bool:
    """Robbins' normal-mixture boundary. Costs have no upper bound, so it holds only as their means do."""
    sessions = min(old.sessions, new.sessions)
    excess = new.cost / new.runs - factor * old.cost / old.runs
    variance = _variance_of_mean(new) + factor**2 * _variance_of_mean(old)
    boundary = (1 + 1 / sessions) * (math.log(1 + sessions) - 2 * math.log(_CHANCE))
    return sessions >= _LEAST_FOR_A_MEAN and excess**2 > boundary * variance


def _variance_of_mean(tally: Tally) -> float:
    mean = tally.cost / tally.runs
    squares = tally.cost_by_cost - 2 * mean * tally.cost_by_runs + mean**2 * tally.runs_by_runs
    return max(squares, 0) / tally.runs**2
