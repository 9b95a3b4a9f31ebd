"""Adds up the audit's rows into each agent's tool call statistics."""

import time
from typing import Any

import sqlalchemy as sql

from .tables import audit as rows

_SLICES = 24
_RATE_MINUTES = 5


def calls_by_agent(database: sql.Connection, since: float, tenant: str | None) -> dict[str, dict[str, Any]]:
    """Summarises the tool calls that have closed since a Unix time. Without a tenant, it counts them all."""
    start, end = round(since * 1000), round(time.time() * 1000)
    # `at` has no index, but `seq` is in the same order.
    older = sql.select(rows.c.seq).where(rows.c.at < start).order_by(rows.c.seq.desc()).limit(1)
    calls = (
        rows.select()
        .add_columns(((rows.c.at - start) // ((end - start) // _SLICES + 1)).label("slice"))
        .where(rows.c.seq > (database.scalar(older) or 0), rows.c.at.between(start, end))
        .where(rows.c.kind.in_(("call", "denial")), rows.c.agent.is_not(None))
        .where(rows.c.tenant == tenant if tenant else sql.true())
        .subquery()
    )
    agents = _count(database, calls, end - _RATE_MINUTES * 60_000)
    for name, share in (("median_ms", 0.5), ("p95_ms", 0.95)):
        for agent, ms in database.execute(_percentile(calls, share)):
            agents.get(agent, {})[name] = ms
    return agents


def _count(database: sql.Connection, calls: sql.Subquery, recent_from: int) -> dict[str, dict[str, Any]]:
    groups = calls.c.agent, calls.c.action, calls.c.slice
    counts = (
        sql.func.count(),
        sql.func.count().filter(calls.c.outcome == "succeeded"),
        sql.func.count().filter(calls.c.at >= recent_from),
    )
    agents: dict[str, dict[str, Any]] = {}
    query = sql.select(*groups, *counts).group_by(*groups)
    for agent, tool, slice, made, succeeded, recent in database.execute(query):
        zeros = {"tool_calls": 0, "succeeded": 0, "calls_per_minute": 0, "tools": {}}
        figures = agents.setdefault(agent, zeros | {"timeline": [0] * _SLICES})
        figures["tool_calls"] += made
        figures["succeeded"] += succeeded
        figures["calls_per_minute"] = round(figures["calls_per_minute"] + recent / _RATE_MINUTES, 1)
        figures["tools"][tool] = figures["tools"].get(tool, 0) + made
        figures["timeline"][int(slice)] += made
    return agents


def _percentile(calls: sql.Subquery, share: float) -> sql.Executable:
    rank = sql.func.cume_dist().over(partition_by=calls.c.agent, order_by=calls.c.ms).label("rank")
    is_timed = (calls.c.kind == "call") & (calls.c.ms >= 0)
    ranked = sql.select(calls.c.agent, calls.c.ms, rank).where(is_timed).subquery()
    query = sql.select(ranked.c.agent, sql.func.min(ranked.c.ms)).where(ranked.c.rank >= share)
    return query.group_by(ranked.c.agent)
