"""The Ray host process. It starts a local Ray or joins a cluster, so the user's process never imports Ray.

It reads pickles from its standard input: a `LaunchConfig`, then the grace period for a drain. It replies on
the pipe named in its arguments. If its input ends first, its parent was killed, and it ends the stack.
"""

import contextlib
import logging
import os
import pickle
import signal
import sys
import threading
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from queue import Empty, SimpleQueue
from typing import Any

import ray
from ray.exceptions import GetTimeoutError, RayActorError

from ..actors.launch_config import LaunchConfig
from ..actors.ray_launcher import NAMESPACE
from ..actors.supervisor.actor import ON_HEAD_NODE, end_actors, start_supervisor
from ..control_plane.shipping.read_only import remove_tree
from ..errors import TrigaError, Unavailable
from ..utils.processes import STACK_VARIABLE, kill_tagged
from ..utils.threads import start_thread

_SUPERVISOR_TIMEOUT = 3  # leases


def run_host(
    open_port: Callable[[LaunchConfig], None] = lambda launch: None,
    close_port: Callable[[], None] = lambda: None,
) -> None:
    reply_fd, address = sys.argv[1:]
    commands: SimpleQueue[Any] = SimpleQueue()
    threading.Thread(target=_read_commands, args=(commands,), daemon=True).start()
    with open(int(reply_fd), "wb", buffering=0) as replies:
        os.set_inheritable(replies.fileno(), False)
        has_supervisor = False
        try:
            dashboard = _join_ray(address) if address else _start_ray()
            launch: LaunchConfig = commands.get()
            update = {"dashboard_url": launch.settings.dashboard_url or dashboard or None}
            launch = replace(launch, settings=launch.settings.model_copy(update=update))
            supervisor, has_supervisor = start_supervisor(launch), True
            ingress = start_thread(open_port, launch)
            start_error: Any = ray.get(supervisor.started.remote())
            if start_error:
                raise start_error
            ingress.result()
        except Exception as error:
            if not isinstance(error, TrigaError):
                logging.exception("Ray did not start")
                error = Unavailable(f"Ray did not start: {error}")
            if address and has_supervisor:
                close_port()
                end_actors()
            pickle.dump(error, replies)
            return
        pickle.dump(dashboard, replies)
    grace = _watch_supervisor(supervisor, commands, launch.settings.lease * _SUPERVISOR_TIMEOUT)
    with contextlib.suppress(RayActorError):  # a later start has replaced it, and has the service now
        ray.get(supervisor.stop.remote(grace))
        if address:  # the cluster outlives this service
            end_actors()
            close_port()
    os._exit(0)  # the parent kills what is left, which is faster and surer than Ray's own shutdown


def _start_ray() -> str:
    context: Any = ray.init(
        address="local",
        namespace=NAMESPACE,
        dashboard_host="127.0.0.1",
        dashboard_port=None,  # the dashboard then takes the first free port from 8265 up
        include_dashboard=True,
        object_store_memory=100 * 2**20,  # values live in the store, never here
        logging_level=logging.ERROR,
        _temp_dir=str(Path(os.environ[STACK_VARIABLE]) / "r"),
    )
    return _job_page(context)


def _join_ray(address: str) -> str:
    context: Any = ray.init(address=address, namespace=NAMESPACE, logging_level=logging.ERROR)
    here = ray.get_runtime_context().get_node_id()
    resources = next((node["Resources"] for node in ray.nodes() if node["NodeID"] == here), {})
    if not ON_HEAD_NODE.keys() <= resources.keys():
        message = "Run `triga serve --ray-address` on the cluster's head, where its API is to listen."
        raise Unavailable(message)
    return context.dashboard_url and _job_page(context)


def _job_page(context: Any) -> str:
    return f"http://{context.dashboard_url}/#/jobs/{ray.get_runtime_context().get_job_id()}"


def _read_commands(commands: SimpleQueue[Any]) -> None:
    # The descriptor is reopened, since a thread that blocks in sys.stdin makes the interpreter abort at exit.
    with open(0, "rb", closefd=False) as source, contextlib.suppress(EOFError):
        while True:
            commands.put(pickle.load(source))
    kill_tagged(os.environ[STACK_VARIABLE])
    remove_tree(Path(os.environ[STACK_VARIABLE]))
    os._exit(1)


def _watch_supervisor(supervisor: Any, commands: SimpleQueue[Any], timeout: float) -> float:
    """Kills the supervisor whenever it hangs, so Ray restarts it. Returns the grace once told to drain."""
    pid: Any = None
    while True:
        with contextlib.suppress(Empty):
            return commands.get(timeout=0 if pid is None else 1)
        try:
            pid = ray.get(supervisor.pid.remote(), timeout=timeout)
        except GetTimeoutError:
            if pid:
                with contextlib.suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)
            pid = None
        except RayActorError:  # it is being restarted
            pid = None
            time.sleep(0.2)


if __name__ == "__main__":
    run_host()
