"""Raises and reads alerts for operators, and keeps a cursor for each way of delivering them."""

from datetime import UTC, datetime
from typing import Any

from ...schema.admin import Alert
from .connection import RedisConnection, as_dict
from .keys import key

_STREAM, _CURSORS = key("all", "alerts"), key("all", "cursors")
_BATCH = 200


class Alerts:
    def __init__(self, connection: RedisConnection) -> None:
        self._connection = connection

    async def raise_alert(self, kind: str, message: str, **about: str) -> None:
        """Raises an alert. `about` has the `tenant`, and the `id` and `trace_id` of any run."""
        await self._connection.run("raise_alert", kind=kind, message=message, about=about)

    async def newest(self, limit: int, base_url: str, tenant: str | None = None) -> list[Alert]:
        alerts: list[Alert] = []
        before = "+"
        while len(alerts) < limit:
            found = await self._connection.send("XREVRANGE", _STREAM, before, "-", "COUNT", _BATCH)
            batch = [_alert(id, flat, base_url) for id, flat in found]
            alerts += [alert for alert in batch if tenant in (None, alert.tenant)]
            if len(batch) < _BATCH:
                break
            before = f"({batch[-1].id}"
        return alerts[:limit]

    async def undelivered(self, reader: str, base_url: str) -> list[Alert]:
        """Returns the next alerts that have not been delivered to `reader`."""
        after = await self._connection.send("HGET", _CURSORS, f"alerts:{reader}") or "0"
        found = await self._connection.send("XRANGE", _STREAM, f"({after}", "+", "COUNT", _BATCH)
        return [_alert(id, flat, base_url) for id, flat in found]

    async def mark_delivered(self, reader: str, alert: Alert) -> None:
        await self._connection.run("set_field", hash="cursors", field=f"alerts:{reader}", value=alert.id)


def _alert(id: str, flat: list[str], base_url: str) -> Alert:
    fields: dict[str, Any] = {name: value or None for name, value in as_dict(flat).items()}
    link = fields["run_id"] and f"{base_url.rstrip('/')}/v1/runs/{fields['run_id']}"
    return Alert(id=id, at=datetime.fromtimestamp(int(id.partition("-")[0]) / 1000, UTC), link=link, **fields)
