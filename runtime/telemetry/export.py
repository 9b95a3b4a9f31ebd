"""Exports spans in OpenTelemetry's GenAI conventions. They hold no prompt, argument or result."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from datetime import datetime

from opentelemetry import trace
from opentelemetry.context import Context
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import SERVICE_NAME, Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, ConsoleSpanExporter
from opentelemetry.sdk.trace.id_generator import RandomIdGenerator
from opentelemetry.sdk.trace.sampling import ALWAYS_ON, ParentBased

from ...errors import TrigaError
from ..redaction.redaction import Redaction
from ..schema import events as ev
from ..schema.commands import Claim
from ..schema.events import AnyEvent
from ..schema.run_state import RunState
from ..schema.runs import SLEEP, STEP, WAIT_FOR, CallView, RunSummary, TaskView
from .ids import read_traceparent, span_id

_REDACTION = Redaction()  # a model chooses task IDs, so they may hold sensitive text
_chosen_ids: ContextVar[tuple[int, int] | None] = ContextVar("chosen_ids", default=None)


class _ChosenIds(RandomIdGenerator):
    """Lets a span be given a fixed trace ID and span ID, which the SDK has no parameter for."""

    def generate_trace_id(self) -> int:
        ids = _chosen_ids.get()
        return ids[0] if ids else super().generate_trace_id()

    def generate_span_id(self) -> int:
        ids = _chosen_ids.get()
        return ids[1] if ids else super().generate_span_id()


class Exporter:
    def __init__(self) -> None:
        resource = Resource.create({"process.pid": os.getpid()})
        if str(resource.attributes[SERVICE_NAME]).startswith("unknown_service"):  # the SDK's default
            resource = resource.merge(Resource({SERVICE_NAME: "triga"}))
        is_chosen = os.environ.get("OTEL_TRACES_SAMPLER")
        self._sampler = TracerProvider(shutdown_on_exit=False).sampler if is_chosen else ALWAYS_ON
        self._provider = TracerProvider(
            sampler=ParentBased(ALWAYS_ON),  # the user's sampler is asked about a run, never about a span
            resource=resource,
            id_generator=_ChosenIds(),
        )
        to_console = os.environ.get("OTEL_TRACES_EXPORTER") == "console"
        target = ConsoleSpanExporter() if to_console else OTLPSpanExporter()
        self._provider.add_span_processor(BatchSpanProcessor(target))
        self._tracer = self._provider.get_tracer("triga")

    @contextmanager
    def live_span(
        self, claim: Claim, traceparent: str | None, operation: str, subject: str, gen_ai: dict[str, str]
    ) -> Iterator[trace.Span]:
        """Opens a span for a model call or a tool call, as a child of its task's span."""
        is_sampled = self._is_sampled(claim.trace_id, traceparent)
        with self._tracer.start_as_current_span(
            f"{operation} {subject}",
            context=_child_context(claim.trace_id, span_id(claim.run_id, claim.task_id), is_sampled),
            kind=trace.SpanKind.CLIENT if operation == "chat" else trace.SpanKind.INTERNAL,
            attributes=_attributes(operation, gen_ai, claim.run_id, claim.task_id),
            record_exception=False,
            set_status_on_exception=False,
        ) as span:
            try:
                yield span
            except Exception as error:
                self.set_error(span, error.code if isinstance(error, TrigaError) else "stopped")
                raise

    def set_error(self, span: trace.Span, error_code: str | None) -> None:
        if error_code:
            span.set_attribute("error.type", error_code)
            span.set_status(trace.StatusCode.ERROR)

    def add_run(self, run: RunSummary, events: list[AnyEvent]) -> None:
        """Exports the spans of a finished run and of its tasks, from its journal."""
        traceparent = events[0].data.get("traceparent")
        if not self._is_sampled(run.trace_id, traceparent):
            return
        caller = read_traceparent(traceparent)
        parent = _child_context(run.trace_id, caller.span_id) if caller else Context()
        self._add_span(run, run, "invoke_workflow", run.entry, parent)
        ends = {(each.task, each.data["call"]): each for each in events if isinstance(each, ev.ToolFinished)}
        for task in RunState(events).tasks.values():
            above = task.parent or task.outer_scope
            parent_id = span_id(run.id, above) if above else span_id(run.id)
            operation = (
                "plan" if task.role == "plan" else "invoke_workflow" if task.is_workflow else "invoke_agent"
            )
            self._add_span(run, task, operation, task.agent, _child_context(run.trace_id, parent_id))
            for call in task.calls if task.is_workflow else ():
                if call.tool in (SLEEP, WAIT_FOR, STEP) and (task.id, call.id) in ends:
                    self._add_step(run, task, call, ends[task.id, call.id])

    def flush(self) -> None:
        self._provider.force_flush(3000)

    def _is_sampled(self, trace_id: str, traceparent: str | None) -> bool:
        """Decides for a whole run. The SDK's samplers read only these two, so every process decides alike."""
        caller = read_traceparent(traceparent)
        parent = _child_context(*caller) if caller else Context()
        return self._sampler.should_sample(parent, int(trace_id, 16), "invoke_workflow").decision.is_sampled()

    def _add_step(self, run: RunSummary, task: TaskView, call: CallView, end: ev.ToolFinished) -> None:
        """Exports a workflow's own step, which no pool has run."""
        parent = _child_context(run.trace_id, span_id(run.id, task.id))
        attributes, began = _attributes(call.tool, {}, run.id, task.id), _ns(end.at) - end.data["ms"] * 10**6
        span = self._tracer.start_span(call.tool, parent, attributes=attributes, start_time=began)
        self.set_error(span, call.error and call.error.code)
        span.end(_ns(end.at))

    def _add_span(
        self, run: RunSummary, part: RunSummary | TaskView, operation: str, agent: str, parent: Context
    ) -> None:
        is_task = isinstance(part, TaskView)
        names = (run.id, part.id) if is_task else (run.id,)
        start = (part.started_at if is_task else None) or part.created_at
        attributes = _attributes(operation, {"agent.name": agent}, *names) | {"triga.status": part.status}
        chosen = _chosen_ids.set((int(run.trace_id, 16), span_id(*names)))
        name = f"{operation} {agent}"
        span = self._tracer.start_span(name, parent, attributes=attributes, start_time=_ns(start))
        _chosen_ids.reset(chosen)
        self.set_error(span, part.error and part.error.code)
        span.end(_ns(part.finished_at or start))


def _child_context(trace_id: str, parent_id: int, is_sampled: bool = True) -> Context:
    flags = trace.TraceFlags(trace.TraceFlags.SAMPLED if is_sampled else trace.TraceFlags.DEFAULT)
    parent = trace.SpanContext(int(trace_id, 16), parent_id, is_remote=True, trace_flags=flags)
    return trace.set_span_in_context(trace.NonRecordingSpan(parent), Context())


def _attributes(operation: str, gen_ai: dict[str, str], run_id: str, task_id: str = "") -> dict[str, str]:
    named = {f"gen_ai.{name}": value for name, value in (gen_ai | {"operation.name": operation}).items()}
    named["triga.run.id"] = run_id
    if task_id:
        named["triga.task.id"] = _REDACTION.text(task_id)
    return named


def _ns(moment: datetime) -> int:
    return round(moment.timestamp() * 1000) * 1_000_000
