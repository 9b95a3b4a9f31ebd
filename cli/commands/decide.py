"""`triga decide`."""

from typing import Annotated

from .. import options as o
from ..render.terminal import echo, echo_json, log


def decide(
    decision_id: Annotated[str | None, o.argument("[ID]", "Without it, lists the open decisions.")] = None,
    answer: Annotated[str | None, o.argument("[ANSWER]", "One that the decision offers.")] = None,
    value: Annotated[
        str | None, o.option("value", "TEXT", "The reply, result, reason, or arguments to change.")
    ] = None,
    as_json: o.Json = False,
    url: o.Url = None,
    data: o.Data = None,
) -> None:
    """List what waits for a person, or answer it."""
    from ...errors import NotFound, RequestError
    from ..goals import json_or_text
    from ..render.outcome import describe_decision, log_next_steps

    locator = o.locate(url, data)
    if decision_id is None:
        with locator.targets() as targets:
            found = {each.id: (each, target) for target in targets for each in target.client.decisions()}
        if as_json:
            return echo_json([decision for decision, _ in found.values()])
        if not found:
            return log("Nothing waits for a person.")
        return echo("\n\n".join("\n".join(describe_decision(*each)) for each in found.values()))
    if answer is None or not decision_id.partition(".")[2]:
        raise RequestError("Give a decision's ID and an answer. `triga decide` alone lists both.")
    if answer == "reply" and not (value or "").strip():
        raise RequestError("A reply needs its text. Give it with --value TEXT.")
    parsed = value if value is None or answer == "reply" else json_or_text(value)
    with locator.targets() as targets:
        for target in targets:  # an approver may have no right to read the run, so it is not looked up first
            try:
                run = target.client.decide(decision_id, answer, parsed)
            except NotFound:
                continue
            if as_json:
                echo_json(run.to_dict())
            else:
                echo(f"{run.id} is {run.status}.")
            return log_next_steps(run, target)
    raise NotFound(f"There is no decision {decision_id!r:.80}. `triga decide` lists the open ones.")
