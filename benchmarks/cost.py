"""The CPU time that each part spends on one step of the loop workload. The model is scripted."""

import tempfile
from pathlib import Path

import psutil
import redis
import uvloop
from loop import APP, STEPS, drive
from memory import ACTORS
from model_server import serve_model
from support.service import Served
from support.waiting import wait_until as until

RUNS = 3000


def seconds_spent(served: Served, store: redis.Redis) -> dict[str, float]:
    until(lambda: not store.exists("triga:all:runs"))  # the archive's work counts too
    cpu = store.info("cpu")
    spent = {"Redis, main thread": cpu["used_cpu_user_main_thread"] + cpu["used_cpu_sys_main_thread"]}
    for kind in ACTORS:
        times = [psutil.Process(pid).cpu_times() for pid in served.pids(f"ray::{kind}")]
        spent[kind] = sum(each.user + each.system for each in times)
    return spent


def main() -> None:
    with (
        serve_model() as model_url,
        tempfile.TemporaryDirectory() as folder,
        Served(Path(folder), app=APP, TRIGA_MODEL_URL=model_url) as served,
    ):
        store = served.connect_to_redis()
        uvloop.run(drive(served.url, 100, 50))
        before = seconds_spent(served, store)
        uvloop.run(drive(served.url, RUNS, 50))
        after = seconds_spent(served, store)
    print(f"CPU per step over {RUNS} runs, with a scripted model, and the steps that one core would serve.")
    for name, seconds in after.items():
        per_step = (seconds - before[name]) / (RUNS * STEPS)
        print(f"{name:20} {per_step * 1000:6.3f} ms {1 / per_step:7.0f} steps/s")


if __name__ == "__main__":
    main()
