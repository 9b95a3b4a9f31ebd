"""The notices that runs owe to their webhooks, until each is delivered or given up."""

from datetime import datetime

from pydantic import BaseModel

from .connection import RedisConnection
from .keys import key

_OWED = key("all", "webhooks")


class RunNotice(BaseModel):
    url: str
    id: str
    at: datetime
    run_id: str
    trace_id: str
    status: str
    tenant: str


class Webhooks:
    """A notice is named by its stored text."""

    def __init__(self, connection: RedisConnection) -> None:
        self._connection = connection

    async def due(self, now: datetime, limit: int) -> dict[str, RunNotice]:
        found = await self._connection.send("ZRANGE", _OWED, 0, _ms(now), "BYSCORE", "LIMIT", 0, limit)
        return {text: RunNotice.model_validate_json(text) for text in found}

    async def put_off(self, name: str, until: datetime) -> None:
        await self._connection.run("postpone_webhook", notice=name, at=_ms(until))

    async def remove(self, name: str) -> None:
        await self._connection.send("ZREM", _OWED, name)


def _ms(moment: datetime) -> int:
    return round(moment.timestamp() * 1000)
