"""Renders two sets of scorecards side by side, as one HTML page that loads nothing and runs no script."""

import math
from collections.abc import Iterator, Mapping, Sequence
from html import escape
from importlib.resources import files

from ...tools.results import to_text
from ..scoring import COSTS, Scorecard, format_measure, measures_of

Sides = Mapping[str, Sequence[Scorecard]]
"""Two sets of scorecards for the same cases, by name."""

_CSP = "default-src 'none'; style-src 'unsafe-inline'"
_MAX_TEXT = 4000


def summary_rows(sides: Sides) -> Iterator[tuple[str, str, str, str, str]]:
    """Yields each measure with its two values, the change, and a verdict: `better`, `worse` or empty."""
    passed = [sum(card.passed for card in cards) for cards in sides.values()]
    total = len(next(iter(sides.values())))
    yield "passed", f"{passed[0]} of {total}", f"{passed[1]} of {total}", *_change("passed", *passed)
    old, new = (measures_of([t for card in cards for t in card.trials]) for cards in sides.values())
    for name in old:
        yield (
            name,
            format_measure(name, old[name]),
            format_measure(name, new[name]),
            *_change(name, old[name], new[name]),
        )


def _change(name: str, old: float, new: float) -> tuple[str, str]:
    if format_measure(name, old) == format_measure(name, new) or math.isnan(old + new):
        return "", ""
    verdict = "better" if (new < old) == (name in COSTS) else "worse"
    if name in COSTS:
        return f"{new / old - 1:+.0%}" if old else f"+{format_measure(name, new)}", verdict
    return f"{new - old:+.{0 if name == 'passed' else 2}f}", verdict


def comparison_page(sides: Sides, note: str = "") -> str:
    names = list(map(escape, sides))
    pairs = sorted(zip(*sides.values(), strict=True), key=lambda p: (p[1].passed - p[0].passed, p[1].passed))
    rows = "".join(
        f"<tr><th>{escape(name)}</th><td>{old}</td><td>{new}</td><td class='{verdict}'>{change}</td></tr>"
        for name, old, new, change, verdict in summary_rows(sides)
    )
    return f"""<!doctype html>
<html lang="en"><head><meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="{_CSP}">
<title>{names[0]} and {names[1]}</title>
<style>{(files("triga.evals.reports") / "page.css").read_text()}</style></head>
<body><h1>{names[0]} <span class="dim">and</span> {names[1]}</h1>
<p class="dim">Cases: {len(pairs)}. Trials of each: {len(pairs[0][0].trials)}.
Figures are means for one trial, with recorded tools. {escape(note)}</p>
<table><tr><th></th><th>{names[0]}</th><th>{names[1]}</th><th>Change</th></tr>{rows}</table>
<h2>Cases</h2>
{"".join(_case(names, *pair) for pair in pairs)}
</body></html>
"""


def _case(names: Sequence[str], old: Scorecard, new: Scorecard) -> str:
    case, states = old.worst.case, ("fails on both", "now passes", "now fails", "passes on both")
    tone = "" if old.passed == new.passed else "better" if new.passed else "worse"
    expected = case.expect.mentions or case.expect.error or case.expect.answer
    return f"""<details{"" if old.passed and new.passed else " open"}>
<summary><b>{escape(str(old.path))}</b>
<span class="{tone}">{states[2 * old.passed + new.passed]}</span></summary>
<dl><dt>Goal</dt><dd>{_text(case.goal or case.input)}</dd><dt>Expected</dt><dd>{_text(expected)}</dd></dl>
<div class="sides">{_side(names[0], old)}{_side(names[1], new)}</div></details>"""


def _side(name: str, card: Scorecard) -> str:
    worst = card.worst
    figures = "".join(
        f"<li class='{'worse' if measure in card.too_low else ''}'>"
        f"<span class='dim'>{escape(measure)}</span> {format_measure(measure, value)}</li>"
        for measure, value in measures_of(card.trials).items()
    )
    outcome = f"Failed with {worst.error.code}. {worst.error.message}" if worst.error else worst.answer
    calls = {"Did not call": worst.missing, "Also called": worst.unexpected}
    path = "".join(
        f"<p>{how} <code>{_text(call)}</code></p>" for how, each in calls.items() for call in each[:20]
    )
    which = " <span class='dim'>(means, and its worst trial)</span>" if len(card.trials) > 1 else ""
    answer = f"<blockquote>{_text(outcome)}</blockquote>"
    return f"<section><h3>{name}{which}</h3><ul>{figures}</ul>{answer}{path}</section>"


def _text(value: object) -> str:
    text = to_text(value)
    return escape(text if len(text) <= _MAX_TEXT else f"{text[:_MAX_TEXT]}…")
