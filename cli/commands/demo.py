"""`triga demo`, which runs `examples/weekly_report`."""

from importlib.util import find_spec
from pathlib import Path
from typing import Annotated

import typer

from .. import options as o
from ..render.terminal import log, reserve_stdout

_DEMO_EXTRA = {"matplotlib": "matplotlib", "python-docx": "docx"}  # package: module


def demo(
    file: Annotated[
        Path | None, o.option("file", "CSV", "Sales, with date, region, product, units and revenue.")
    ] = None,
    out: o.Out = Path(),
    model: o.Model = None,
    inline: o.Inline = False,
    keep: o.Keep = False,
    as_json: o.Json = False,
    data: o.Data = None,
) -> None:
    """Turn a sales CSV into a Word report. It needs no API key."""
    from ...errors import RequestError, Unavailable

    if missing := [package for package, module in _DEMO_EXTRA.items() if find_spec(module) is None]:
        raise Unavailable(f"The demo needs {' and '.join(missing)}. Run: pip install 'triga[demo]'")

    from ...examples.weekly_report.app import GOAL, SAMPLE, build_app
    from ...examples.weekly_report.reading import MAX_BYTES, read_sales
    from ...examples.weekly_report.sales import SalesError
    from ...runtime.settings import read_settings
    from ..goals import read_file, read_goal
    from ..local_stack import run_once
    from ..render.outcome import Reporter

    reporter = Reporter(out, as_json)
    reserve_stdout()
    blueprint, settings = build_app(model)._blueprint, read_settings(data=data)
    if file is None:
        log("The sales are sample data. Pass your own with --file.")
    path = file or SAMPLE
    goal = read_goal(GOAL, files=[path], untrusted=None if file else False)
    try:
        read_sales(read_file(path, MAX_BYTES + 1))
    except SalesError as error:
        raise RequestError(f"{path}: {error}") from None
    raise typer.Exit(
        run_once(blueprint, None, settings, lambda client: client.submit(**goal), reporter, inline, keep)
    )
