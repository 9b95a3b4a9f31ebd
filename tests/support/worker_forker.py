"""Forks the workers and the supervisor of the fault tests, so that each is a real process and starts fast.

Run as a program, it serves requests on the socket that it is given, until its standard input ends.
"""

import asyncio
import contextlib
import dataclasses
import gc
import json
import logging
import os
import select
import signal
import socket
import subprocess
import sys
import tempfile
import traceback
from collections import defaultdict
from pathlib import Path

import uvloop

from support.apps import fault_app
from support.fault_points import World, add_points
from support.fork_server import environment_with_support
from triga.actors.launch_config import LaunchConfig
from triga.actors.process_monitor import LocalMonitor
from triga.actors.supervisor import archiver
from triga.actors.supervisor.reaper import Reaper
from triga.actors.supervisor.reconciler import Reconciler
from triga.actors.supervisor.supervisor import Supervisor
from triga.control_plane.worker_factory import build_worker
from triga.control_plane.worker_groups import WorkerGroup, worker_groups_of
from triga.runtime.settings import Settings
from triga.runtime.store.store import Address, Store
from triga.utils.processes import start_time_of


@contextlib.contextmanager
def start_forker():
    """Runs this module as a program, and yields the path of its socket."""
    with tempfile.TemporaryDirectory(prefix="faults-") as folder:
        address = f"{folder}/forker"
        with subprocess.Popen(
            [sys.executable, "-m", __name__, address],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            cwd=folder,
            env=environment_with_support(os.environ),
        ) as process:
            assert process.stdout.readline() == b"ready\n"
            yield address


async def ask_forker(forker, **request):
    """Returns the PID of the process that was started, if one was."""
    reader, writer = await asyncio.open_unix_connection(forker)
    try:
        writer.write(json.dumps(request).encode() + b"\n")
        return json.loads(await reader.readline())
    finally:
        writer.close()


def address_of(setup, user):
    url = setup["routes"].get(user, setup["redis"])
    return Address(url, setup["database"], Path(setup["folder"]))


class ForkLauncher:
    def __init__(self, setup, store):
        self._setup = setup
        self._store = store

    async def start_worker(self, group, worker_id, release):
        pid = await ask_forker(
            self._setup["forker"], setup=self._setup, group=dataclasses.asdict(group), id=worker_id
        )
        while pid and start_time_of(pid):
            if any(worker.id == worker_id for worker in (await self._store.registry.snapshot()).workers):
                return
            await asyncio.sleep(0.01)


async def _supervise(setup):
    # The same duties at a faster pace, since the tests wait for hundreds of recoveries.
    Reaper.every = Reconciler.every = archiver.Archiver.every = 0.04
    archiver._SETTLED_FOR = 0
    blueprint, address = fault_app.blueprint, address_of(setup, "supervisor")
    settings = Settings(**{name: setup[name] for name in ("lease", "executors", "capacity")})
    launch = LaunchConfig(address, settings, blueprint.version, worker_groups_of(blueprint), is_service=True)
    store = Store(address)
    supervisor = Supervisor(launch, store, ForkLauncher(setup, store), LocalMonitor())
    await supervisor.start()
    await asyncio.Event().wait()


async def _work(setup, group, worker_id):
    store = Store(address_of(setup, group.queue))
    worker = build_worker(group, worker_id, fault_app.blueprint, store, setup["lease"])
    loop = asyncio.get_running_loop()
    loop.add_signal_handler(signal.SIGTERM, worker.drain, 3600)
    loop.add_signal_handler(signal.SIGINT, worker.drain, 0)
    await worker.run()


def _live(setup, group=None, id=None):
    logging.basicConfig(filename=Path(setup["folder"]) / "log", format="%(asctime)s %(process)d %(message)s")
    world = fault_app.world = World(setup["folder"])
    if setup["points"]:
        add_points(world, queue=group and f"{fault_app.blueprint.version}/{group['queue']}")
    try:
        uvloop.run(_work(setup, WorkerGroup(**group), id) if group else _supervise(setup))
    except BaseException:
        world.ledger.add(what="exception", text=traceback.format_exc())


def _end(pids):
    """No child is reaped before this, so no PID can have passed to another process."""
    for pid in pids:
        os.kill(pid, signal.SIGKILL)
    while pids:
        os.waitpid(pids.pop(), 0)


def _serve(listener, children):
    ended = set()
    while sys.stdin not in select.select([listener, sys.stdin], [], [])[0]:
        connection, _ = listener.accept()
        with connection, connection.makefile() as lines:
            request, pid = json.loads(lines.readline() or "{}"), None
            if "end" in request:
                ended.add(request["end"])
                _end(children[request["end"]])
            elif request and request["setup"]["folder"] not in ended:
                if (pid := os.fork()) == 0:
                    try:
                        _live(**request)
                    finally:
                        os._exit(0)
                children[request["setup"]["folder"]].append(pid)
            try:
                connection.sendall(json.dumps(pid).encode() + b"\n")
            except OSError:  # a supervisor that was killed as it started a worker
                continue


def main():
    children = defaultdict(list)
    gc.freeze()
    with socket.create_server(sys.argv[1], family=socket.AF_UNIX) as listener:
        print("ready", flush=True)
        try:
            _serve(listener, children)
        finally:
            for pids in children.values():
                _end(pids)


if __name__ == "__main__":
    main()
