"""Installs and drives the runtimes that Triga is compared with. Only installing needs the network."""

import asyncio
import json
import shutil
import subprocess
import sys
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractContextManager, asynccontextmanager, nullcontext, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from peer_servers import (
    ENVIRONMENT,
    ENVIRONMENTS,
    HERE,
    restate_program,
    temporal_program,
    temporary_restate,
    temporary_temporal,
)
from peers.workload import CALLS, Timing
from support.postgres import temporary_postgres

START_LIMIT = 90
GRACE = 10  # A process keeps its own time limit, unless it is too busy to.


@dataclass(frozen=True)
class Peer:
    name: str
    title: str
    durability: str
    store: Callable[[], AbstractContextManager[str]]
    is_durable: bool = True
    tuned_store: Callable[[], AbstractContextManager[str]] | None = None
    install_server: Callable[[], object] | None = None

    @property
    def python(self) -> Path:
        return ENVIRONMENTS / self.name / "bin" / "python"

    def install(self) -> None:
        """Gives it an environment of its own, on this Python. Does nothing if that is up to date."""
        home, requirements = ENVIRONMENTS / self.name, HERE / "peers" / f"{self.name}.txt"
        installed = home / "installed.txt"  # Written last, so an interrupted install is done again.
        if self.install_server:
            self.install_server()
        if self.python.exists() and installed.exists() and installed.read_text() == requirements.read_text():
            return
        if not shutil.which("uv"):
            raise RuntimeError("The peers are installed with uv, which is not on PATH. Run `pip install uv`.")
        subprocess.run(["uv", "venv", "-q", "--clear", "--python", sys.executable, home], check=True)
        sync = ["uv", "pip", "sync", "-q", "--compile-bytecode", "--python", self.python, requirements]
        subprocess.run(sync, check=True)
        shutil.copyfile(requirements, installed)


PEERS = {
    peer.name: peer
    for peer in (
        Peer(
            "langgraph",
            "LangGraph",
            'PostgreSQL with fsync, before each next step (`durability="sync"`)',
            temporary_postgres,
        ),
        Peer(
            "dbos",
            "Pydantic AI on DBOS",
            "PostgreSQL with fsync, after each model call and tool call",
            temporary_postgres,
        ),
        Peer(
            "temporal",
            "Pydantic AI on Temporal",
            "The dev server's SQLite file, at each activity",
            temporary_temporal,
            install_server=temporal_program,
        ),
        *(
            Peer(
                name,
                title,
                "Its server's log with fsync, after each model call and tool call",
                temporary_restate,
                tuned_store=partial(temporary_restate, tuned=True),
                install_server=restate_program,
            )
            for name, title in (
                ("pydantic_restate", "Pydantic AI on Restate"),
                ("restate", "A bare loop on Restate"),
            )
        ),
        Peer("agents_sdk", "OpenAI Agents SDK", "None", lambda: nullcontext(""), is_durable=False),
    )
}


class Workers:
    """The processes of one peer, which share a store."""

    def __init__(self, processes: list[asyncio.subprocess.Process]) -> None:
        self._processes = processes

    async def time(self, goal: str, at_once: int, seconds: float, limit: float) -> Timing:
        """As `time_runs`, with the runs shared out among processes that start together."""
        count = len(self._processes)
        shares = [len(range(index, at_once, count)) for index in range(min(count, at_once))]
        loads = [{"at_once": share, "seconds": seconds, "limit": limit} for share in shares]
        return await self.order([{"do": "time", "goal": goal, "load": load} for load in loads], limit)

    async def order(self, orders: list[dict[str, Any]], limit: float) -> Timing:
        for process, order in zip(self._processes, orders, strict=False):
            assert process.stdin is not None
            process.stdin.write(json.dumps(order).encode() + b"\n")
        try:
            async with asyncio.timeout(limit + GRACE):
                parts = [Timing(**await _answer(process)) for process in self._processes[: len(orders)]]
        except TimeoutError:
            return Timing(limit, timed_out=True)
        return Timing(
            max(part.seconds for part in parts),
            [duration for part in parts for duration in part.durations],
            [error for part in parts for error in part.errors],
            any(part.timed_out for part in parts),
        )


@asynccontextmanager
async def start_workers(
    peer: Peer,
    store: str,
    model_url: str,
    *,
    count: int = 1,
    tuned: bool = False,
    calls: int = CALLS,
    ledger: Path | None = None,
    workload: str = "loop",
) -> AsyncIterator[Workers]:
    """On exit they are killed, with SIGKILL."""
    job = {"peer": peer.name, "tuned": tuned, "model_url": model_url, "store": store, "calls": calls}
    job |= {"ledger": ledger and str(ledger), "workload": workload}
    processes: list[asyncio.subprocess.Process] = []
    try:
        for index in range(count):  # in turn, so that one alone creates the tables
            with (ENVIRONMENTS / f"{peer.name}-{index}.log").open("w") as log:
                process = await asyncio.create_subprocess_exec(
                    peer.python,
                    HERE / "peers" / "worker.py",
                    env=ENVIRONMENT | {"PEER_JOB": json.dumps(job | {"process": index})},
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                    stderr=log,
                    limit=2**26,
                )
            processes.append(process)
            await asyncio.wait_for(_answer(process), START_LIMIT)
        yield Workers(processes)
    finally:
        for process in processes:
            with suppress(ProcessLookupError):
                process.kill()
            await process.wait()


async def _answer(process: asyncio.subprocess.Process) -> dict[str, Any]:
    assert process.stdout is not None
    if not (line := await process.stdout.readline()):
        raise RuntimeError("The peer's process ended. Its log is in benchmarks/.peers.")
    return json.loads(line)
