"""Rates that every worker shares, and what operators have set in place of the app's."""

import json
import math
import time
from dataclasses import asdict
from typing import Any

from ....tools.rate import Rate
from ...schema.messages import ModelSource, rate_names
from .connection import RedisConnection
from .keys import key

_FRESH_FOR = 1.0


class Rates:
    def __init__(self, connection: RedisConnection) -> None:
        self._connection = connection
        self._overridden: set[str] = set()
        self._read_at = -math.inf

    async def overrides(self) -> dict[str, Rate]:
        return {
            name: Rate(**rate) for name, rate in (await self._connection.records(key("all", "rates"))).items()
        }

    async def override(self, name: str, rate: Rate | None) -> None:
        await self._connection.run("set_rate", name=name, rate=rate and asdict(rate))
        self._read_at = -math.inf

    async def state(self, name: str) -> tuple[float, int]:
        """The share of it that is left after backing off, and how much waits for it."""
        window = json.loads(await self._connection.send("HGET", key("all", "windows"), name) or "{}")
        return window.get("share", 1), await self._connection.send("ZCARD", key("queue", f"rate/{name}"))

    async def hold_back(self, model: ModelSource) -> bool:
        """Whether it has any rate. A model that has none costs no round trip for each call."""
        if time.monotonic() - self._read_at > _FRESH_FOR:
            self._read_at = time.monotonic()
            self._overridden = set(await self.overrides())
        return any(model.rates) or not self._overridden.isdisjoint(rate_names(model))

    async def take(self, model: ModelSource, key_digest: str, tokens: int) -> float:
        """Returns 0, or else the seconds to wait."""
        return await self._connection.run("take_rates", key=key_digest, wants=_wants(model, 1, tokens)) / 1000

    async def add_tokens(self, model: ModelSource, key_digest: str, tokens: int) -> None:
        """What a call has used beyond what was taken for it."""
        await self._connection.run(
            "take_rates", key=key_digest, wants=_wants(model, 0, tokens), is_spent=True
        )


def _wants(model: ModelSource, *amounts: int) -> list[dict[str, Any]]:
    return [
        {"name": name, "amount": amount} | ({"declared": asdict(rate)} if rate else {})
        for name, rate, amount in zip(rate_names(model), model.rates, amounts, strict=True)
        if amount
    ]
