"""Runs `triga` commands and scripts as forks of an interpreter that has already imported Triga's libraries.

A new interpreter spends about a second on imports. A fork is still a process of its own, with its own
environment, folder, streams and exit code. It imports `triga.cli` itself, since that reads the terminal.
"""

import atexit
import contextlib
import functools
import gc
import importlib
import json
import os
import runpy
import select
import signal
import socket
import subprocess
import sys
from pathlib import Path

import httpx

from support import caches
from support.paths import TESTS
from triga.api.application import build_api

_PRELOADED = (
    "cloudpickle",
    "griffe",
    "rich.console",
    "rich.table",
    "sqlalchemy.dialects.postgresql",
    "sqlalchemy.dialects.sqlite",
    "typer",
    "uvicorn.protocols.http.auto",
    "uvicorn.protocols.websockets.auto",
    "triga.api.server",
    "triga.app",
    "triga.runtime.store.sql.archive",
    "triga.stack.local",
    "triga.testing.harness",
)
_LONGEST_REQUEST = 2**20


class ForkedCommand:
    """A running command, with the part of `subprocess.Popen` that the tests use."""

    def __init__(self, words, *, cwd, env, stdout, stderr):
        self.returncode = None
        self._words = words
        self._channel, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        request = json.dumps({"words": words, "cwd": str(cwd), "env": env}).encode()
        with theirs:
            socket.send_fds(_server(), [request], [theirs.fileno(), stdout.fileno(), stderr.fileno()])
        self.pid = int(self._channel.recv(32))

    def poll(self):
        with contextlib.suppress(subprocess.TimeoutExpired):
            self.wait(0)
        return self.returncode

    def wait(self, timeout=None):
        if self.returncode is None:
            if not select.select([self._channel], [], [], timeout)[0]:
                raise subprocess.TimeoutExpired(self._words, timeout)
            with self._channel:
                self.returncode = int(self._channel.recv(32))
        return self.returncode

    def send_signal(self, number):
        if self.poll() is None:
            with contextlib.suppress(ProcessLookupError):
                os.kill(self.pid, number)

    def terminate(self):
        self.send_signal(signal.SIGTERM)

    def kill(self):
        self.send_signal(signal.SIGKILL)


def environment_with_support(environment):
    """Returns the environment, changed so that a Python in it can import `support`."""
    paths = [str(TESTS), *filter(None, [environment.get("PYTHONPATH")])]
    return {**environment, "PYTHONPATH": os.pathsep.join(paths)}


@functools.cache
def _server():
    """Starts the server at the first command, and returns the socket on which it takes requests."""
    ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
    with theirs:
        process = subprocess.Popen(
            [sys.executable, "-P", "-m", __name__],
            stdin=theirs,
            stdout=subprocess.DEVNULL,
            env=environment_with_support(os.environ),
        )
    atexit.register(process.wait)
    atexit.register(ours.close)
    return ours


def _serve():
    """Forks a command for each request, until the tests end. It returns only in a command's process."""
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    requests = socket.socket(fileno=os.dup(0))
    while True:
        request, descriptors, *_ = socket.recv_fds(requests, _LONGEST_REQUEST, 3)
        if not request:
            os._exit(0)
        if os.fork() == 0:
            requests.close()
            channel, stdout, stderr = descriptors
            _fork_and_report(channel)
            return json.loads(request), stdout, stderr
        for descriptor in descriptors:
            os.close(descriptor)


def _fork_and_report(channel):
    """Returns in a new child. This process reports the child's PID, then its exit code, and ends."""
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    pid = os.fork()
    if pid == 0:
        os.close(channel)
        return
    try:
        os.write(channel, b"%d" % pid)
        os.write(channel, b"%d" % os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
    finally:
        os._exit(0)


def _run_command(request, stdout, stderr):
    for target, source in enumerate((os.open(os.devnull, os.O_RDONLY), stdout, stderr)):
        os.dup2(source, target)
        os.close(source)
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
    os.chdir(request["cwd"])
    inherited = os.environ["PYTHONPATH"].split(os.pathsep)
    os.environ.clear()
    os.environ.update(request["env"])
    sys.argv = request["words"]
    wanted = filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep))
    sys.path[:] = [str(Path(sys.argv[0]).parent), *wanted, *(p for p in sys.path if p not in inherited)]
    if sys.argv[0].endswith(".py"):
        runpy.run_path(sys.argv[0], run_name="__main__")
        sys.exit()

    from triga.cli.main import main

    sys.exit(main())


def _warm_up():
    for module in _PRELOADED:
        importlib.import_module(module)
    caches.load_certificates_once()
    caches.build_routes_once()
    httpx.create_ssl_context()
    build_api(None)
    gc.freeze()


if __name__ == "__main__":
    _warm_up()
    _run_command(*_serve())
