"""Decides whether a candidate version is worse than its baseline by more than the thresholds. It has no I/O.

The comparison is repeated every second, so a fixed-sample test would sooner or later fire by chance. These
sequential tests bound the chance of ever doing so. Their unit is the session, since a session's runs are
alike and all go to one version.
"""

import math
from collections.abc import Callable

from ..runtime.schema.rollouts import Measure, Rollout, Tally, Thresholds

FALSE_ALARM_RATE = 0.01
"""The highest probability that a version within its thresholds is rolled back, however long it runs."""

_ALPHA = FALSE_ALARM_RATE / 5  # for each of failures, denials, fuses, cost and the tools together
_MIN_SESSIONS_FOR_COST = 20
_OUTCOME_PHRASES = {"failures": "failed", "denials": "had a call denied", "fuses": "blew a fuse"}

Count = tuple[int, int]  # hits, total


def measures_of(rollout: Rollout) -> list[Measure]:
    return compare(rollout.tallies[rollout.baseline], rollout.tallies[rollout.version], rollout.thresholds)


def compare(old: Tally, new: Tally, thresholds: Thresholds) -> list[Measure]:
    has_enough = min(old.sessions, new.sessions) >= thresholds.min_runs
    tools = sorted(name for name in {*old.runs_with, *new.runs_with} if name not in _OUTCOME_PHRASES)

    def compare_rate(name: str, points: float | None, alpha: float) -> Measure:
        before, after = (_per_run(tally, 100 * tally.runs_with.get(name, 0)) for tally in (old, new))
        rise = (after or 0) - (before or 0)
        low, high = (new, old) if name in tools and rise < 0 else (old, new)
        counts = [(tally.sessions_with.get(name, 0), tally.sessions) for tally in (low, high)]
        return with_verdict(
            Measure(name=name, baseline=before, candidate=after, threshold=points, verdict="within"),
            abs(rise) if name in tools else rise,
            lambda margin: _evidence_of_rise(counts[0], counts[1], margin) > -math.log(alpha),
        )

    def compare_cost() -> Measure:
        before, after = None if old.unpriced else _per_run(old, old.cost), _per_run(new, new.cost)
        # A rise in percent is undefined if the baseline's cost is zero or unknown.
        percent = None if before == 0 or old.unpriced else thresholds.cost
        result = with_verdict(
            Measure(name="cost", baseline=before, candidate=after, threshold=percent, verdict="within"),
            100 * ((after or 0) / before - 1) if before else 0,
            lambda margin: _costs_significantly_more(old, new, 1 + margin),
        )
        if new.unpriced and result.verdict != "past":  # a partial cost can fail a version, but not pass it
            result.candidate, result.verdict = None, "unwatched"
        return result

    def with_verdict(result: Measure, rise: float, is_significant: Callable[[float], bool]) -> Measure:
        if result.threshold is None:
            result.verdict = "unwatched"
        elif not has_enough:
            result.verdict = "too_few"
        elif rise > result.threshold + 1e-6:  # sums of costs are rounded
            result.verdict = "past" if is_significant(result.threshold / 100) else "unsure"
        return result

    return [
        *(compare_rate(name, getattr(thresholds, name), _ALPHA) for name in _OUTCOME_PHRASES),
        compare_cost(),
        *(compare_rate(name, thresholds.tools, _ALPHA / len(tools)) for name in tools),
    ]


def reason_to_roll_back(measures: list[Measure]) -> str | None:
    return " ".join(_describe(measure) for measure in measures if measure.verdict == "past") or None


def _describe(measure: Measure) -> str:
    before, after, most = measure.baseline, measure.candidate, measure.threshold
    if measure.name == "cost":
        return f"A run cost ${after:.4g}, against ${before:.4g}; the threshold is {most:g}% more."
    did = _OUTCOME_PHRASES.get(measure.name) or f"called {measure.name.removeprefix('tool:')}"
    return f"{after:.1f}% of its runs {did}, against {before:.1f}%; the threshold is {most:g} points."


def _per_run(tally: Tally, total: float) -> float | None:
    return total / tally.runs if tally.runs else None


def _evidence_of_rise(low: Count, high: Count, margin: float) -> float:
    """Returns the log likelihood ratio of any two rates against the likeliest two within `margin`.

    If the true rates are within it, the ratio is at most a martingale of mean 1. By Ville's inequality, its
    chance of ever reaching 1/x is then at most x.
    """
    if high[0] / high[1] - low[0] / low[1] <= margin:
        return -math.inf

    def fit(rate: float) -> float:
        return _log_likelihood(low, rate) + _log_likelihood(high, rate + margin)

    least, most = 0.0, 1 - margin
    for _ in range(45):  # a ternary search, since `fit` is concave
        third = (most - least) / 3
        if fit(least + third) < fit(most - third):
            least += third
        else:
            most -= third
    return _log_mixture(low) + _log_mixture(high) - fit((least + most) / 2)


def _log_likelihood(count: Count, rate: float) -> float:
    hits, total = count
    return hits * math.log(max(rate, 1e-300)) + (total - hits) * math.log(max(1 - rate, 1e-300))


def _log_mixture(count: Count) -> float:
    """Returns the log of the likelihood, averaged over every rate under Jeffreys' prior."""
    hits, total = count
    log_beta = math.lgamma(hits + 0.5) + math.lgamma(total - hits + 0.5) - math.lgamma(total + 1)
    return log_beta - math.log(math.pi)


def _costs_significantly_more(old: Tally, new: Tally, factor: float) -> bool:
    """Tests Robbins' normal-mixture boundary. Costs are unbounded, so it needs near-normal sample means."""
    sessions = min(old.sessions, new.sessions)
    excess = new.cost / new.runs - factor * old.cost / old.runs
    variance = _variance_of_mean(new) + factor**2 * _variance_of_mean(old)
    boundary = (1 + 1 / sessions) * (math.log(1 + sessions) - 2 * math.log(_ALPHA))
    return sessions >= _MIN_SESSIONS_FOR_COST and excess**2 > boundary * variance


def _variance_of_mean(tally: Tally) -> float:
    mean = tally.cost / tally.runs
    squares = tally.cost_by_cost - 2 * mean * tally.cost_by_runs + mean**2 * tally.runs_by_runs
    return max(squares, 0) / tally.runs**2
