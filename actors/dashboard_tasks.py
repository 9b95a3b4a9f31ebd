"""Shows work in the Ray dashboard, as a Ray task that has its name and lasts as long as it does.

The work itself never waits for its mirror, so Ray's cost per task does not bound Triga's throughput.
"""

import asyncio
import itertools
import math
import os
import threading
import time
from collections.abc import Callable

# A Ray task costs more than a whole step does, so under load only a sample of the work is shown.
_PER_SECOND = 1
_BURST = 100
SHOWN_AT_ONCE = 64
"""Each holds a thread of the actor."""


class DashboardTasks:
    def __init__(self, submit: Callable[[str, int], object]) -> None:
        self._submit = submit
        self._keys = itertools.count()
        # Where Ray's metrics are on, each distinct name costs 12 KB for good.
        self._most_names = math.inf if os.environ.get("RAY_enable_metrics_collection") == "0" else 1000  # noqa: SIM112
        self._shown: dict[int, threading.Event] = {}
        self._allowance, self._counted_at = float(_BURST), time.monotonic()

    def show(self, name: str, work: asyncio.Task[None]) -> None:
        now = time.monotonic()
        self._allowance = min(_BURST, self._allowance + (now - self._counted_at) * _PER_SECOND)
        self._counted_at = now
        if self._allowance >= 1 and len(self._shown) < SHOWN_AT_ONCE:
            self._allowance -= 1
            key, ended = next(self._keys), threading.Event()
            self._shown[key] = ended
            work.add_done_callback(lambda _: ended.set())
            self._submit(name if key < self._most_names else name.split()[0], key)

    def follow(self, key: int) -> None:
        self._shown[key].wait()
        del self._shown[key]
