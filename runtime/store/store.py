"""`Store`: one process's handle on all that Triga keeps."""

import asyncio
import functools
import logging
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path

from redis.exceptions import ResponseError

from ...errors import Unavailable
from ...tools import blobs
from ...tools.blobs import blobs_at
from ...tools.files import FileStore
from ..folder_secrets import folder_secret
from .accounts import Accounts
from .alerts import Alerts
from .api_keys import ApiKeys
from .audit import Audit
from .breakers import Breakers
from .control import Control
from .fleet import Fleet
from .history import History
from .keys import key
from .ledgers import Ledgers
from .legacies import Legacies
from .link import AWAY, SILENCE, Link, connection_to, without_password
from .memories import Memories
from .notes import RunNotes
from .payloads import Payloads
from .rates import Rates
from .roster import Inbox, Member, Roster
from .schedules import Bookmarks
from .watch import Subscriber
from .webhooks import Webhooks
from .work import Work

log = logging.getLogger(__name__)

FORMAT = "1"
_NEEDED = {"appendonly": "yes", "appendfsync": "always", "maxmemory-policy": "noeviction"}


@dataclass(frozen=True)
class Address:
    redis_url: str = field(repr=False)
    database_url: str = field(repr=False)
    files: str | Path
    """A folder, or a URL that fsspec opens."""
    replicas: int = 0
    """Those of Redis that must have a change before it counts."""


class Store:
    """Connects on first use, and belongs to the event loop of that use."""

    def __init__(self, address: Address) -> None:
        self._url = address.redis_url
        self.blobs = blobs_at(address.files)
        self._payloads = Payloads(self.blobs)
        self._link = Link(self._url, address.replicas)
        # Leases have a connection to themselves, so that a backlog of work cannot cost a worker its life.
        self._lease_link = Link(self._url)
        self.files = FileStore(self.blobs)
        self.control = Control(self._link, self._payloads)
        self.breakers = Breakers(self._link)
        self.work = Work(self._link, self._payloads)
        self.history = History(self._link, self._payloads, self.files, address.database_url)
        self.legacies = Legacies(self.history)
        self.ledgers = Ledgers(self._link, self.history)
        self.notes = RunNotes(self._link)
        self.secret = functools.cache(functools.partial(folder_secret, self.blobs))
        self.memories = Memories(self.history.ask_archive)
        self.accounts = Accounts(self._link, self.history.ask_archive)
        self.api_keys = ApiKeys(self._link, self.history.ask_archive)
        self.audit = Audit(self._link, self._payloads, self.history.ask_archive, self.secret)
        self.alerts = Alerts(self._link)
        self.webhooks = Webhooks(self._link)
        self.bookmarks = Bookmarks(self._link)
        self.rates = Rates(self._link)
        self.roster = Roster(self._lease_link)
        self.fleet = Fleet(self._lease_link, self._link)
        self.subscriber = Subscriber(self._url)

    def inbox(self, member: Member) -> Inbox:
        return Inbox(self._url, self._payloads, member)

    @property
    def is_away(self) -> bool:
        return bool(self._link.fault or self._lease_link.fault)

    async def now(self) -> datetime:
        """By Redis's clock, which all nodes share."""
        seconds, micro = await self._link.send("TIME")
        return datetime.fromtimestamp(int(seconds) + int(micro) / 1e6, UTC)

    async def open(self, *, durable: bool, archive: bool) -> None:
        """For the one process that starts an installation, so that no two migrate its archive at once."""
        await self.check(durable=durable)
        if archive:
            await asyncio.to_thread(blobs.check, self.blobs)
            await self.history.open_archive()

    async def check(self, *, durable: bool) -> None:
        """Fails at once if Redis cannot serve, and warns if it cannot keep the promises."""
        await self.reach()
        if not await self._lease_link.send("EXISTS", key("all", "format")):
            await self._lease_link.send("SET", key("all", "format"), FORMAT)
        if durable and (unmet := await self.unmet_settings()):
            where = without_password(self._url)
            log.warning(
                "Redis at %s may lose runs or repeat writes in a crash. It needs: %s.",
                where,
                ", ".join(unmet),
            )

    async def reach(self) -> None:
        where = f"Redis at {without_password(self._url)}"
        connection = connection_to(self._url)
        try:
            async with asyncio.timeout(SILENCE):
                await connection.connect()
        except (*AWAY, ResponseError) as error:
            why = str(error) or "It does not answer."
            raise Unavailable(f"{where} cannot be reached: {why} Start it, or correct --redis.") from None
        finally:
            await connection.disconnect(nowait=True)
        server = await self._lease_link.send("INFO", "server")
        if int(server.partition("redis_version:")[2].partition(".")[0]) < 7:
            raise Unavailable(f"{where} is too old. Triga needs Redis 7 or later, or Valkey.")
        if await self._lease_link.send("GET", key("all", "format")) not in (None, FORMAT):
            raise Unavailable(f"{where} holds data of a newer Triga. Upgrade this one.")
        if await self._replicas() < self._link.replicas:
            raise Unavailable(
                f"{where} has fewer replicas than TRIGA_REDIS_REPLICAS. Start them, or lower it."
            )

    async def aclose(self) -> None:
        await asyncio.gather(self._link.aclose(), self._lease_link.aclose(), self.subscriber.aclose())
        self.history.close()

    async def _replicas(self) -> int:
        return (await self._lease_link.send("INFO", "replication")).count("state=online")

    async def unmet_settings(self) -> list[str]:
        try:
            flat = await self._lease_link.send("CONFIG", "GET", *_NEEDED)
        except ResponseError:  # managed services hide their settings
            flat = []
        actual = dict(zip(flat[::2], flat[1::2], strict=True))
        unmet = [f"{name} {value}" for name, value in _NEEDED.items() if actual.get(name) != value]
        has_replicas = await self._replicas() > 0
        return unmet + ["TRIGA_REDIS_REPLICAS, since it has replicas"] * (
            has_replicas and not self._link.replicas
        )
