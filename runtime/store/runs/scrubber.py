"""Rewrites the files in which deleted words linger: Redis's append-only file, and SQLite's.

A rewrite costs as much as the store holds, so one serves every deletion before it, and they are spaced out.
The debt is kept in Redis, so that any process can pay it.
"""

import asyncio
import logging
import secrets
import time

from redis.exceptions import ResponseError

from ..archive_connection import ArchiveConnection
from ..redis.connection import RedisConnection
from ..redis.keys import key

log = logging.getLogger(__name__)

GAP = 10.0
"""The least seconds between rewrites, once a burst is spent."""
BURST = 3
_REST = 20  # times as long as a rewrite took, where that is longer


class Scrubber:
    def __init__(self, connection: RedisConnection, archive: ArchiveConnection) -> None:
        self._connection = connection
        self._archive = archive
        self._work: asyncio.Task[None] | None = None

    async def owe(self) -> None:
        """Call it once the words have left both stores."""
        await self._note("owed", secrets.token_hex(8))

    async def pay(self, patience: float | None = 0, *, at_once: bool = False) -> None:
        """Starts a rewrite if one is owed and its turn has come, or `at_once`. It outlasts the `patience`."""
        if self._work:  # it may have begun before the debt
            await asyncio.wait([self._work], timeout=patience)
        if not self._work or self._work.done():
            self._work = asyncio.create_task(self._try(at_once))
        await asyncio.wait([self._work], timeout=patience)

    async def aclose(self) -> None:
        if self._work:
            self._work.cancel()
            await asyncio.wait([self._work])

    async def _try(self, at_once: bool) -> None:
        try:
            if await self._debt(at_once):
                await self._idle()  # one that is under way may have begun before the deletion
                if debt := await self._debt(at_once):
                    await self._scrub(*debt)
        except Exception as error:
            log.error("Deleted data is still in the stores' files, and will be tried again: %s", error)

    async def _debt(self, at_once: bool) -> tuple[str, float] | None:
        """What is to be paid now, and from when its turn counts."""
        fields = ("scrub:owed", "scrub:paid", "scrub:turn")
        owed, paid, turn = await self._connection.send("HMGET", key("all", "cursors"), *fields)
        now, turn = time.time(), float(turn or 0)
        if owed == paid or (now < turn and not at_once):
            return None
        return owed, min(now, max(turn, now - (BURST - 1) * GAP))

    async def _scrub(self, owed: str, turn: float) -> None:
        await self._note("turn", turn + GAP)
        began = time.monotonic()
        spent = await self._connection.run("list_stale_notices")
        await asyncio.gather(*(self._connection.send("XDEL", inbox, notice) for inbox, notice in spent))
        try:
            await self._rewrite_log()
            await self._archive.ask(lambda archive: archive.compact())
        finally:
            if (rest := _REST * (time.monotonic() - began)) > GAP:
                await self._note("turn", time.time() + rest)
        await self._note("paid", owed)

    async def _rewrite_log(self) -> None:
        while "aof_enabled:1" in await self._idle():
            try:
                await self._connection.send("BGREWRITEAOF")
            except ResponseError as error:
                if "in progress" in str(error):
                    continue
                if "unknown command" not in str(error) and "permission" not in str(error):
                    raise
                log.warning(
                    "Redis does not allow BGREWRITEAOF. Deleted runs leave its log at its next rewrite."
                )
                return
            if "aof_last_bgrewrite_status:ok" not in await self._idle():
                raise ResponseError("Redis could not rewrite its append-only file. See its log.")
            return

    async def _idle(self) -> str:
        """Waits until Redis is not rewriting, and returns what it then says of its files."""
        while True:
            info = await self._connection.send("INFO", "persistence")
            if "aof_rewrite_in_progress:1" not in info and "aof_rewrite_scheduled:1" not in info:
                return info
            await asyncio.sleep(0.05)

    async def _note(self, name: str, value: object) -> None:
        await self._connection.run("set_field", hash="cursors", field=f"scrub:{name}", value=str(value))
