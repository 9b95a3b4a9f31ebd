"""What the rest of Triga calls to make spans. Without an `OTEL_*` exporter it costs nothing."""

import functools
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from ..schema.commands import Claim, ClaimedCall
from ..schema.events import AnyEvent
from ..schema.messages import Reply
from ..schema.runs import RunSummary

if TYPE_CHECKING:
    from .export import Exporter


@functools.cache
def _exporter() -> "Exporter | None":
    names = ("OTEL_EXPORTER_OTLP_ENDPOINT", "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", "OTEL_TRACES_EXPORTER")
    if not any(map(os.environ.get, names)) or os.environ.get("OTEL_TRACES_EXPORTER") == "none":
        return None
    from .export import Exporter

    return Exporter()


@contextmanager
def chat(claim: Claim, model: str) -> Iterator[Callable[[Reply], None]]:
    if not (exporter := _exporter()):
        yield lambda reply: None
        return
    provider, _, name = model.partition(":")
    facts = {"provider.name": provider, "request.model": name or model}
    with exporter.live_span(claim, "chat", name or model, facts) as span:
        yield lambda reply: span.set_attributes(
            {
                "gen_ai.usage.input_tokens": reply.tokens.input,
                "gen_ai.usage.output_tokens": reply.tokens.output,
            }
        )


@contextmanager
def execute_tool(claim: ClaimedCall) -> Iterator[Callable[[str | None], None]]:
    if not (exporter := _exporter()):
        yield lambda code: None
        return
    facts = {"tool.name": claim.tool, "tool.call.id": claim.call_id, "tool.type": "function"}
    with exporter.live_span(claim, "execute_tool", claim.tool, facts) as span:
        yield functools.partial(exporter.mark, span)


def run_observer() -> Callable[[RunSummary, list[AnyEvent]], None] | None:
    """Runs and tasks outlive processes, so their spans are made afterwards, from the journal."""
    exporter = _exporter()
    return exporter and exporter.add_run


def flush() -> None:
    if exporter := _exporter():
        exporter.flush()
