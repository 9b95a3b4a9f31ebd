"""Asks a real vision model about charts that a tool draws.

    python benchmarks/vision.py --url http://127.0.0.1:8080/v1 --model NAME

Any OpenAI-compatible server will do. If it needs a key, set TRIGA_MODEL_KEY. A script makes the tool call,
since a small model cannot, and the real model takes over from the tool's result. For comparison, each chart
is also given as the run's file, and withheld.
"""

import argparse
import tempfile
from collections.abc import Iterator
from io import BytesIO
from pathlib import Path
from typing import NamedTuple

from matplotlib.figure import Figure
from report import table

from triga import Agent, App, Context, ContextStrategy, File, Model, call, tool
from triga.testing import ScriptedModel, TestApp

TOWNS = ["Oslo", "Lima", "Cairo"]
WAYS = {"result": "As a tool's result", "file": "As the run's file", "withheld": "Withheld"}
_LIMITS = {"timeout": 600, "turns": 2}


class Chart(NamedTuple):
    title: str
    colour: str
    values: tuple[int, ...]

    def drawn(self) -> bytes:
        figure = Figure(figsize=(5, 4))
        axes = figure.subplots()
        axes.bar(TOWNS, self.values, color=self.colour)
        axes.set_title(self.title, size=18)
        axes.tick_params(labelsize=16)
        figure.savefig(content := BytesIO(), format="png")
        return content.getvalue()

    def questions(self) -> dict[str, str]:
        return {
            "What is the title written at the top of the chart?": self.title,
            "What colour are the bars in the chart?": self.colour,
            "Which town has the tallest bar in the chart?": TOWNS[self.values.index(max(self.values))],
        }


CHARTS = [
    Chart("Kettles sold", "red", (90, 30, 45)),
    Chart("Rainy days", "green", (25, 80, 40)),
    Chart("Bus tickets", "purple", (35, 20, 95)),
]


def answers(chart: Chart, model: Model, way: str) -> Iterator[str]:
    @tool(effect="read")
    def draw(ctx: Context) -> File:
        """Draw the chart."""
        return ctx.files.save("chart.png", chart.drawn())

    context = ContextStrategy(files=way != "withheld")
    agent = Agent("analyst", tools=[] if way == "file" else [draw], context=context)
    app = App(agent, model=model if way == "file" else [ScriptedModel(call("draw")), model])
    with TestApp(app) as client, tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "chart.png")).write_bytes(chart.drawn())
        for question in chart.questions():
            run = client.run(question, files=[path] if way == "file" else [], limits=_LIMITS)
            yield f"({run.error.code})" if run.error else " ".join(run.output.split())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--url", required=True)
    parser.add_argument("--model", required=True, help="The server's name for the model.")
    options = parser.parse_args()
    model = Model(f"compat:{options.model}", base_url=options.url, vision=True, temperature=0, max_tokens=100)
    rows = []
    for chart in CHARTS:
        columns = [list(answers(chart, model, way)) for way in WAYS]
        rows += ([*asked, *given] for asked, *given in zip(chart.questions().items(), *columns, strict=True))
    table("Answers", ["Question", "Right answer", *WAYS.values()], rows)


if __name__ == "__main__":
    main()
