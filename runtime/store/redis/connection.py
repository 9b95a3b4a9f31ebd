"""One connection to Redis, which batches commands and resends them until they are answered."""

import asyncio
import contextlib
import json
import logging
import secrets
import time
from collections import deque
from typing import Any
from urllib.parse import urlsplit

from redis import exceptions
from redis.asyncio import ConnectionPool
from redis.asyncio.connection import AbstractConnection

from ....errors import Unavailable
from ...redaction.provider_keys import without_keys
from . import sentinel
from .keys import key
from .scripts import script

log = logging.getLogger(__name__)

RECONNECT_EVERY = 0.1
# A server that is loading its data, busy or no longer the primary is as good as away.
AWAY = (
    exceptions.ConnectionError,
    exceptions.TimeoutError,
    exceptions.ReadOnlyError,
    exceptions.InvalidResponse,
    OSError,
)
SILENCE = 5.0
"""Seconds without an answer after which a connection counts as lost."""
_BATCH = 500
_COUNT_REPLICAS_EVERY = 1.0


def connection_to(url: str) -> AbstractConnection:
    """Its user sets the timeouts. redis-py's own use `wait_for`, which in Python 3.11 can lose a cancel."""
    options: dict[str, Any] = {
        "protocol": 2,
        "decode_responses": True,
        "encoding_errors": "surrogateescape",  # so that a stranger's bytes in a goal stream spoil one entry
        "driver_info": None,
        "socket_timeout": None,
    }
    try:
        if sentinel.is_named_by(url):
            return sentinel.connection_through(url, options)
        return ConnectionPool.from_url(url, **options).make_connection()
    except (ValueError, TypeError) as error:
        # A password that holds one of those is cut there and read as the port, which the error quotes.
        bad_port = "Its port is no number. Percent-encode any /, ? or # in its password."
        why = bad_port if "integer" in str(error) or "int()" in str(error) else error
        raise Unavailable(f"The Redis URL is not valid: {why}") from None


def without_password(url: str) -> str:
    parts = urlsplit(url)
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"


class RedisConnection:
    """Every change is safe to resend, so an outage delays a caller but never fails it.

    Commands that arrive while a batch is under way form the next one, and share one fsync. A caller
    that cannot wait sets its own timeout; its command may then have been applied or not.
    """

    def __init__(self, url: str, replicas: int | None = 0) -> None:
        """With `replicas` None, a change waits for one: always behind Sentinels, else while Redis has any."""
        if replicas is None and sentinel.is_named_by(url):
            replicas = 1  # a primary that has lost its replicas may be the one that is being replaced
        self.replicas = replicas
        self._seen, self._count_at = 0, 0.0
        self._url = url
        self._connection = connection_to(url)
        self._waiting: deque[tuple[tuple[Any, ...], asyncio.Future[Any]]] = deque()
        self._pump: asyncio.Task[None] | None = None
        self.fault: Exception | None = None
        """Why Redis is away, while it is."""

    def send(self, *command: Any) -> asyncio.Future[Any]:
        answer = asyncio.get_running_loop().create_future()
        self._waiting.append((command, answer))
        if self._pump is None or self._pump.done():
            self._pump = asyncio.create_task(self._deliver())
        return answer

    async def run(self, name: str, /, **args: Any) -> Any:
        """Runs `lua/GROUP/NAME.lua` under a new operation ID. Arguments that are None are left out."""
        given = {key: value for key, value in args.items() if value is not None}
        said = json.dumps(given | {"op": secrets.token_hex(8)}, ensure_ascii=False)
        text = without_keys(said).encode(errors="replace")
        while True:
            try:
                return json.loads(await self.send("EVALSHA", script(name).sha, 0, text))
            except exceptions.NoScriptError:
                await self.send("SCRIPT", "LOAD", script(name).source)
            except exceptions.OutOfMemoryError:
                raise Unavailable(
                    "Redis is full, so no goal is accepted until runs end. Raise its maxmemory to take more.",
                    code="store_full",
                ) from None

    async def records(self, hash: str) -> dict[str, Any]:
        """A whole hash of JSON values."""
        flat = await self.send("HGETALL", hash)
        return dict(zip(flat[::2], map(json.loads, flat[1::2]), strict=True))

    async def aclose(self) -> None:
        if self._pump:
            self._pump.cancel()
            with contextlib.suppress(asyncio.CancelledError):
                await self._pump
        await self._connection.disconnect(nowait=True)

    async def _deliver(self) -> None:
        while self._waiting or self.fault:
            if not self._waiting:  # every caller has given up, and `fault` must still end with the outage
                self.send("PING").add_done_callback(lambda answer: answer.exception())
            taken = (self._waiting.popleft() for _ in range(min(len(self._waiting), _BATCH)))
            batch = deque(entry for entry in taken if not entry[1].cancelled())
            try:
                if batch:
                    await self._exchange(batch)
                    self.fault = None
            except AWAY as error:
                if self.fault is None:
                    log.info("Redis at %s is away: %s", without_password(self._url), error)
                self.fault = error
                self._waiting.extendleft(reversed(batch))
                await self._connection.disconnect(nowait=True)
                await asyncio.sleep(RECONNECT_EVERY)
            except Exception as error:  # no resend would mend it, and no caller may be left waiting
                self.fault = None
                await self._connection.disconnect(nowait=True)
                for _, answer in batch:
                    if not answer.done():
                        answer.set_exception(error)

    async def _exchange(self, batch: deque[tuple[tuple[Any, ...], asyncio.Future[Any]]]) -> None:
        """Leaves in `batch` whatever is still unanswered."""
        connection = self._connection
        replicas = await self._one_if_any() if self.replicas is None else self.replicas
        async with asyncio.timeout(SILENCE):
            await connection.send_packed_command(connection.pack_commands(command for command, _ in batch))
        replies = []
        for _ in range(len(batch)):
            replies.append(await self._reply())
            if not replicas:
                _answer(batch.popleft()[1], replies.pop())
        if replicas:
            await self._await_replicas(replicas)
            for reply in replies:
                _answer(batch.popleft()[1], reply)

    async def _reply(self) -> Any:
        try:
            async with asyncio.timeout(SILENCE):
                return await self._connection.read_response()
        except exceptions.ResponseError as error:
            if isinstance(error, AWAY) or str(error).startswith(("BUSY", "MISCONF", "NOREPLICAS")):
                raise exceptions.ConnectionError(str(error)) from error
            return error

    async def _one_if_any(self) -> int:
        """A replica may be added while Triga runs, or be a tool that copies the data and leaves."""
        if time.monotonic() >= self._count_at:
            async with asyncio.timeout(SILENCE):
                await self._connection.send_command("INFO", "replication")
            self._seen = int("state=online" in str(await self._reply()))
            self._count_at = time.monotonic() + _COUNT_REPLICAS_EVERY
        return self._seen

    async def _await_replicas(self, replicas: int) -> None:
        """Nothing is acted on that a failover could take back.

        WAIT covers only what this connection wrote, and a resend may write nothing. So it publishes first.
        """
        commands = [("PUBLISH", key("all", "replicated"), ""), ("WAIT", replicas, 2000)]
        async with asyncio.timeout(SILENCE):
            await self._connection.send_packed_command(self._connection.pack_commands(commands))
        _, count = await self._reply(), await self._reply()
        if not isinstance(count, int) or count < replicas:
            raise exceptions.ConnectionError(f"fewer than {replicas} replicas have its changes")


def _answer(answer: asyncio.Future[Any], reply: Any) -> None:
    if not answer.done():
        (answer.set_exception if isinstance(reply, Exception) else answer.set_result)(reply)
