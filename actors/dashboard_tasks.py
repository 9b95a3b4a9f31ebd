"""Shows each piece of work in the Ray dashboard, as an idle Ray task with the same name and duration.

The work never waits for that task, so Ray's cost per task does not limit Triga's throughput.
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
MAX_SHOWN = 64  # each task that is shown occupies one of the actor's threads


class DashboardTasks:
    def __init__(self, submit: Callable[[str, int], object]) -> None:
        self._submit = submit
        self._keys = itertools.count()
        # Where Ray's metrics are on, each distinct name costs 12 KB that is never freed.
        self._max_names = math.inf if os.environ.get("RAY_enable_metrics_collection") == "0" else 1000  # noqa: SIM112
        self._shown: dict[int, threading.Event] = {}
        self._tokens, self._refilled_at = float(_BURST), time.monotonic()

    def show(self, name: str, work: asyncio.Task[None]) -> None:
        now = time.monotonic()
        self._tokens = min(_BURST, self._tokens + (now - self._refilled_at) * _PER_SECOND)
        self._refilled_at = now
        if self._tokens >= 1 and len(self._shown) < MAX_SHOWN:
            self._tokens -= 1
            key, ended = next(self._keys), threading.Event()
            self._shown[key] = ended
            work.add_done_callback(lambda _: ended.set())
            self._submit(name if key < self._max_names else name.split()[0], key)

    def wait_for_end(self, key: int) -> None:
        self._shown[key].wait()
        del self._shown[key]
