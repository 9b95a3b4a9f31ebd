"""How far each schedule has got."""

from datetime import datetime

from pydantic import BaseModel

from .connection import RedisConnection
from .keys import key


class Bookmark(BaseModel):
    times: str
    """The cron line and zone that it is for. Under others, nothing has been missed."""
    through: datetime
    run_id: str | None = None
    """The last that it started."""


class Bookmarks:
    def __init__(self, link: RedisConnection) -> None:
        self._link = link

    async def all(self) -> dict[str, Bookmark]:
        found = await self._link.records(key("all", "schedules"))
        return {name: Bookmark(**fields) for name, fields in found.items()}

    async def put(self, name: str, bookmark: Bookmark | None) -> None:
        await self._link.run(
            "set_field", hash="schedules", field=name, value=bookmark and bookmark.model_dump_json()
        )
