"""Holds the webhook notices of runs, until each is delivered or given up."""

from datetime import datetime

from pydantic import BaseModel

from .connection import RedisConnection
from .keys import key

_PENDING = key("all", "webhooks")


class RunNotice(BaseModel):
    url: str
    id: str
    at: datetime
    run_id: str
    trace_id: str
    status: str
    tenant: str


class Webhooks:
    """The queue of undelivered notices. A notice's name is its stored JSON text."""

    def __init__(self, connection: RedisConnection) -> None:
        self._connection = connection

    async def due(self, now: datetime, limit: int) -> dict[str, RunNotice]:
        found = await self._connection.send("ZRANGE", _PENDING, 0, _ms(now), "BYSCORE", "LIMIT", 0, limit)
        return {text: RunNotice.model_validate_json(text) for text in found}

    async def postpone(self, name: str, until: datetime) -> None:
        await self._connection.run("postpone_webhook", notice=name, at=_ms(until))

    async def remove(self, name: str) -> None:
        await self._connection.send("ZREM", _PENDING, name)


def _ms(moment: datetime) -> int:
    return round(moment.timestamp() * 1000)
