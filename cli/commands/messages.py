"""`triga signal` and `triga send`, which pass something to a run that has begun."""

from typing import Annotated

from .. import options as o
from ..render.terminal import echo


def signal(
    run_id: o.RunId,
    name: Annotated[str, o.argument("NAME", "What the workflow waits for.")],
    value: Annotated[str | None, o.option("value", "VALUE", "JSON, or else text.")] = None,
    key: Annotated[str | None, o.option("idempotency-key", "KEY", "A repeat counts once.")] = None,
    url: o.Url = None,
    data: o.Data = None,
) -> None:
    """Send a workflow a signal. It is kept until the workflow waits for it."""
    from ..goals import json_or_text
    from ..render.outcome import log_next_steps

    with o.locate(url, data).run(run_id) as (run, target):
        run.signal(name, None if value is None else json_or_text(value), idempotency_key=key)
        echo(f"{run.id} has the signal, and is {run.status}.")
        log_next_steps(run, target)


def send(
    run_id: o.RunId,
    text: Annotated[str, o.argument("TEXT", "What the agent or the Planner is to be told.")],
    url: o.Url = None,
    data: o.Data = None,
) -> None:
    """Steer a run. Its agent reads the text before its next model call, and a team plans again."""
    from ..render.outcome import log_next_steps

    with o.locate(url, data).run(run_id) as (run, target):
        run.send(text)
        echo(f"{run.id} has the message. If it ends first, `triga watch` says that it was not read.")
        log_next_steps(run, target)
