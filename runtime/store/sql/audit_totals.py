"""What the audit's rows add up to for each agent."""

from typing import Any

import sqlalchemy as sql

from .archive import Archive
from .tables import audit as rows

SLICES = 24
_RATE_MINUTES = 5


def calls_by_agent(
    archive: Archive, since: float, now: float, tenant: str | None
) -> dict[str, dict[str, Any]]:
    """The tool calls that closed between two times, which are in seconds. Without a tenant, everyone's."""
    start, end = round(since * 1000), round(now * 1000)
    with archive.transaction() as database:
        # Time has no index, but rows are in its order.
        older = sql.select(rows.c.seq).where(rows.c.at < start).order_by(rows.c.seq.desc()).limit(1)
        calls = (
            rows.select()
            .add_columns(((rows.c.at - start) // ((end - start) // SLICES + 1)).label("slice"))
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


def _count(database: sql.Connection, calls: sql.Subquery, lately: int) -> dict[str, dict[str, Any]]:
    groups = calls.c.agent, calls.c.action, calls.c.slice
    counts = (
        sql.func.count(),
        sql.func.count().filter(calls.c.outcome == "succeeded"),
        sql.func.count().filter(calls.c.at >= lately),
    )
    agents: dict[str, dict[str, Any]] = {}
    for agent, tool, slice, made, succeeded, recent in database.execute(
        sql.select(*groups, *counts).group_by(*groups)
    ):
        nothing = {"tool_calls": 0, "succeeded": 0, "calls_per_minute": 0, "tools": {}}
        figures = agents.setdefault(agent, nothing | {"timeline": [0] * SLICES})
        figures["tool_calls"] += made
        figures["succeeded"] += succeeded
        figures["calls_per_minute"] = round(figures["calls_per_minute"] + recent / _RATE_MINUTES, 1)
        figures["tools"][tool] = figures["tools"].get(tool, 0) + made
        figures["timeline"][int(slice)] += made
    return agents


def _percentile(calls: sql.Subquery, share: float) -> sql.Executable:
    rank = sql.func.cume_dist().over(partition_by=calls.c.agent, order_by=calls.c.ms).label("rank")
    made = (
        sql.select(calls.c.agent, calls.c.ms, rank).where(calls.c.kind == "call", calls.c.ms >= 0).subquery()
    )
    return (
        sql.select(made.c.agent, sql.func.min(made.c.ms)).where(made.c.rank >= share).group_by(made.c.agent)
    )
