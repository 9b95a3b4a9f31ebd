"""Processes on this machine: knowing for sure that one is dead, and making it so."""

import contextlib
import os
import time
from collections.abc import Iterable

import psutil

MARK = "TRIGA_STACK"
"""A variable in the environment of every process of a local stack, whose value names that stack."""
_WORKER = "TRIGA_STARTED_BY"


def birth_of(pid: int) -> str | None:
    """With the PID, names one process for all time. None if it is dead."""
    try:
        process = psutil.Process(pid)
        # A process whose main thread has ended is listed as a zombie while its other threads still run.
        if process.status() == psutil.STATUS_ZOMBIE and process.num_threads() <= 1:
            return None
        # Counted from boot on Linux, so that setting the clock cannot make the living look dead.
        return f"{process.create_time() - (psutil.boot_time() if psutil.LINUX else 0):.2f}"
    except (psutil.NoSuchProcess, psutil.AccessDenied):
        return None


def is_alive(pid: int, born: str) -> bool:
    return birth_of(pid) == born


def is_frozen(pid: int) -> bool:
    with contextlib.suppress(psutil.NoSuchProcess):
        return psutil.Process(pid).status() == psutil.STATUS_STOPPED
    return False


def kill_tree(pid: int, born: str) -> None:
    """Kills a process and whatever it started, even in another process group."""
    if pid != os.getpid() and is_alive(pid, born):
        with contextlib.suppress(psutil.NoSuchProcess):
            process = psutil.Process(pid)
            process.suspend()  # so that it starts no more
            _kill([*process.children(recursive=True), process])


def kill_marked(mark: str, name: str = MARK, patience: float = 10) -> None:
    """Kills every other process of a stack, and returns once they are dead."""
    give_up = time.monotonic() + patience
    while found := [p for p in psutil.process_iter() if _has_mark(p, name, mark)]:
        _kill(found)
        if time.monotonic() >= give_up:
            return
        while any(birth_of(process.pid) for process in found) and time.monotonic() < give_up:
            time.sleep(0.02)


def mark_descendants() -> None:
    """Lets `kill_orphans` find whatever this process starts, once no parent leads to it."""
    os.environ[_WORKER] = f"{os.getpid()}:{birth_of(os.getpid())}"


def kill_orphans(pid: int, born: str) -> None:
    """Kills what a dead process had started, and waits a moment at most for it to die."""
    kill_marked(f"{pid}:{born}", _WORKER, patience=0.5)


def _has_mark(process: psutil.Process, name: str, mark: str) -> bool:
    try:
        return process.pid != os.getpid() and process.environ().get(name) == mark
    except (psutil.Error, OSError):
        return False


def _kill(processes: Iterable[psutil.Process]) -> None:
    for process in processes:
        with contextlib.suppress(psutil.NoSuchProcess):
            process.kill()
