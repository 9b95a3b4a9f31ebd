"""The archive's table of usage. It outlives the runs that it counts."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from datetime import date, timedelta
from typing import Any

import sqlalchemy as sql

from ...schema.admin import UsageGroup, UsageRow
from .archive import Archive, lock
from .tables import usage as lines

_COUNTS = ("model_calls", "input_tokens", "output_tokens", "estimated_calls")
_NAMES = ("tenant", "label", "agent", "model")


def keep(archive: Archive, found: Mapping[str, Mapping[str, Any]]) -> None:
    """Totals only grow, so a copy that was overtaken changes nothing."""
    rows = [_row(line, totals) for line, totals in found.items()]
    kept = sql.select(lines.c.id, lines.c.model_calls).where(lines.c.day >= min(row["day"] for row in rows))
    with archive.transaction() as database:
        lock(database, "usage")
        calls = {row.id: row.model_calls for row in database.execute(kept)}
        if grown := [row for row in rows if row["model_calls"] > calls.get(row["id"], 0)]:
            database.execute(lines.delete().where(lines.c.id == sql.bindparam("id")), grown)
            database.execute(lines.insert(), grown)


def add_up(
    archive: Archive, by: Sequence[UsageGroup], tenant: str | None, since: date | None, until: date | None
) -> list[UsageRow]:
    groups = [lines.c[name] for name in dict.fromkeys(by)]
    sums = [sql.func.coalesce(sql.func.sum(lines.c[name]), 0).label(name) for name in (*_COUNTS, "cost_usd")]
    is_uncharged = (lines.c.cost_usd == 0) & (lines.c.input_tokens > 0) & ~lines.c.model.startswith("local:")
    uncharged = sql.func.sum(sql.case((is_uncharged, lines.c.model_calls), else_=0))
    sums.append(sql.func.coalesce(uncharged, 0).label("uncharged_calls"))
    query = sql.select(*groups, *sums).where(lines.c.day.between(since or date.min, until or date.max))
    if tenant is not None:
        query = query.where(lines.c.tenant == tenant)
    with archive.transaction() as database:
        found = database.execute(query.group_by(*groups).order_by(*groups)).mappings()
        return [UsageRow.model_validate({**row, "cost_usd": round(row["cost_usd"], 9)}) for row in found]


def _row(line: str, totals: Mapping[str, Any]) -> dict[str, Any]:
    day, *names = json.loads(line)
    return {
        "id": hashlib.sha256(f"{line}{totals['since']}".encode()).hexdigest()[:32],
        "day": date(1970, 1, 1) + timedelta(days=day),
        **dict(zip(_NAMES, names, strict=True)),
        **{name: totals.get(name, 0) for name in (*_COUNTS, "cost_usd")},
    }
