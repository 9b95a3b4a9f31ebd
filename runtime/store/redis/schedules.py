"""Stores how far each schedule has got."""

from datetime import datetime

from pydantic import BaseModel

from .connection import RedisConnection
from .keys import key


class ScheduleCursor(BaseModel):
    times: str
    """The cron line and time zone that the cursor is for. If they change, nothing counts as missed."""
    through: datetime
    run_id: str | None = None
    """The last run that the schedule started."""


class ScheduleCursors:
    def __init__(self, connection: RedisConnection) -> None:
        self._connection = connection

    async def all(self) -> dict[str, ScheduleCursor]:
        found = await self._connection.records(key("all", "schedules"))
        return {name: ScheduleCursor(**fields) for name, fields in found.items()}

    async def put(self, name: str, cursor: ScheduleCursor | None) -> None:
        value = cursor and cursor.model_dump_json()
        await self._connection.run("set_field", hash="schedules", field=name, value=value)
