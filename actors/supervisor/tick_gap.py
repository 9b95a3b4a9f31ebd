"""Tells a duty whether it has been watching without a break."""

import time

_GAP = 1.0


class TickGap:
    """While Redis is away or the supervisor is stalled, nobody can report. That must expire nothing."""

    def __init__(self) -> None:
        self._last = self._steady_since = time.monotonic()

    def beat(self) -> float:
        """Call it after each answer from the store. Returns the seconds since the last gap."""
        now = time.monotonic()
        if now - self._last > _GAP:
            self._steady_since = now
        self._last = now
        return now - self._steady_since
