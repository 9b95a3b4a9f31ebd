"""The readiness check and the Prometheus metrics, each from one snapshot of the worker registry."""

from collections.abc import Iterator

from prometheus_client import generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from ..control_plane.release import Release
from ..errors import Unavailable
from ..runtime.store.redis.worker_registry import RegistrySnapshot
from ..tools.pool import ROLE_NAMES
from .service import Service


async def check_ready(service: Service) -> None:
    release, snapshot = await service.call_store(_snapshot(service))
    roles = (group.queue for group in release.worker_groups if group.queue in ROLE_NAMES)
    if idle := [role for role in roles if not snapshot.consumers(release.version, role)]:
        raise Unavailable(f"No worker is consuming from: {', '.join(idle)}.", code="not_ready")


async def render_metrics(service: Service) -> bytes:
    release, snapshot = await service.call_store(_snapshot(service))
    totals = await service.call_store(service.store.usage.totals())
    families = [*_work_metrics(release, snapshot), *_call_metrics(snapshot.counts), *_usage_metrics(totals)]
    return generate_latest(_FixedCollector(families))


async def _snapshot(service: Service) -> tuple[Release, RegistrySnapshot]:
    release = await service.app.current()
    queues = [group.queue for group in release.worker_groups]
    return release, await service.store.registry.snapshot(release.version, queues)


def _work_metrics(release: Release, snapshot: RegistrySnapshot) -> Iterator[Metric]:
    yield GaugeMetricFamily("triga_runs_in_redis", "Runs that are not yet archived.", snapshot.runs)
    submitted = snapshot.counts.get("runs.submitted", 0)
    yield CounterMetricFamily("triga_runs_submitted", "Runs that were accepted.", submitted)
    for kind in ("runs", "tasks", "calls"):
        ended = CounterMetricFamily(f"triga_{kind}_ended", f"Ended {kind}, by status.", labels=["status"])
        for name, count in snapshot.counts.items():
            if name.startswith(f"{kind}.") and name != "runs.submitted":
                ended.add_metric([name.partition(".")[2]], count)
        yield ended
    opened = snapshot.counts.get("breakers.opened", 0)
    yield CounterMetricFamily("triga_breakers_opened", "Times that a model's breaker opened.", opened)
    depth = GaugeMetricFamily("triga_queue_depth", "Work that waits for a worker.", labels=["queue"])
    held = GaugeMetricFamily("triga_work_in_hand", "Work that workers hold.", labels=["queue"])
    workers = GaugeMetricFamily("triga_workers", "Workers that are consuming.", labels=["queue"])
    age = GaugeMetricFamily(
        "triga_queue_age_seconds", "How long a queue's head has waited.", labels=["queue"]
    )
    for queue in (group.queue for group in release.worker_groups):
        depth.add_metric([queue], snapshot.depths[queue])
        age.add_metric([queue], snapshot.ages.get(queue, 0))
        held.add_metric([queue], snapshot.held(queue))
        workers.add_metric([queue], len(snapshot.consumers(release.version, queue)))
    yield from (depth, age, held, workers)


def _call_metrics(counts: dict[str, int]) -> Iterator[Metric]:
    alerts = CounterMetricFamily("triga_alerts", "Alerts, by kind.", labels=["kind"])
    refusals = CounterMetricFamily("triga_calls_refused", "Calls that went to no pool.", labels=["code"])
    calls = CounterMetricFamily("triga_tool_calls", "Calls that reached a pool.", labels=["tool", "status"])
    seconds = CounterMetricFamily("triga_tool_seconds", "The time that they ran for.", labels=["tool"])
    for name, count in counts.items():
        match name.split() if name.startswith("tool ") else name.split(".", 1):
            case ["alerts", kind]:
                alerts.add_metric([kind], count)
            case ["refusals", code]:
                refusals.add_metric([code], count)
            case ["tool", "ms", tool]:
                seconds.add_metric([tool], count / 1000)
            case ["tool", status, tool]:
                calls.add_metric([tool, status], count)
    yield from (alerts, refusals, calls, seconds)


def _usage_metrics(totals: dict[str, dict[str, dict[str, float]]]) -> Iterator[Metric]:
    for name in ("model_calls", "input_tokens", "output_tokens", "cost_usd"):
        family = CounterMetricFamily(f"triga_{name}", "By tenant and model.", labels=["tenant", "model"])
        for tenant, models in totals.items():
            for model, spent in models.items():
                family.add_metric([tenant, model], spent[name])
        yield family


class _FixedCollector(Collector):
    def __init__(self, families: list[Metric]) -> None:
        self._families = families

    def collect(self) -> list[Metric]:
        return self._families
