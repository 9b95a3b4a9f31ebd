"""`triga undo`."""

from typing import TYPE_CHECKING, Annotated

import typer

from .. import options as o

if TYPE_CHECKING:
    from ...client.sync_client import Client, Run


def undo(
    run_id: o.RunId,
    app: Annotated[str | None, o.option("app", "APP", "Run the undo here, not on a service.")] = None,
    model: o.Model = None,
    inline: o.Inline = False,
    as_json: o.Json = False,
    url: o.Url = None,
    data: o.Data = None,
) -> None:
    """Undo the writes of a run that has ended, the latest first. No write is undone twice."""
    from ...errors import RequestError
    from ..follow import follow_run
    from ..render.outcome import Reporter

    def start(client: "Client") -> "Run":
        return client.get(run_id).undo(wait=0)

    reporter = Reporter(None, as_json)
    if app:
        from ...runtime.settings import read_settings
        from ..apps import load_app
        from ..local_stack import run_once

        raise typer.Exit(
            run_once(load_app(app, model), app, read_settings(data=data), start, reporter, inline)
        )
    with o.locate(url, data).run(run_id) as (_, target):
        if not target.has_workers:
            raise RequestError("No service is running on that data. Start one, or name the app: --app app.py")
        raise typer.Exit(follow_run(start(target.client), target, reporter))
