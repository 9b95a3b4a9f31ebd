"""What an OpenTelemetry collector receives under the user's `OTEL_*` variables. The model is scripted."""

from collections import Counter

import pytest
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from support.in_process_runtime import Fake

from triga import Agent, call, workflow
from triga.runtime.schema.messages import Tokens
from triga.runtime.telemetry import export, spans

# The ratio sampler keeps a trace whose ID's low 64 bits are below the ratio's share of their range.
LOW, HIGH = "1" * 32, "f" * 32
WHOLE = Counter(["invoke_workflow", "invoke_agent", "chat", "execute_tool", "chat"])


class Cached(Fake):
    async def complete(self, request, sink):
        tokens = Tokens(input=100, output=5, cache_read=70, cache_written=20)
        return (await super().complete(request, sink)).model_copy(update={"tokens": tokens})


def look() -> str:
    return "found"


AGENT = Agent("a", tools=[look])


@workflow
async def job(flow):
    await flow.sleep(0.05)
    await flow.run(AGENT, await flow.step(look))


@pytest.fixture
async def traced(start_runtime, monkeypatch):
    """Runs a goal under the given variables, and returns its exported spans."""
    runtime = await start_runtime(AGENT, job, model=Cached(call("look"), "Done"))

    async def traced(trace_id, flags=None, entry="a", **variables):
        collector = InMemorySpanExporter()
        with monkeypatch.context() as patch:
            patch.setattr(export, "ConsoleSpanExporter", lambda: collector)
            patch.setattr("triga.control_plane.intake.trace_id_for", lambda _: trace_id)
            for name, value in (variables | {"OTEL_TRACES_EXPORTER": "console"}).items():
                patch.setenv(name, value)
            spans._exporter.cache_clear()
            headers = {"traceparent": f"00-{trace_id}-{'2' * 16}-{flags}"} if flags else {}
            sent = await (await runtime.http()).post(
                "/v1/runs", json={"goal": "Go", "entry": entry}, headers=headers
            )
            await runtime.ended(sent.json()["id"])
            await runtime.store.archiver.archive_settled(0, spans.run_observer())
            spans.flush()
        return collector.get_finished_spans()

    yield traced
    spans._exporter.cache_clear()


async def test_a_run_is_sampled_whole_or_not_at_all(traced):
    for sampler, trace_id, flags, is_kept in [
        ("parentbased_traceidratio", LOW, None, True),
        ("parentbased_traceidratio", HIGH, None, False),
        ("parentbased_traceidratio", HIGH, "01", True),
        ("parentbased_traceidratio", LOW, "02", False),
        ("parentbased_always_off", LOW, None, False),
        ("traceidratio", HIGH, "01", False),
        ("traceidratio", LOW, "00", True),
    ]:
        found = await traced(trace_id, flags, OTEL_TRACES_SAMPLER=sampler, OTEL_TRACES_SAMPLER_ARG="0.5")
        operations = Counter(span.name.split()[0] for span in found)
        assert operations == (WHOLE if is_kept else Counter()), (sampler, trace_id, flags)


async def test_the_service_keeps_the_users_name(traced):
    attributes = {"OTEL_RESOURCE_ATTRIBUTES": "service.name=shop"}
    for variables, name in [
        ({}, "triga"),
        (attributes, "shop"),
        (attributes | {"OTEL_SERVICE_NAME": "desk"}, "desk"),
    ]:
        assert {span.resource.attributes["service.name"] for span in await traced(LOW, **variables)} == {name}


async def test_cached_tokens_are_reported_and_are_part_of_the_input(traced):
    chat = next(span for span in await traced(LOW) if span.name.startswith("chat"))
    names = ("input_tokens", "cache_read.input_tokens", "cache_write.input_tokens")
    assert [chat.attributes[f"gen_ai.usage.{name}"] for name in names] == [100, 70, 20]


async def test_a_workflows_steps_and_children_lie_under_its_task(traced):
    found = await traced(LOW, entry="job")
    [sleep] = [span for span in found if span.name == "flow:sleep"]
    siblings = {span.name for span in found if span.parent and span.parent.span_id == sleep.parent.span_id}
    assert siblings == {"flow:sleep", "flow:step", "invoke_agent a"}
    assert sleep.end_time - sleep.start_time >= 50_000_000
