"""The routes of operators: keys, the audit, usage, agents, rates, alerts and metrics."""

from datetime import date
from typing import Annotated

from fastapi import FastAPI, Query, Response
from prometheus_client import CONTENT_TYPE_LATEST

from ...errors import DefinitionError, Forbidden, NotFound, RequestError
from ...runtime import access
from ...runtime.schema.admin import (
    Alert,
    ApiKey,
    AuditCheck,
    AuditRow,
    NewApiKey,
    RateView,
    UsageGroup,
    UsageRow,
)
from ...runtime.schema.runs import Page
from ...runtime.schema.status import AgentFigures
from ...tools.identity import DEFAULT_TENANT, EVERY_SCOPE, LOCAL, Identity, Name
from ...tools.rate import Rate
from ..auth.middleware import Served
from ..bodies import AuditQuery, KeyRequest, RateRequest
from ..health import Health
from ..service import Service
from ..status import agents_of


def add_operator_routes(api: FastAPI) -> None:
    for add_routes in (_keys, _records, _rates, _gauges):
        add_routes(api)


def _keys(api: FastAPI) -> None:
    @api.post("/v1/keys", status_code=201, tags=["keys"])
    async def create_key(service: Served, body: KeyRequest) -> NewApiKey:
        """Its `token` is shown only here."""
        if EVERY_SCOPE in body.scopes:
            raise Forbidden(f"No key may have the scope {EVERY_SCOPE!r}. Name each scope that it needs.")
        tenant = await service.tenant_for(access.MANAGE_KEYS, body.tenant) or DEFAULT_TENANT
        await _check_holds(service, body.scopes, "key.create")
        identity = Identity(user=body.user, tenant=tenant, scopes=tuple(body.scopes))
        new = service.store.api_keys.draft(identity, body.days)
        told = new.model_dump(include={"id", "user", "tenant", "scopes"})
        await service.note("key.create", told, tenant=tenant)
        await service.store.api_keys.add(new)
        return new

    @api.get("/v1/keys", tags=["keys"])
    async def list_keys(service: Served) -> Page[ApiKey]:
        keys = await service.store.api_keys.all()
        return Page(items=[key for key in keys if access.MANAGE_KEYS.allows(service.caller, key)])

    @api.delete("/v1/keys/{key_id}", status_code=204, tags=["keys"])
    async def revoke_key(service: Served, key_id: str) -> None:
        """From now on it opens nothing, and the runs that it submitted can call no tool."""
        key = await service.store.api_keys.get(key_id)
        if not (key and access.MANAGE_KEYS.allows(service.caller, key)):
            raise NotFound(f"There is no key {key_id!r:.20}. `triga keys` lists them.")
        if access.ADMIN in key.scopes:
            await _check_holds(service, [access.ADMIN], "key.revoke")
        await service.note("key.revoke", {"id": key_id}, tenant=key.tenant)
        await service.ask(service.store.api_keys.revoke(key_id))


async def _check_holds(service: Service, scopes: list[str], what: str) -> None:
    """An operator passes on only the scopes that they have, since a scope may open more than one tenant."""
    if not service.caller.has(access.ADMIN):
        for scope in scopes:
            if not service.caller.has(scope):
                raise await service.refusal(scope, what)


def _records(api: FastAPI) -> None:
    @api.get("/v1/audit", tags=["audit"])
    async def search_audit(service: Served, query: Annotated[AuditQuery, Query()]) -> Page[AuditRow]:
        """Newest first. The search is itself audited, at its first page."""
        filters = query.model_dump(exclude={"after", "limit"}, exclude_none=True)
        tenant = await service.tenant_for(access.READ_RECORDS, query.tenant)
        if query.after is None:
            asked = query.model_dump(mode="json", include=set(filters))
            # A search of all tenants may quote any of them, so its row is the installation's.
            await service.note("audit.search", asked, tenant=tenant or LOCAL.tenant)
        if tenant:
            filters["tenant"] = tenant
        return await service.ask(service.store.audit.search(filters, query.after, query.limit), is_slow=True)

    @api.get("/v1/audit/verify", tags=["audit"])
    async def verify_audit(service: Served) -> AuditCheck:
        """Reads the whole chain, and names the first row that was changed or removed."""
        await service.note("audit.verify")
        return await service.ask(service.store.audit.verify(), is_slow=True)

    @api.get("/v1/usage", tags=["usage"])
    async def get_usage(
        service: Served,
        by: Annotated[list[UsageGroup], Query()] = ["tenant"],  # noqa: B006
        tenant: Name | None = None,
        since: date | None = None,
        until: date | None = None,
    ) -> Page[UsageRow]:
        """Tokens and cost, of unfinished runs too. Days are in UTC, and both ends are included."""
        tenant = await service.tenant_for(access.READ_RECORDS, tenant)
        return Page(
            items=await service.ask(service.store.usage.usage(by, tenant, since, until), is_slow=True)
        )

    @api.get("/v1/agents", tags=["usage"])
    async def list_agents(
        service: Served, days: Annotated[int, Query(ge=1, le=366)] = 1
    ) -> Page[AgentFigures]:
        """Each agent's calls, latency and cost over the last `days` days in UTC, of which today is one."""
        tenant = await service.tenant_for(access.READ_RECORDS)
        return Page(items=await service.ask(agents_of(service, days, tenant), is_slow=True))

    @api.get("/v1/alerts", tags=["alerts"])
    async def list_alerts(service: Served, limit: Annotated[int, Query(ge=1, le=1000)] = 100) -> Page[Alert]:
        """Newest first."""
        tenant, base_url = await service.tenant_for(access.READ_RECORDS), service.settings.public_url
        return Page(items=await service.ask(service.store.alerts.newest(limit, base_url, tenant)))


def _rates(api: FastAPI) -> None:
    @api.get("/v1/rates", tags=["rates"])
    async def list_rates(service: Served) -> Page[RateView]:
        """Every entry, tool and model, whether or not it has a rate."""
        return Page(items=await service.ask(_rate_views(service)))

    @api.put("/v1/rates/{name:path}", tags=["rates"])
    async def set_rate(service: Served, name: str, body: RateRequest) -> RateView:
        """It holds across restarts, until it is deleted."""
        try:
            rate = Rate.of(body.rate, "rate")
        except DefinitionError as error:
            raise RequestError(error.message) from None
        return await _override(service, name, rate)

    @api.delete("/v1/rates/{name:path}", tags=["rates"])
    async def reset_rate(service: Served, name: str) -> RateView:
        """Goes back to what the app declares."""
        return await _override(service, name, None)


async def _override(service: Service, name: str, rate: Rate | None) -> RateView:
    if name not in (declared := await service.ask(_declared(service))):
        raise NotFound(f"Nothing is named {name!r:.80}. `triga rates` lists what can have a rate.")
    await service.note("rate.set", {"name": name, "rate": rate and str(rate)})
    await service.ask(service.store.rates.override(name, rate))
    return await service.ask(_rate_view(service, name, declared[name], rate))


async def _rate_views(service: Service) -> list[RateView]:
    declared, overrides = await _declared(service), await service.store.rates.overrides()
    return [await _rate_view(service, name, rate, overrides.get(name)) for name, rate in declared.items()]


async def _rate_view(service: Service, name: str, declared: Rate | None, override: Rate | None) -> RateView:
    share, waiting = await service.store.rates.state(name)
    rate = override or declared
    return RateView(
        name=name, declared=declared and str(declared), rate=rate and str(rate), share=share, waiting=waiting
    )


async def _declared(service: Service) -> dict[str, Rate | None]:
    return (await service.app.current()).catalogue.rates


def _gauges(api: FastAPI) -> None:
    @api.get("/metrics", response_class=Response, tags=["operations"])
    async def metrics(service: Served) -> Response:
        return Response(await Health(service).metrics(), media_type=CONTENT_TYPE_LATEST)
