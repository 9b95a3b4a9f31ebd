"""A circuit breaker for each tenant and model endpoint, shared by every worker."""

import json
import logging
from collections.abc import Sequence
from typing import Literal

from ...schema.commands import Claim
from .connection import RedisConnection
from .keys import key

log = logging.getLogger(__name__)

PROBE_EVERY = 30.0


class Breakers:
    def __init__(self, connection: RedisConnection) -> None:
        self._connection = connection
        self._answered: set[str] = set()

    async def record_reply(self, address: str) -> None:
        """Records that the endpoint has replied, which distinguishes an outage from a misconfiguration."""
        if address not in self._answered:
            await self._connection.run("set_field", hash="cursors", field=f"answered {address}", value="true")
            self._answered.add(address)

    async def has_answered(self, addresses: Sequence[str]) -> bool:
        fields = [f"answered {address}" for address in addresses]
        return any(await self._connection.send("HMGET", key("all", "cursors"), *fields))

    async def open_among(self, tenant: str, addresses: Sequence[str]) -> set[str]:
        ids = [_id(tenant, address) for address in addresses]
        found = await self._connection.send("HMGET", key("all", "breakers"), *ids)
        return {a for a, text in zip(addresses, found, strict=True) if text and json.loads(text).get("open")}

    async def all_open(self) -> list[dict[str, str]]:
        found = (await self._connection.records(key("all", "breakers"))).values()
        return [{"tenant": each["tenant"], "address": each["address"]} for each in found if each["open"]]

    async def record_outcome(
        self,
        tenant: str,
        address: str,
        outcome: Literal["served", "failed", "probe_passed", "probe_failed"],
        claim: Claim | None = None,
    ) -> bool:
        """Records the outcome of a call or a probe, and returns whether the breaker is now open."""
        was_open, is_open = await self._connection.run(
            "update_breaker",
            id=_id(tenant, address),
            tenant=tenant,
            address=address,
            outcome=outcome,
            run=claim and claim.run_id,
            trace_id=claim and claim.trace_id,
        )
        if was_open and not is_open:
            log.warning("The breaker of %s has shut again for tenant %s", address, tenant)
        return is_open

    async def claim_probes(self, addresses: Sequence[str]) -> dict[str, list[str]]:
        """Returns the addresses that are due for a probe, each with the tenants that use it."""
        every = round(PROBE_EVERY * 1000)
        return await self._connection.run("claim_probes", addresses=addresses, every=every)


def _id(tenant: str, address: str) -> str:
    return json.dumps([tenant, address])
