"""The installation as an operator sees it: nodes, versions, workers, queues and breakers."""

import time
from collections import Counter
from datetime import UTC, datetime, timedelta

from ..runtime.schema.status import AgentFigures, NodeView, PoolView, StatusView, VersionView
from .service import Service


async def pools_of(service: Service) -> list[PoolView]:
    release, store = await service.app.current(), service.store
    worker_groups = sorted(
        (group for group in release.worker_groups if group.name), key=lambda group: not group.concurrency
    )
    snapshot = await store.registry.snapshot(release.version, [group.queue for group in worker_groups])
    scale = (await store.releases.target()).scale if service.app.follows_deploys else {}
    hiring = (await store.releases.cluster_status()).get("hiring", ()) if service.app.follows_deploys else ()
    short = {each["queue"]: each for each in hiring if each["version"] == release.version}
    views = []
    for group in worker_groups:
        least, most = group.bounds(scale, service.settings)
        view = PoolView(
            name=group.name or "",
            concurrency=group.concurrency,
            isolated=group.isolated,
            workers=len(snapshot.consumers(release.version, group.queue)),
            min_workers=least,
            max_workers=most,
            pending=short.get(group.queue, {}).get("pending", 0),
            error=short.get(group.queue, {}).get("error"),
            running=snapshot.held(group.queue),
            queued=snapshot.depths[group.queue],
            waited=snapshot.ages.get(group.queue, 0),
        )
        views.append(view)
    return views


async def status_of(service: Service) -> StatusView:
    store, version = service.store, (await service.app.current()).version
    workers, target, cluster_status = (
        (await store.registry.snapshot()).workers,
        await store.releases.target(),
        {},
    )
    if service.app.follows_deploys:
        cluster_status = await store.releases.cluster_status()
        version = target.current or version  # from the same read as the rest, or a new one could seem old
    on_node, of_version = Counter(w.node for w in workers), Counter(w.version for w in workers)
    states = {target.next: "starting", target.candidate: "candidate", version: "current"}
    stranded = cluster_status.get("stranded", {})
    states = dict.fromkeys(stranded, "unavailable") | states
    return StatusView(
        nodes=[NodeView(**node, workers=on_node[node["id"]]) for node in cluster_status.get("nodes", ())],
        versions=[
            VersionView(
                version=name,
                state=states.get(name, "draining"),
                runs=target.runs.get(name, 0),
                workers=of_version[name],
                pending=sum(
                    each["pending"] for each in cluster_status.get("hiring", ()) if each["version"] == name
                ),
                error=stranded.get(name),
            )
            for name in dict.fromkeys([version, *target.versions, *stranded])
        ],
        deploy_error=target.error,
        pools=await pools_of(service),
        open_breakers=await store.breakers.all_open(),
        supervisor_silent_for=round(time.time() - cluster_status["at"], 1) if cluster_status else None,
        dashboard_url=service.settings.dashboard_url,
    )


async def agents_of(service: Service, days: int, tenant: str | None) -> list[AgentFigures]:
    """In whole UTC days, since usage is kept by the day."""
    since = datetime.now(UTC).replace(hour=0, minute=0, second=0, microsecond=0) - timedelta(days=days - 1)
    agents = await service.store.audit.calls_by_agent(since.timestamp(), tenant)
    for row in await service.store.usage.usage(["agent"], tenant, since.date(), None):
        spent = row.model_dump(
            include={"model_calls", "input_tokens", "output_tokens", "cost_usd", "uncharged_calls"}
        )
        agents.setdefault(row.agent or "", {}).update(spent)
    return [AgentFigures(agent=agent, **agents[agent]) for agent in sorted(agents)]
