"""Redis servers that a user would set up: with a password, TLS, replicas or a Sentinel."""

import contextlib
import shutil
import subprocess

import pytest
import redis

from support.waiting import wait_until
from triga.runtime.settings import Settings
from triga.stack.local import start_stack


@pytest.fixture
def servers(tmp_path):
    """Starts a Redis, or a Sentinel, on a port, with a password and the given lines of configuration."""
    if not shutil.which("redis-server"):
        pytest.skip("redis-server is not installed")
    with contextlib.ExitStack() as exits:

        def start(port, *lines, sentinel=False, **client):
            (folder := tmp_path / str(port)).mkdir()
            durable = (
                [] if sentinel else ["appendonly yes", "appendfsync always", "repl-diskless-sync-delay 0"]
            )
            lines = [
                f"port {port}",
                "bind 127.0.0.1",
                "requirepass word",
                "masterauth word",
                *durable,
                *lines,
            ]
            (folder / "conf").write_text("\n".join(lines))
            command = ["redis-server", "conf", *["--sentinel"] * sentinel]
            process = exits.enter_context(subprocess.Popen(command, cwd=folder, stdout=subprocess.DEVNULL))
            exits.callback(process.kill)
            process.client = exits.enter_context(redis.Redis("127.0.0.1", port, password="word", **client))
            wait_until(lambda: answers(process.client))
            return process

        yield start


def answers(client):
    with contextlib.suppress(redis.ConnectionError):
        return client.ping()
    return False


def stack_on(app, folder, url, **more):
    return start_stack(app._blueprint, Settings(data=folder / "data", redis=url, **more), inline=True)
