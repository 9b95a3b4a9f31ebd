"""Usage by day, tenant, label, agent and model. Redis adds it up, and the archive gets the totals."""

import json
import time
from collections.abc import Sequence
from datetime import date
from typing import Any

from ..schema.admin import UsageGroup, UsageRow
from .archive_connection import ArchiveConnection
from .redis.connection import RedisConnection
from .redis.keys import key

_LINES = key("all", "usage")


class UsageStore:
    def __init__(self, connection: RedisConnection, archive: ArchiveConnection) -> None:
        self._connection = connection
        self._archive = archive

    async def copy_to_archive(self) -> None:
        if not (lines := await self._connection.records(_LINES)):
            return

        def keep(archive: Any) -> None:
            from .sql.usage_queries import keep

            keep(archive, lines)

        await self._archive.ask(keep)
        # Not yesterday's, which may have grown between the reading and midnight.
        if closed := [line for line in lines if json.loads(line)[0] < time.time() // 86400 - 1]:
            await self._connection.send("HDEL", _LINES, *closed)

    async def usage(
        self, by: Sequence[UsageGroup], tenant: str | None, since: date | None, until: date | None
    ) -> list[UsageRow]:
        def add_up(archive: Any) -> list[UsageRow]:
            from .sql.usage_queries import add_up

            return add_up(archive, by, tenant, since, until)

        await self.copy_to_archive()
        return await self._archive.ask(add_up)

    async def totals(self) -> dict[str, dict[str, dict[str, float]]]:
        """By tenant and model, for as long as this Redis has been in use."""
        tenants = await self._connection.records(key("all", "tenants"))
        return {name: tenant["models"] for name, tenant in tenants.items()}
