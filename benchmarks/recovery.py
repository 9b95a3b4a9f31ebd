"""How long hung tools live past their timeout, and how soon work and the API come back after a kill."""

import os
import signal
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

sys.path.append(str(Path(__file__).resolve().parents[1] / "tests"))

from support.service import Served, is_dead
from support.waiting import wait_until as until

ROUNDS = 3
TOOL_TIMEOUT = 1


def hung_tool(tool: str, how: str, served: Served, name: str) -> float:
    run = served.submit([tool, {"name": name, "how": how}])
    hung = served.first("hanging", name)
    until(lambda: is_dead(hung))
    died = time.time()
    started = next(event.at for event in run.events() if event.type == "tool.started")
    return died - started.timestamp() - TOOL_TIMEOUT


def dead_executor(served: Served, name: str) -> float:
    run = served.submit(["think", {"gate": name}])
    os.kill(served.first("thinking", name), signal.SIGKILL)
    killed = time.monotonic()
    until(lambda: len(served.noted("thinking", name)) == 2)
    seconds = time.monotonic() - killed
    served.open_gate(name)
    run.wait()
    return seconds


def dead_replica(served: Served, name: str) -> float:
    [replica] = served.pids("ray::ServeReplica")
    os.kill(replica, signal.SIGKILL)
    killed = time.monotonic()
    until(lambda: is_dead(replica))
    until(served.is_ready)
    return time.monotonic() - killed


DRILLS: dict[str, Callable[[Served, str], float]] = {
    **{
        f"{how} in the {pool} pool: dead, after its timeout": partial(hung_tool, f"hang_{pool}", how)
        for pool in ("isolated", "shared")
        for how in ("sleep", "spin", "regex")
    },
    "the only Executor is killed: its task goes on": dead_executor,
    "the API's replica is killed: it answers again": dead_replica,
}


def main() -> None:
    print(f"Seconds: the worst of {ROUNDS}, with a scripted model and the default lease.")
    with tempfile.TemporaryDirectory() as folder, Served(Path(folder), "--executors=1") as served:
        for index, (title, drill) in enumerate(DRILLS.items()):
            worst = max(drill(served, f"{index}-{round}") for round in range(ROUNDS))
            print(f"{worst:5.1f}  {title}", flush=True)


if __name__ == "__main__":
    main()
