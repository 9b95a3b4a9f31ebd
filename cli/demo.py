"""`triga demo`: the weekly report."""

from pathlib import Path

from ..errors import RequestError
from ..examples.weekly_report.app import GOAL, SAMPLE, build_app
from ..examples.weekly_report.reading import MAX_BYTES, read_sales
from ..examples.weekly_report.sales import SalesError
from ..runtime.settings import read_settings
from .goals import read_file, read_goal
from .local import run_goal
from .outcome import Delivery
from .terminal import claim_stdout, say


def run_demo(
    file: Path | None, model: str | None, data: Path | None, delivery: Delivery, *, inline: bool, keep: bool
) -> int:
    claim_stdout()
    blueprint, settings = build_app(model)._blueprint, read_settings(data=data)
    if file is None:
        say("The sales are sample data. Pass your own with --file.")
    path = file or SAMPLE
    goal = read_goal(GOAL, files=[path], untrusted=None if file else False)
    try:
        read_sales(read_file(path, MAX_BYTES + 1))
    except SalesError as error:
        raise RequestError(f"{path}: {error}") from None
    return run_goal(blueprint, None, settings, goal, delivery, inline=inline, keep=keep)
