"""One process of a peer. It reads an order from each line of its input, and answers with a line."""

import asyncio
import importlib
import json
import os
import sys
import uuid
from collections.abc import Awaitable, Callable
from dataclasses import asdict
from typing import Any

import uvloop
from job import JOB, Result
from workload import GOAL, Timing, time_runs


def check(result: Result) -> None:
    if tuple(result) != ("done", [f"value {key}" for key in range(JOB.calls)]):
        raise RuntimeError(f"Expected {JOB.calls} tool results and then 'done', but got {result}.")


async def obey(peer: Any, order: dict[str, Any]) -> Timing:
    if order["do"] == "time":
        return await time_each(lambda: peer.run(uuid.uuid4().hex, order["goal"]), **order["load"])
    act, names = peer.recover if order["do"] == "recover" else peer.run, iter(order["runs"])
    return await time_each(
        lambda: act(next(names), GOAL), at_once=len(order["runs"]), seconds=0, limit=order["limit"]
    )


async def time_each(start: Callable[[], Awaitable[Result]], **load: Any) -> Timing:
    async def run() -> None:
        check(await start())

    return await time_runs(run, **load)


async def serve() -> None:
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # What a library prints must not pass for an answer.
    peer = importlib.import_module(f"{JOB.peer}_{JOB.workload}")
    async with peer.opened():
        print("{}", file=answers, flush=True)
        while line := await asyncio.to_thread(sys.stdin.readline):
            print(json.dumps(asdict(await obey(peer, json.loads(line)))), file=answers, flush=True)


if __name__ == "__main__":
    (uvloop.run if JOB.tuned else asyncio.run)(serve())
