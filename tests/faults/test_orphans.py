"""What a worker or a stack has started does not outlive it."""

import json
import subprocess
import sys

import psutil
from support.apps.ping_app import pinging
from support.mcp_servers import PLAIN
from support.service import is_dead
from support.waiting import wait_until

from triga.actors.process_monitor import process_state
from triga.utils.processes import STACK_VARIABLE, is_alive, kill_tree, start_time_of

WORKER = """
import subprocess, sys
from triga.utils.processes import tag_descendants

tag_descendants()
print(subprocess.Popen(["sleep", "60"], start_new_session=True).pid, flush=True)
sys.stdin.read()
"""


def test_a_worker_counts_as_dead_only_once_its_subprocesses_are():
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", WORKER], **pipes) as worker:
        child = int(worker.stdout.readline())
        born, child_born = start_time_of(worker.pid), start_time_of(child)
        try:
            assert process_state(worker.pid, born) == "alive" and is_alive(child, child_born)
            worker.kill()
            worker.wait()
            assert process_state(worker.pid, born) == "dead" and not is_alive(child, child_born)
        finally:
            kill_tree(child, child_born)


def processes_of(data):
    mark = json.loads((data / "stack.json").read_text())["scratch"]
    everything = psutil.process_iter(["environ"])
    return [
        process.pid for process in everything if (process.info["environ"] or {}).get(STACK_VARIABLE) == mark
    ]


def test_a_start_ends_what_a_killed_predecessor_left(tmp_path):
    holder = f"""
import time, triga, triga.testing
app = triga.App(triga.Agent("a"), model=triga.testing.ScriptedModel())
with app.start(data={str(tmp_path)!r}, inline=True):
    print(flush=True)
    time.sleep(200)
"""
    with subprocess.Popen([sys.executable, "-c", holder], stdout=subprocess.PIPE) as predecessor:
        predecessor.stdout.readline()
        [orphan] = processes_of(tmp_path)
        predecessor.kill()
    assert not is_dead(orphan)
    with pinging().start(data=tmp_path, inline=True) as client:
        assert is_dead(orphan)
        assert client.run("Ping.").output == "pong"
        [redis] = processes_of(tmp_path)
    wait_until(lambda: is_dead(redis))


def test_a_busy_server_ends_with_its_killed_worker(tmp_path):
    note = tmp_path / "pid"
    script = f"""
import asyncio
from triga import Context, McpServer
[hang] = McpServer("p", command={PLAIN}, include=["hang"]).as_tools()
context = Context(run_id="r", trace_id="t", idempotency_key="k", files=None, usage=None)
asyncio.run(hang.function({{"note": "{note}"}}, context))
"""
    with subprocess.Popen([sys.executable, "-c", script]) as worker:
        wait_until(lambda: worker.poll() is not None or (note.exists() and note.read_text()))
        worker.kill()
    wait_until(lambda: start_time_of(int(note.read_text())) is None)
