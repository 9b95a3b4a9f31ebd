"""The memory of Redis and of each actor after 20,000 runs of the loop workload, against after 2,000."""

import argparse
import tempfile
import time
from pathlib import Path

import psutil
import uvloop
from loop import APP, drive
from model_server import serve_model
from support.service import Served
from support.waiting import wait_until as until

ACTORS = ("Executor", "ToolPool", "Supervisor", "ServeReplica")
_RESEND_WINDOW = 31  # for so long, Redis remembers each accepted run


def measure(served: Served) -> dict[str, int]:
    with served.connect_to_redis() as store:
        until(lambda: not store.exists("triga:all:runs"))
        time.sleep(_RESEND_WINDOW)
        memory = store.info("memory")
        sizes = {"Redis, resident": memory["used_memory_rss"], "Redis, in use": memory["used_memory"]}
    for kind in ACTORS:
        sizes |= {
            f"{kind} {pid}": psutil.Process(pid).memory_info().rss for pid in served.pids(f"ray::{kind}")
        }
    return sizes


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=20_000)
    runs = parser.parse_args().runs
    with (
        serve_model() as model_url,
        tempfile.TemporaryDirectory() as folder,
        Served(Path(folder), "--executors=2", app=APP, TRIGA_MODEL_URL=model_url) as served,
    ):
        uvloop.run(drive(served.url, runs // 10, 50))
        early = measure(served)
        uvloop.run(drive(served.url, runs - runs // 10, 50))
        late = measure(served)
    print(f"MiB after {runs // 10} and after {runs} runs, with a scripted model. The target is at most 1.20.")
    for name, size in early.items():
        print(f"{name:22} {size / 2**20:7.1f} {late[name] / 2**20:7.1f} {late[name] / size:6.2f}")


if __name__ == "__main__":
    main()
