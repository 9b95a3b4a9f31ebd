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
from .api_keys import ApiKeys
from .archive_connection import ArchiveConnection
from .audit import Audit
from .folder_secrets import folder_secret
from .installation import Installation
from .memories import Memories
from .payloads import Payloads
from .redis.alerts import Alerts
from .redis.attempts import Attempts
from .redis.breakers import Breakers
from .redis.connection import AWAY, SILENCE, RedisConnection, connection_to, without_password
from .redis.durability import Durability, durability_of
from .redis.keys import key
from .redis.notes import RunNotes
from .redis.rates import Rates
from .redis.releases import Releases
from .redis.run_control import RunControl
from .redis.schedules import ScheduleCursors
from .redis.subscriptions import Subscriber
from .redis.webhooks import Webhooks
from .redis.work_queue import WorkQueue
from .redis.worker_registry import Inbox, WorkerInfo, WorkerRegistry
from .runs.archiver import RunArchiver
from .runs.deletion import Deletion
from .runs.fork_prefixes import ForkPrefixes
from .runs.ledgers import Ledgers
from .runs.lister import RunLister
from .runs.reader import RunReader
from .runs.sessions import SessionStore
from .usage import UsageStore

log = logging.getLogger(__name__)

FORMAT = "1"


@dataclass(frozen=True)
class Address:
    redis_url: str = field(repr=False)
    database_url: str = field(repr=False)
    files: str | Path
    """A folder, or a URL that fsspec opens."""
    replicas: int | None = 0
    """How many Redis replicas must have a change before it counts. None lets the connection decide."""


class Store:
    """Connects on first use, and belongs to the event loop of that use."""

    def __init__(self, address: Address) -> None:
        self._url = address.redis_url
        self.blobs = blobs_at(address.files)
        self._payloads = Payloads(self.blobs)
        self._connection = RedisConnection(self._url, address.replicas)
        # Leases have a connection to themselves, so that a backlog of work cannot cost a worker its life.
        self._lease_connection = RedisConnection(self._url)
        self.files = FileStore(self.blobs)
        self.control = RunControl(self._connection, self._payloads)
        self.breakers = Breakers(self._connection)
        self.work = WorkQueue(self._connection, self._payloads)
        self.installation = Installation(
            self._connection, self.blobs, address.database_url, without_password(self._url)
        )
        self.archive = ArchiveConnection(address.database_url)
        self.reader = RunReader(self._connection, self._payloads, self.archive)
        self.lister = RunLister(self._connection, self.archive, self.reader)
        self.archiver = RunArchiver(
            self._connection, self._payloads, self.archive, self.reader, self.installation
        )
        self.fork_prefixes = ForkPrefixes(self.reader)
        self.ledgers = Ledgers(self._connection, self.reader)
        self.notes = RunNotes(self._connection)
        self.sessions = SessionStore(self._connection, self._payloads, self.archive)
        self.attempts = Attempts(self._connection)
        self.secret = functools.cache(functools.partial(folder_secret, self.blobs))
        self.memories = Memories(self.archive)
        self.usage = UsageStore(self._connection, self.archive)
        self.api_keys = ApiKeys(self._connection, self.archive)
        self.audit = Audit(self._connection, self._payloads, self.archive, self.secret)
        self.deletion = Deletion(
            self._connection, self._payloads, self.files, self.archive, self.reader, self.archiver, self.audit
        )
        self.alerts = Alerts(self._connection)
        self.webhooks = Webhooks(self._connection)
        self.schedule_cursors = ScheduleCursors(self._connection)
        self.rates = Rates(self._connection)
        self.registry = WorkerRegistry(self._lease_connection)
        self.releases = Releases(self._lease_connection, self._connection)
        self.subscriber = Subscriber(self._url)

    def inbox(self, info: WorkerInfo) -> Inbox:
        return Inbox(self._url, self._payloads, info)

    @property
    def is_away(self) -> bool:
        return bool(self._connection.fault or self._lease_connection.fault)

    async def now(self) -> datetime:
        """By Redis's clock, which all nodes share."""
        seconds, micro = await self._connection.send("TIME")
        return datetime.fromtimestamp(int(seconds) + int(micro) / 1e6, UTC)

    async def open(self, *, durable: bool, archive: bool, take_over: str | None = None) -> None:
        """For the one process that starts an installation, so that no two migrate its archive at once."""
        await self.check(durable=durable)
        if archive:
            await asyncio.to_thread(blobs.check, self.blobs)
            await self.installation.claim(take_over)
            await self.archive.open()

    async def check(self, *, durable: bool) -> None:
        """Fails at once if Redis cannot serve or, if it must be `durable`, could lose what it has taken."""
        await self.reach()
        if durable:
            await self._demand_durability()
        if not await self._lease_connection.send("EXISTS", key("all", "format")):
            await self._lease_connection.send("SET", key("all", "format"), FORMAT)

    async def _demand_durability(self) -> None:
        where, found = f"Redis at {without_password(self._url)}", await self.durability()
        if found.unmet:
            raise Unavailable(
                f"{where} may lose accepted runs and repeat writes. Set: "
                f"{', '.join(found.unmet + found.hidden)}. To run on it as it is, set TRIGA_REDIS_UNSAFE=1.",
                code="redis_unsafe",
            )
        if found.hidden:
            log.warning("%s hides some settings. Make sure that it has: %s.", where, ", ".join(found.hidden))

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
        server = await self._lease_connection.send("INFO", "server")
        if int(server.partition("redis_version:")[2].partition(".")[0]) < 7:
            raise Unavailable(f"{where} is too old. Triga needs Redis 7 or later, or Valkey.")
        if await self._lease_connection.send("GET", key("all", "format")) not in (None, FORMAT):
            raise Unavailable(f"{where} holds data of a newer Triga. Upgrade this one.")
        if (found := await self._replicas()) < (needed := self._connection.replicas or 0):
            raise Unavailable(
                f"{where} has {found} replica(s), and needs {needed} so that a failover loses nothing. "
                "Start them, or set TRIGA_REDIS_REPLICAS lower."
            )

    async def aclose(self) -> None:
        await self.deletion.scrubber.aclose()
        await asyncio.gather(
            self._connection.aclose(), self._lease_connection.aclose(), self.subscriber.aclose()
        )
        self.archive.close()

    async def _replicas(self) -> int:
        return (await self._lease_connection.send("INFO", "replication")).count("state=online")

    async def durability(self) -> Durability:
        found = await durability_of(self._lease_connection)
        if await self._replicas() and not self._connection.replicas:  # a failover could take changes back
            found.unmet.append("TRIGA_REDIS_REPLICAS, since it has replicas")
        return found
