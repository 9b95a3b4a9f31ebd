"""Finds the first attempt of a request that says only that it is a retry, and has no idempotency key."""

import secrets
from dataclasses import dataclass

from .connection import RedisConnection

_KEPT_FOR = 3600
"""Seconds after an attempt has begun or been cut off, within which a retry finds it."""


@dataclass(frozen=True)
class Attempt:
    request: str
    """A digest of the caller and of what they ask."""
    number: int
    """0, unless it is a retry."""
    key: str
    """The idempotency key that all attempts of one request are submitted under."""


class Attempts:
    def __init__(self, connection: RedisConnection) -> None:
        self._connection = connection

    async def begin(self, request: str, number: int) -> Attempt:
        """A retry also resumes the run, if `leave` has paused it."""
        noted = await self._note("begin", Attempt(request, number, secrets.token_hex(16)))
        return Attempt(request, number, noted["key"])

    async def leave(self, attempt: Attempt, run_id: str) -> str | None:
        """Pauses the run, unless a retry has joined it already. Returns the ID of that pause's decision."""
        return (await self._note("leave", attempt, run_id)).get("pause")

    async def _note(self, action: str, attempt: Attempt, run_id: str | None = None) -> dict[str, str]:
        return await self._connection.run(
            "track_attempt", action=action, run=run_id, kept_for=1000 * _KEPT_FOR, **vars(attempt)
        )
