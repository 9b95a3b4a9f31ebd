"""The installation as an operator sees it: nodes, versions, workers, queues and breakers."""

import time
from collections import Counter
from datetime import UTC, datetime, timedelta

from ..runtime.schema.status import AgentFigures, NodeView, PoolView, StatusView, VersionView
from .service import Service


async def pools_of(service: Service) -> list[PoolView]:
    release, store = await service.app.current(), service.store
    posts = sorted((post for post in release.posts if post.name), key=lambda post: not post.concurrency)
    survey = await store.registry.survey(release.version, [post.queue for post in posts])
    scale = (await store.releases.target()).scale if service.app.follows_deploys else {}
    hiring = (await store.releases.census()).get("hiring", ()) if service.app.follows_deploys else ()
    short = {each["queue"]: each for each in hiring if each["version"] == release.version}
    views = []
    for post in posts:
        least, most = post.bounds(scale, service.settings)
        view = PoolView(
            name=post.name or "",
            concurrency=post.concurrency,
            isolated=post.isolated,
            workers=len(survey.consumers(release.version, post.queue)),
            min_workers=least,
            max_workers=most,
            pending=short.get(post.queue, {}).get("pending", 0),
            error=short.get(post.queue, {}).get("error"),
            running=survey.held(post.queue),
            queued=survey.depths[post.queue],
            waited=survey.ages.get(post.queue, 0),
        )
        views.append(view)
    return views


async def status_of(service: Service) -> StatusView:
    store, version = service.store, (await service.app.current()).version
    workers, target, census = (await store.registry.survey()).workers, await store.releases.target(), {}
    if service.app.follows_deploys:
        census = await store.releases.census()
        version = target.current or version  # from the same read as the rest, or a new one could seem old
    on_node, of_version = Counter(w.node for w in workers), Counter(w.version for w in workers)
    states = {target.next: "starting", target.candidate: "candidate", version: "current"}
    stranded = census.get("stranded", {})
    states = dict.fromkeys(stranded, "unavailable") | states
    return StatusView(
        nodes=[NodeView(**node, workers=on_node[node["id"]]) for node in census.get("nodes", ())],
        versions=[
            VersionView(
                version=name,
                state=states.get(name, "draining"),
                runs=target.runs.get(name, 0),
                workers=of_version[name],
                pending=sum(each["pending"] for each in census.get("hiring", ()) if each["version"] == name),
                error=stranded.get(name),
            )
            for name in dict.fromkeys([version, *target.versions, *stranded])
        ],
        deploy_error=target.error,
        pools=await pools_of(service),
        open_breakers=await store.breakers.all_open(),
        supervisor_silent_for=round(time.time() - census["at"], 1) if census else None,
        dashboard_url=service.settings.dashboard_url,
    )


async def agents_of(service: Service, days: int, tenant: str | None) -> list[AgentFigures]:
    """In whole UTC days, since usage is kept by the day."""
    since = datetime.now(UTC).replace(hour=0, minute=0, second=0, microsecond=0) - timedelta(days=days - 1)
    agents = await service.store.audit.calls_by_agent(since.timestamp(), tenant)
    for row in await service.store.accounts.usage(["agent"], tenant, since.date(), None):
        spent = row.model_dump(
            include={"model_calls", "input_tokens", "output_tokens", "cost_usd", "uncharged_calls"}
        )
        agents.setdefault(row.agent or "", {}).update(spent)
    return [AgentFigures(agent=agent, **agents[agent]) for agent in sorted(agents)]
