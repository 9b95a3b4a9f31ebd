"""What `triga rollout` does, and the options that stage a deploy."""

from collections.abc import Callable
from typing import Any

from pydantic import ValidationError

from ..client.admin import Admin
from ..errors import RequestError, explain
from ..runtime.schema.rollouts import Measure, Staging, Thresholds
from ..runtime.schema.status import RolloutView
from .places import Search
from .terminal import answer, answer_json, answer_table, one_line

_VERDICTS = {
    "unwatched": None,
    "too_few": "too few runs",
    "within": "within",
    "unsure": "past, but may be chance",
    "past": "past",
}


def audience_of(
    percent: float | None, users: list[str] | None, scopes: list[str] | None, tenants: list[str] | None
) -> dict[str, Any]:
    if percent is not None and not 0 <= percent <= 100:
        raise RequestError(f"--percent is from 0 to 100, not {percent:g}.")
    given = {"percent": percent, "users": users, "scopes": scopes, "tenants": tenants}
    return {name: value for name, value in given.items() if value not in (None, [])}


def staging_of(audience: dict[str, Any], thresholds: list[str]) -> Staging | None:
    if not audience:
        if thresholds:
            raise RequestError("--threshold needs an audience: --percent, --user, --scope or --tenant.")
        return None
    try:
        return Staging.model_validate({"audience": audience, "thresholds": dict(map(_threshold, thresholds))})
    except ValidationError as error:
        raise RequestError(explain(error)) from None


def _threshold(text: str) -> tuple[str, str | None]:
    name, _, value = (part.strip() for part in text.lower().replace("min-runs", "min_runs").partition("="))
    if name not in Thresholds.model_fields or not value:
        names = ", ".join(Thresholds.model_fields)
        raise RequestError(f"--threshold takes NAME=N or NAME=off, not {text!r:.40}. The names are: {names}.")
    return name, None if value == "off" else value.removesuffix("%")


def show(search: Search, ask: Callable[[Admin], RolloutView | None], *, as_json: bool) -> None:
    with search.service() as place:
        rollout = ask(place.client.admin)
    if as_json:
        return answer_json(rollout and rollout.model_dump(mode="json"))
    if not rollout:
        return answer("There has been no rollout. Start one with `triga deploy APP --percent N`.")
    answer(one_line(_headline(rollout), 2000) + "\n\n")
    old, new = dict(rollout.baseline_runs), dict(rollout.candidate_runs)
    counts = [[name, f"{old[name]:,}", f"{new[name]:,}", None, None] for name in old]
    heading = ["measure", "baseline", "candidate", "threshold", "verdict"]
    return answer_table(heading, counts + [_row(measure) for measure in rollout.measures])


def _headline(rollout: RolloutView) -> str:
    if rollout.ended_at is None:
        rest = f"{rollout.baseline} takes the rest"
        return f"Version {rollout.version} takes the new goals of {rollout.audience}; {rest}."
    ending = f"{rollout.state.replace('_', ' ')} at {rollout.ended_at.astimezone():%Y-%m-%d %H:%M:%S}"
    return f"Version {rollout.version} was {ending}. {rollout.reason or ''}"


def _row(measure: Measure) -> list[str | None]:
    figure, margin = ("${:.4f}", "+{:g}%") if measure.name == "cost" else ("{:.1f}%", "+{:g} points")
    if measure.name.startswith("tool:"):
        margin = "±{:g} points"
    cells = [(figure, measure.baseline), (figure, measure.candidate), (margin, measure.threshold)]
    shown = [None if value is None else form.format(value) for form, value in cells]
    return [measure.name, *shown, _VERDICTS[measure.verdict]]
