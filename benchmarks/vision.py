"""Asks a real vision model about charts that a tool draws, and about the same charts withheld.

    python benchmarks/vision.py --url http://127.0.0.1:8080/v1 --model NAME

Any OpenAI-compatible server will do. If it needs a key, set TRIGA_MODEL_KEY. A script makes the tool call,
since a small model cannot, and the real model takes over from the tool's result.
"""

import argparse
import time
from io import BytesIO

from matplotlib.figure import Figure
from report import table

from triga import Agent, App, Context, ContextStrategy, File, Model, call, tool
from triga.testing import ScriptedModel, TestApp

TOWNS = ["Oslo", "Lima", "Cairo"]
SALES = [(90, 30, 45), (25, 80, 40), (35, 20, 95), (70, 15, 30), (40, 100, 20), (10, 35, 75)]
QUESTION = "Which town has the tallest bar in the chart?"


def app_for(sales: tuple[int, ...], model: Model, *, shows_files: bool) -> App:
    @tool(effect="read")
    def draw_sales(ctx: Context) -> File:
        """Draw a bar chart of each town's sales."""
        figure = Figure(figsize=(5, 4))
        axes = figure.subplots()
        axes.bar(TOWNS, sales)
        axes.set_title("Sales by town")
        axes.tick_params(labelsize=16)
        figure.savefig(content := BytesIO(), format="png")
        return ctx.files.save("sales.png", content.getvalue())

    agent = Agent("analyst", tools=[draw_sales], context=ContextStrategy(files=shows_files))
    return App(agent, model=[ScriptedModel(call("draw_sales")), model])


def ask(sales: tuple[int, ...], model: Model, *, shows_files: bool) -> str:
    with TestApp(app_for(sales, model, shows_files=shows_files)) as client:
        started = time.monotonic()
        run = client.run(QUESTION, limits={"timeout": 600})
        answer = run.error.message if run.error else " ".join(run.output.split())
        return f"{answer} ({run.usage.input_tokens} tokens in, {time.monotonic() - started:.0f} s)"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--url", required=True)
    parser.add_argument("--model", required=True, help="The server's name for the model.")
    parser.add_argument("--tool-mode", choices=["native", "prompted"], default="native")
    options = parser.parse_args()
    model = Model(
        f"compat:{options.model}",
        base_url=options.url,
        tool_mode=options.tool_mode,
        vision=True,
        temperature=0,
        max_tokens=40,
    )
    rows = (
        [TOWNS[sales.index(max(sales))], *(ask(sales, model, shows_files=shows) for shows in (True, False))]
        for sales in SALES
    )
    table(QUESTION, ["Right answer", "Shown the chart", "Given only its name"], rows)


if __name__ == "__main__":
    main()
