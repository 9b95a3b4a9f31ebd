"""Waits for a condition. A test that needs something to have happened calls one of these."""

import asyncio
import inspect
import time

# It bounds only how long a failing test takes, so it is long enough for a busy machine.
TIMEOUT = 90


def _pauses(timeout, what):
    """Yields the pause before each next look. They grow, so that a long wait takes little CPU."""
    started = time.monotonic()
    while True:
        waited = time.monotonic() - started
        assert waited < timeout, f"Gave up waiting for {what}."
        yield min(0.005 + waited / 50, 0.05)


def wait_until(condition, timeout=TIMEOUT, *, what="the condition"):
    """Returns the first true value that `condition()` gives."""
    pauses = _pauses(timeout, what)
    while not (found := condition()):
        time.sleep(next(pauses))
    return found


async def async_wait_until(condition, timeout=TIMEOUT, *, what="the condition"):
    """Returns the first true value that `condition()` gives. The condition may be sync or async."""
    pauses = _pauses(timeout, what)
    while True:
        found = condition()
        if inspect.isawaitable(found):
            found = await found
        if found:
            return found
        await asyncio.sleep(next(pauses))
