"""Connections to whichever Redis the Sentinels name as the primary."""

from typing import Any
from urllib.parse import urlsplit

from redis.asyncio.connection import AbstractConnection, Connection, SSLConnection, parse_url
from redis.asyncio.sentinel import Sentinel

SUFFIX = "+sentinel"
_PATIENCE = 1.0


def is_named_by(url: str) -> bool:
    return url.partition(":")[0].endswith(SUFFIX)


def connection_through(url: str, options: dict[str, Any]) -> AbstractConnection:
    """`redis+sentinel://[:PASSWORD@]HOST:PORT,HOST:PORT/SERVICE[/DB]`, with one password for all."""
    parts = urlsplit(url)
    login, at, hosts = parts.netloc.rpartition("@")
    service, _, database = parts.path.strip("/").partition("/")
    sentinels = [
        (found.hostname or "", found.port or 26379)
        for found in (urlsplit(f"//{h}") for h in hosts.split(","))
    ]
    if not service or not all(host for host, _ in sentinels):
        raise ValueError("it must look like redis+sentinel://[:PASSWORD@]host:26379,host:26379/service")
    given: dict[str, Any] = dict(
        parse_url(f"{parts.scheme.removesuffix(SUFFIX)}://{login}{at}-/{database}?{parts.query}")
    )
    is_tls = given.pop("connection_class", None) is SSLConnection
    del given["host"]
    asking = {name: value for name, value in given.items() if name != "db"}
    asking |= {
        "ssl": is_tls,
        "protocol": 2,
        "socket_timeout": _PATIENCE,
        "socket_connect_timeout": _PATIENCE,
        "retry": None,
    }

    kind: Any = SSLConnection if is_tls else Connection

    class ToPrimary(kind):
        async def _connect(self) -> None:
            """Asked at each connect, since a failover ends in a lost connection."""
            watchers = Sentinel(sentinels, sentinel_kwargs=asking)
            try:
                self.host, self.port = await watchers.discover_master(service)
            finally:
                for watcher in watchers.sentinels:
                    await watcher.aclose()
            await super()._connect()

    return ToPrimary(**given | options)
