"""`client.admin`: the routes that need the operator scope."""

import functools
from collections.abc import Callable, Coroutine, Sequence
from datetime import date, datetime
from typing import Any, Concatenate, ParamSpec, TypeVar

from ..runtime.schema.admin import (
    Alert,
    ApiKey,
    AuditCheck,
    AuditRow,
    NewApiKey,
    RateView,
    UsageGroup,
    UsageRow,
)
from ..runtime.schema.runs import Page
from ..runtime.schema.status import PoolView, RolloutView, ScheduleView, StatusView
from .connection import Connection, query_of

P = ParamSpec("P")
T = TypeVar("T")


class AsyncAdmin:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    async def create_key(
        self, user: str, *, tenant: str | None = None, scopes: Sequence[str] = (), days: float | None = None
    ) -> NewApiKey:
        """`days` is how long it is valid; by default, until it is revoked."""
        body = {"user": user, "tenant": tenant, "scopes": scopes, "days": days}
        return await self._connection.fetch(NewApiKey, "POST", "keys", json=body)

    async def api_keys(self) -> list[ApiKey]:
        return (await self._connection.fetch(Page[ApiKey], "GET", "keys")).items

    async def revoke_key(self, key_id: str) -> None:
        async with self._connection.stream("DELETE", "keys", key_id):
            pass

    async def audit(self, *, limit: int = 100, **filters: str | int | datetime | None) -> list[AuditRow]:
        """Newest first. The filters are those of `GET /v1/audit`."""
        return await self._connection.collect("audit", Page[AuditRow], query_of(**filters), limit)

    async def verify_audit(self) -> AuditCheck:
        return await self._connection.fetch(AuditCheck, "GET", "audit", "verify", timeout=3600)

    async def usage(
        self,
        by: Sequence[UsageGroup] = ("tenant",),
        *,
        tenant: str | None = None,
        since: date | None = None,
        until: date | None = None,
    ) -> list[UsageRow]:
        query = query_of(by=by, tenant=tenant, since=since, until=until)
        return (await self._connection.fetch(Page[UsageRow], "GET", "usage", params=query)).items

    async def rates(self) -> list[RateView]:
        return (await self._connection.fetch(Page[RateView], "GET", "rates")).items

    async def set_rate(self, name: str, rate: str | None) -> RateView:
        """None goes back to what the app declares."""
        path = "rates", *name.split("/")
        if rate is None:
            return await self._connection.fetch(RateView, "DELETE", *path)
        return await self._connection.fetch(RateView, "PUT", *path, json={"rate": rate})

    async def alerts(self, *, limit: int = 100) -> list[Alert]:
        """Newest first."""
        return (await self._connection.fetch(Page[Alert], "GET", "alerts", params={"limit": limit})).items

    async def status(self) -> StatusView:
        return await self._connection.fetch(StatusView, "GET", "status")

    async def schedules(self) -> list[ScheduleView]:
        return (await self._connection.fetch(Page[ScheduleView], "GET", "schedules")).items

    async def scale(self, name: str, workers: int | None, *, max_workers: int | None = None) -> PoolView:
        """`name` is "executors", "planners", "inspectors" or a tool pool's. None goes back to the default."""
        if workers is None:
            return await self._connection.fetch(PoolView, "DELETE", "pools", name)
        body = {"workers": workers, "max_workers": max_workers}
        return await self._connection.fetch(PoolView, "PUT", "pools", name, json=body)

    async def rollout(self) -> RolloutView | None:
        """The one that is under way, or else the last."""
        kind: Any = RolloutView | None
        return await self._connection.fetch(kind, "GET", "rollout")

    async def widen_rollout(
        self,
        *,
        percent: float = 0,
        users: Sequence[str] = (),
        scopes: Sequence[str] = (),
        tenants: Sequence[str] = (),
        version: str | None = None,
    ) -> RolloutView:
        """Adds to the audience. With `version`, this and the next two act only if that is the candidate."""
        audience = {"percent": percent, "users": users, "scopes": scopes, "tenants": tenants}
        body = {"audience": audience, "version": version}
        return await self._connection.fetch(RolloutView, "POST", "rollout", "widen", json=body)

    async def promote_rollout(self, *, version: str | None = None) -> RolloutView:
        return await self._connection.fetch(
            RolloutView, "POST", "rollout", "promote", json={"version": version}
        )

    async def roll_back(self, reason: str | None = None, *, version: str | None = None) -> RolloutView:
        body = {"reason": reason, "version": version}
        return await self._connection.fetch(RolloutView, "POST", "rollout", "rollback", json=body)


def _blocking(
    method: Callable[Concatenate[AsyncAdmin, P], Coroutine[Any, Any, T]],
) -> "Callable[Concatenate[Admin, P], T]":
    def call(admin: "Admin", /, *args: P.args, **kwargs: P.kwargs) -> T:
        return admin._call(method(admin._admin, *args, **kwargs))

    functools.update_wrapper(call, method)
    return call


class Admin:
    def __init__(self, admin: AsyncAdmin, call: Callable[[Coroutine[Any, Any, Any]], Any]) -> None:
        self._admin = admin
        self._call = call

    create_key = _blocking(AsyncAdmin.create_key)
    api_keys = _blocking(AsyncAdmin.api_keys)
    revoke_key = _blocking(AsyncAdmin.revoke_key)
    audit = _blocking(AsyncAdmin.audit)
    verify_audit = _blocking(AsyncAdmin.verify_audit)
    usage = _blocking(AsyncAdmin.usage)
    rates = _blocking(AsyncAdmin.rates)
    set_rate = _blocking(AsyncAdmin.set_rate)
    alerts = _blocking(AsyncAdmin.alerts)
    status = _blocking(AsyncAdmin.status)
    schedules = _blocking(AsyncAdmin.schedules)
    scale = _blocking(AsyncAdmin.scale)
    rollout = _blocking(AsyncAdmin.rollout)
    widen_rollout = _blocking(AsyncAdmin.widen_rollout)
    promote_rollout = _blocking(AsyncAdmin.promote_rollout)
    roll_back = _blocking(AsyncAdmin.roll_back)
