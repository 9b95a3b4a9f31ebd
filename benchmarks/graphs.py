"""One goal over thousands of tickets, and an uneven graph against its critical path.

The model is scripted.
"""

import functools
import json
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import psutil
from graphs_app import PLANNING, THINKING

sys.path.append(str(Path(__file__).resolve().parents[1] / "tests"))

from support.service import Served
from support.waiting import wait_until as until

APP = Path(__file__).resolve().with_name("graphs_app.py")
# Each task's seconds in its tool, and its needs.
UNEVEN = {
    "a": (1, []), "b": (6, []), "c": (2, []), "d": (1, ["a"]), "e": (3, ["c"]), "f": (1, ["d"]),
    "g": (2, ["f", "e"]), "h": (1, ["b"]), "i": (1, ["g", "h"]),
}  # fmt: skip


def triage(count: int) -> tuple[float, float, float, float]:
    """Seconds, the peak growth of Redis and of the workers in MiB, and the longest command in ms."""
    tasks = [
        {"id": "list", "agent": "triager", "tool": "list_tickets", "args": {"count": count}},
        {"id": "each", "agent": "triager", "each": "list", "instruction": "Name its kind"},
        {"id": "sum", "agent": "triager", "reduce": "each", "instruction": "Count them by kind"},
    ]
    with tempfile.TemporaryDirectory() as folder, Served(Path(folder), "--executors=2", app=APP) as served:
        store = served.connect_to_redis()
        workers = [
            psutil.Process(pid)
            for role in ("Executor", "Planner", "Inspector")
            for pid in served.pids(f"ray::{role}")
        ]

        def memory() -> tuple[float, float]:
            return store.info("memory")["used_memory"] / 2**20, sum(
                w.memory_info().rss for w in workers
            ) / 2**20

        store.config_set("slowlog-log-slower-than", 1000)
        store.config_set("slowlog-max-len", 100_000)
        before = peak = memory()
        run = served.client.submit(json.dumps({"tasks": tasks, "is_slow": False}))
        while run.wait(0.2).status in ("queued", "running"):
            peak = tuple(map(max, peak, memory()))
        if sum(json.loads(run.output).values()) != count:
            raise RuntimeError(f"The sum is wrong: {run.output}")
        until(lambda: not store.exists("triga:all:runs"))
        longest = max((entry["duration"] for entry in store.slowlog_get(100_000)), default=1000) / 1000
        return seconds_of(served, run), peak[0] - before[0], peak[1] - before[1], longest


def seconds_of(served: Served, run: Any) -> float:
    [summary] = [each for each in served.client.runs() if each.id == run.id]
    return (summary.finished_at - summary.created_at).total_seconds()


@functools.cache
def ends_at(name: str) -> float:
    seconds, needs = UNEVEN[name]
    return max(map(ends_at, needs), default=0) + 2 * THINKING + seconds


def uneven() -> tuple[float, float]:
    tasks = [
        {"id": id, "agent": "worker", "instruction": str(s), "needs": needs}
        for id, (s, needs) in UNEVEN.items()
    ]
    with tempfile.TemporaryDirectory() as folder, Served(Path(folder), "--executors=2", app=APP) as served:
        started = time.perf_counter()
        _ = served.client.run(json.dumps({"tasks": tasks, "is_slow": True})).output
        return time.perf_counter() - started, PLANNING + max(map(ends_at, UNEVEN)) + THINKING


def main() -> None:
    print("With a scripted model.\nTickets  Seconds  Redis, MiB  Workers, MiB  Longest Redis command, ms")
    for count in (500, 5000):
        print(f"{count:7}", *(f"{figure:10.1f}" for figure in triage(count)), flush=True)
    took, ideal = uneven()
    print(
        f"The uneven graph took {took:.2f} s, {took / ideal - 1:.1%} over its critical path of {ideal:g} s."
    )


if __name__ == "__main__":
    main()
