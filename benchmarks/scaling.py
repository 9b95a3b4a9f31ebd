"""Throughput with 1, 2, 4 and 8 Executors of fixed capacity, against a scripted model that takes 500 ms."""

import asyncio
import tempfile
import time
from pathlib import Path

import httpx
import uvloop
from loop import APP, STEPS, drive
from model_server import serve_model
from support.service import Served
from support.waiting import wait_until as until

CAPACITY = 10
DELAY = 0.5
WAVES = 6


async def measure(url: str, model_url: str, places: int) -> tuple[float, float]:
    """Steps per second: while there is a backlog, and over the whole job with its start and its tail."""
    async with httpx.AsyncClient(base_url=model_url.removesuffix("/v1"), trust_env=False) as model:

        async def sample() -> tuple[int, float]:
            return int((await model.get("/count")).text), time.perf_counter()

        job = asyncio.create_task(drive(url, WAVES * places, 2 * places))
        await asyncio.sleep(STEPS * DELAY)
        before, began = await sample()
        await asyncio.sleep((WAVES - 2) * STEPS * DELAY)
        after, ended = await sample()
        return (after - before) / (ended - began), WAVES * places * STEPS / await job


def main() -> None:
    print(f"Each Executor holds {CAPACITY} tasks. The model is scripted. The target is 90% of linear.")
    with (
        serve_model(delay=DELAY) as model_url,
        tempfile.TemporaryDirectory() as folder,
        Served(Path(folder), app=APP, TRIGA_MODEL_URL=model_url, TRIGA_CAPACITY=str(CAPACITY)) as served,
    ):
        admin, of_one = served.client.admin, None
        for executors in (1, 2, 4, 8):
            admin.scale("executors", executors)
            until(lambda wanted=executors: admin.status().pools[-1].workers == wanted)
            time.sleep(1)
            places = executors * CAPACITY
            uvloop.run(drive(served.url, places, places))  # a new worker's first call imports its client
            rates = uvloop.run(measure(served.url, model_url, places))
            of_one = of_one or rates
            shares = [
                f"{rate:6.1f} steps/s, {rate / one / executors:.1%}"
                for rate, one in zip(rates, of_one, strict=True)
            ]
            print(f"{executors} Executors: sustained {shares[0]}; whole job {shares[1]}", flush=True)


if __name__ == "__main__":
    main()
