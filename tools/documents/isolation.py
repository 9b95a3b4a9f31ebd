"""Runs a parser in a process of its own, since a small file can make one hang, crash or fill the memory."""

import contextlib
import os
import pickle
import subprocess
import sys
from collections.abc import Callable
from typing import Any, TypeVar

from ..formats import Unreadable

T = TypeVar("T")

MAX_SECONDS = 30
MAX_MEMORY = 2 * 2**30


def isolated(function: Callable[..., T], *args: Any) -> T:
    """Returns the result of a module's function, or raises `Unreadable`. It blocks."""
    command = [sys.executable, "-P", "-c", f"import {__name__} as isolation; isolation.serve()"]
    # Pillow may import NumPy, whose threads would each reserve memory.
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path), "OPENBLAS_NUM_THREADS": "1"}
    try:
        ended = subprocess.run(
            command,
            input=pickle.dumps((function, args)),
            capture_output=True,
            env=environment,
            timeout=MAX_SECONDS,
        )
    except subprocess.TimeoutExpired:
        raise Unreadable(f"It takes over {MAX_SECONDS} s to read. Split it.") from None
    if ended.returncode:
        raise Unreadable(f"It is damaged, or takes over {MAX_MEMORY // 2**30} GiB of memory to read.")
    result = pickle.loads(ended.stdout)
    if isinstance(result, Unreadable):
        raise result
    return result


def serve() -> None:
    """Makes the one call that standard input holds."""
    import resource  # Windows has none, and its clients import this module

    for kind, most in (resource.RLIMIT_AS, MAX_MEMORY), (resource.RLIMIT_CORE, 0):
        with contextlib.suppress(ValueError, OSError):  # macOS cannot limit memory
            resource.setrlimit(kind, (most, most))
    # This ends a parser that spins after its caller was killed.
    resource.setrlimit(resource.RLIMIT_CPU, (2 * MAX_SECONDS, 2 * MAX_SECONDS))
    output, sys.stdout = sys.stdout.buffer, sys.stderr
    function, args = pickle.load(sys.stdin.buffer)
    try:
        result = function(*args)
    except Unreadable as fault:
        result = fault
    pickle.dump(result, output)
    output.flush()
