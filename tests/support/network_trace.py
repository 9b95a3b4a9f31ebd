"""Runs a command where only loopback exists, and notes every address that it tries."""

import functools
import os
import re
import shutil
import subprocess

import pytest

from support.service import clean_environment

OWN_NETWORK = ["unshare", "--net", *([] if os.geteuid() == 0 else ["--map-root-user"])]
ADDRESS = re.compile(r'inet_addr\("([^"]+)"\)|inet_pton\(AF_INET6, "([^"]+)"')


@functools.cache
def can_trace_own_network():
    tools = all(map(shutil.which, ("unshare", "strace", "ip")))
    return tools and subprocess.run([*OWN_NETWORK, "strace", "true"], capture_output=True).returncode == 0


def traced(command, folder):
    """Runs where only loopback exists. Returns every address that was tried, and what was printed."""
    trace = folder / "strace.txt"
    strace = [
        "strace",
        "-f",
        "--seccomp-bpf",
        "-qq",
        "-o",
        trace,
        "-e",
        "trace=connect,sendto,sendmsg,sendmmsg",
    ]
    inside = ["sh", "-c", 'ip link set lo up && exec "$@"', "sh", *strace, *command]
    environment = {k: v for k, v in clean_environment().items() if not k.lower().endswith("_proxy")}
    # strace ends only once every process beneath it has, so one that is left makes this time out.
    done = subprocess.run(
        [*OWN_NETWORK, *inside], cwd=folder, env=environment, capture_output=True, text=True, timeout=200
    )
    assert done.returncode == 0, done.stderr
    return {v4 or v6 for v4, v6 in ADDRESS.findall(trace.read_text(errors="replace"))}, done.stdout


LOOPBACK = {"127.0.0.1", "::1", "::ffff:127.0.0.1"}
needs_strace = pytest.mark.skipif(not can_trace_own_network(), reason="needs strace, ip and unshare")
