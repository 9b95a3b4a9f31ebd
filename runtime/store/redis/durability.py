"""Finds out whether a Redis keeps what it has acknowledged."""

from dataclasses import dataclass

from redis.exceptions import ResponseError

from .connection import RedisConnection

_NEEDED = {
    "appendonly": "yes",
    "appendfsync": "always",
    "no-appendfsync-on-rewrite": "no",
    "maxmemory-policy": "noeviction",
}


@dataclass(frozen=True)
class Durability:
    unmet: list[str]
    """The settings to change, each with the value that it needs."""
    hidden: list[str]
    """Likewise, those that Redis does not show."""


async def durability_of(connection: RedisConnection) -> Durability:
    lines = (await connection.send("INFO")).splitlines()
    info = dict(line.split(":", 1) for line in lines if ":" in line)
    actual = {
        "appendonly": "yes" if info.get("aof_enabled") == "1" else "no",
        "maxmemory-policy": info.get("maxmemory_policy"),
    } | await _config(connection)
    unmet = [f"{name} {value}" for name, value in _NEEDED.items() if actual.get(name) not in (value, None)]
    hidden = [f"{name} {value}" for name, value in _NEEDED.items() if actual.get(name) is None]
    return Durability(unmet, hidden)


async def _config(connection: RedisConnection) -> dict[str, str]:
    try:
        flat = await connection.send("CONFIG", "GET", *_NEEDED)
    except ResponseError:  # managed services hide their settings
        return {}
    return dict(zip(flat[::2], flat[1::2], strict=True))
