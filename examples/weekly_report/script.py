"""The demo's scripted model. Like a language model, it knows only its prompt and its tools' results.

It makes one mistake on purpose, to show a replan: the writer first gives a made-up path for the chart.
"""

import contextlib
import json
import re
from decimal import ROUND_HALF_UP, Decimal
from typing import Any

from triga.testing import Prompt, ScriptedModel, call

from .sales import Figures, Overview, RegionFigures

BAD_PATH = "charts/revenue.png"
_COMMENT_ON = "Comment on the region "
_FIX = "Give the chart by its file's id."


def scripted_model() -> ScriptedModel:
    return ScriptedModel(
        planner=[call("week_overview"), _plan],
        analyst=[_look_up_region, _comment],
        illustrator=[call("revenue_chart"), _return_chart],
        writer=[call("week_overview"), _write, _return_report],
        inspector=[_accept_report],
    )


def _plan(prompt: Prompt) -> dict[str, Any]:
    regions = Overview(**prompt.results[0]).regions
    tasks: list[dict[str, Any]] = [
        {"id": f"region-{number}", "agent": "analyst", "instruction": f"{_COMMENT_ON}{region}"}
        for number, region in enumerate(regions, 1)
    ]
    tasks.append({"id": "chart", "agent": "illustrator", "instruction": "Draw the revenue chart."})
    report = {"id": "report", "agent": "writer", "needs": [task["id"] for task in tasks]}
    if prompt.task == "plan.1":
        return {"tasks": [*tasks, report | {"instruction": "Write the report."}]}
    return {"tasks": [report | {"instruction": f"Write the report again. {_FIX}"}]}


def _look_up_region(prompt: Prompt) -> Any:
    return call("region_sales", region=prompt.text.partition(_COMMENT_ON)[2].partition("\n")[0])


def _comment(prompt: Prompt) -> dict[str, str]:
    figures = RegionFigures(**prompt.results[0])
    sentences = [f"{figures.region} {_performance(figures)}."]
    if figures.share_percent is not None:
        sentences.append(f"That is {figures.share_percent}% of the week's revenue.")
    if figures.best_product:
        sentences.append(f"Its best product was {figures.best_product}.")
    return {"region": figures.region, "text": " ".join(sentences)}


def _return_chart(prompt: Prompt) -> dict[str, str]:
    return {"value": prompt.results[0]["id"]}


def _write(prompt: Prompt) -> Any:
    chart = _objects_in(prompt, "media_type")[-1]["id"] if _FIX in prompt.text else BAD_PATH
    return call("write_report", chart=chart, summary=_summary(prompt), comments=_objects_in(prompt, "text"))


def _return_report(prompt: Prompt) -> dict[str, str]:
    return {"summary": _summary(prompt), "document": prompt.results[1]["id"]}


def _accept_report(prompt: Prompt) -> dict[str, Any]:
    return {"answer": _objects_in(prompt, "document")[-1], "gaps": []}


def _summary(prompt: Prompt) -> str:
    week = Overview(**prompt.results[0])
    who = week.regions[0] if len(week.regions) == 1 else f"The {len(week.regions)} regions"
    best = f" The best product by revenue was {week.best_product}." if week.best_product else ""
    return f"{who} {_performance(week)}.{best}"


def _performance(figures: Figures) -> str:
    revenue, change = figures.revenue.quantize(Decimal("0.01"), ROUND_HALF_UP), figures.change_percent
    sold = f"sold {figures.units:,} unit{'' if figures.units == 1 else 's'} for {revenue:,}"
    if change is None:
        return sold
    trend = f"{'up' if change > 0 else 'down'} {abs(change)}% on" if change else "level with"
    return f"{sold}, {trend} the previous week"


def _objects_in(prompt: Prompt, key: str) -> list[dict[str, Any]]:
    """Returns the JSON objects that end lines of the prompt and have this key."""
    found = []
    for text in re.findall(r'\{".*\}$', prompt.text, re.MULTILINE):
        with contextlib.suppress(ValueError):
            found.append(json.loads(text))
    return [each for each in found if key in each]
