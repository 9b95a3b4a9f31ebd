"""What runs that wait for an approval cost Triga, and the runs beside them."""

import asyncio
import time
from argparse import Namespace
from contextlib import suppress
from dataclasses import dataclass

from loop import APP, Triga, start_triga
from model_server import serve_model
from peers.workload import GOAL
from report import attempt, table, verdict
from speed import steps_per_second
from support.waiting import wait_until as until

from triga import AsyncClient
from triga.runtime.store.redis.keys import key

NOISE = 0.1  # Throughput within this share of what it was counts as the same.


@dataclass
class State:
    parked: int
    held: int
    redis_bytes: int
    steps_per_second: float


async def park(triga: Triga, options: Namespace) -> None:
    waiting = iter(range(options.parked))
    async with AsyncClient(triga.served.url) as client:

        async def keep_parking() -> None:
            for _ in waiting:
                run = await client.run(GOAL, entry="asker")
                if run.status != "waiting":
                    raise RuntimeError(f"A run did not wait for its approval: {run.to_dict()}")

        with suppress(TimeoutError):  # The table then shows how far it got.
            async with asyncio.timeout(options.park_limit), asyncio.TaskGroup() as group:
                for _ in range(options.at_once):
                    group.create_task(keep_parking())


async def observe(triga: Triga, options: Namespace) -> State:
    rate = await steps_per_second(triga, options)
    with triga.served.connect_to_redis() as store:
        until(lambda: not store.exists(key("all", "settled")))
        held = sum(store.scard(name) for name in store.scan_iter(key("held", "*"), count=10_000))
        return State(store.zcard(key("all", "decisions")), held, store.info("memory")["used_memory"], rate)


async def measure(options: Namespace) -> tuple[State, State, float]:
    with serve_model() as model_url, start_triga(model_url, APP.with_name("parked_app.py")) as triga:
        before, started = await observe(triga, options), time.perf_counter()
        await park(triga, options)
        seconds = time.perf_counter() - started
        return before, await observe(triga, options), seconds


async def parked(options: Namespace) -> None:
    if "triga" not in options.systems:
        return
    target = f"4, {options.parked:,} parked runs cost no worker and do not slow the others"
    result = await attempt("Triga", measure(options))
    if isinstance(result, str):
        verdict(target, False, f"Triga: {result}.")
        return
    before, after, seconds = result
    table(
        "Runs that wait for an approval",
        ["Parked", "Steps/s of other runs", "Tasks and calls that workers hold", "Redis, MiB"],
        [
            [
                f"{state.parked:,}",
                f"{state.steps_per_second:,.0f}",
                state.held,
                f"{state.redis_bytes / 2**20:,.1f}",
            ]
            for state in (before, after)
        ],
    )
    share = after.steps_per_second / before.steps_per_second
    each = (after.redis_bytes - before.redis_bytes) / max(after.parked, 1) / 1024
    parking = (
        f"took {seconds:.0f} s" if after.parked == options.parked else f"timed out after {seconds:.0f} s"
    )
    verdict(
        target,
        after.parked == options.parked and after.held == 0 and share >= 1 - NOISE,
        f"Throughput is {share:.0%} of what it was, and {1 - NOISE:.0%} passes. "
        f"A parked run takes {each:.1f} KiB of Redis. Parking {parking}.",
    )
