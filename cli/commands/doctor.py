"""`triga doctor`. Its checks are in `diagnostics.py`."""

from dataclasses import asdict
from typing import Annotated

import typer

from .. import options as o
from ..render.terminal import echo, echo_json, one_line


def doctor(
    app: Annotated[str | None, o.argument("[APP]", "Also check it, and its models.")] = None,
    model: o.Model = None,
    as_json: o.Json = False,
    url: o.Url = None,
    data: o.Data = None,
) -> None:
    """Say what is wrong with this set-up, and how to mend it. Exits with 1 on a fault."""
    from ..diagnostics import diagnose, run_check

    findings = list(run_check("settings", diagnose, app, model, url, data))
    if as_json:
        echo_json(list(map(asdict, findings)))
    else:
        echo("\n".join(f"{each.level:8}{each.subject:14}{one_line(each.text, 1000)}" for each in findings))
    raise typer.Exit(1 if any(each.level == "fault" for each in findings) else 0)
