"""A workflow of ten steps with no model, beside DBOS and Restate, and how time grows with the steps."""

import statistics
import time
from argparse import Namespace
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from pathlib import Path

from loop import start_triga
from peer import PEERS, Workers, start_workers
from peers.workload import Timing, time_runs
from report import complete, table, verdict

from triga import AsyncClient

APP = Path(__file__).resolve().with_name("workflows_app.py")
STEPS = 10
RIVALS = {"dbos": "DBOS", "restate": "Restate"}

Time = Callable[[int, float], Awaitable[Timing]]
"""Times some runs at once, for some seconds."""


@dataclass(frozen=True)
class Figures:
    runs_per_second: float
    median_ms: float


async def run_checked(client: AsyncClient, entry: str, count: int) -> None:
    run = await client.run(entry=entry, input={"count": count})
    if run.output != [f"value {key}" for key in range(count)]:
        raise RuntimeError(f"A run went wrong: {run.to_dict()}")


async def measure(time_of: Time, options: Namespace) -> Figures:
    complete(await time_of(options.at_once, options.seconds / 4))
    single = complete(await time_of(1, options.seconds / 2))
    many = complete(await time_of(options.at_once, options.seconds))
    return Figures(len(many.durations) / many.seconds, statistics.median(single.durations) * 1000)


async def on_triga(entry: str, options: Namespace) -> Figures:
    with start_triga("", APP) as triga:
        async with AsyncClient(triga.served.url) as client:

            def time_of(at_once: int, seconds: float) -> Awaitable[Timing]:
                return time_runs(lambda: run_checked(client, entry, STEPS), at_once, seconds, options.limit)

            return await measure(time_of, options)


async def on_peer(name: str, tuned: bool, options: Namespace) -> Figures:
    def timer_of(workers: Workers) -> Time:
        return lambda at_once, seconds: workers.time("", at_once, seconds, options.limit)

    peer = PEERS[name]
    with (peer.tuned_store if tuned and peer.tuned_store else peer.store)() as store:
        starting = start_workers(
            peer, store, "", count=1 + tuned, tuned=tuned, calls=STEPS, workload="workflow"
        )
        async with starting as workers:
            return await measure(timer_of(workers), options)


async def workflow(options: Namespace) -> None:
    rows: dict[str, Figures] = {}
    if "triga" in options.systems:
        rows["Triga, `flow.step`"] = await on_triga("steps", options)
        rows["Triga, `flow.call`"] = await on_triga("calls", options)
    ours, rivals = rows.get("Triga, `flow.step`"), {}
    for name in (name for name in RIVALS if name in options.systems):
        for tuned in (False, True):
            title = f"{RIVALS[name]}, {'best set-up' if tuned else 'as it comes'}"
            rivals[title] = await on_peer(name, tuned, options)
    table(
        f"A workflow of {STEPS} steps",
        ["System", f"Runs per second, {options.at_once} at once", "One run, median ms"],
        [
            [title, f"{each.runs_per_second:,.0f}", f"{each.median_ms:.1f}"]
            for title, each in (rows | rivals).items()
        ],
    )
    for title, rival in rivals.items() if ours else ():
        leads = ours.runs_per_second / rival.runs_per_second, rival.median_ms / ours.median_ms
        verdict(f"ahead of {title}", min(leads) > 1, f"{leads[0]:.2f}x in runs, {leads[1]:.2f}x in one run.")


async def long_workflow(options: Namespace) -> None:
    rows = []
    with start_triga("", APP, TRIGA_EXECUTORS="2") as triga:
        async with AsyncClient(triga.served.url) as client:
            for entry in ("steps", "calls", "children"):
                seconds = []
                for count in (100, 1000, 10_000):  # the first is a warm-up
                    began = time.perf_counter()
                    await run_checked(client, entry, count)
                    seconds.append(time.perf_counter() - began)
                rows.append(
                    [entry, f"{seconds[1]:.1f}", f"{seconds[2]:.1f}", f"{seconds[2] / seconds[1]:.1f}x"]
                )
    table("Seconds for one loop, on two Executors", ["Loop of", "1,000", "10,000", "Ratio"], rows)
