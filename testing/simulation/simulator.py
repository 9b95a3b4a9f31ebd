"""Runs simulations of one app, one after another, and shrinks those that fail."""

import contextlib
import gc
import itertools
import json
import logging
import sqlite3
import tempfile
import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from ...control_plane.versions.blueprint import Blueprint
from ...runtime.store.archive_connection import ArchiveConnection
from ...runtime.store.ids import partition_of
from ...runtime.store.redis.keys import key, prefix_of, prefixed, unprefixed
from ...runtime.store.sql.archive import Archive
from ...runtime.store.store import Address
from ...tools.definition import Tool
from ..harness import isolated_settings
from .checker import Record
from .faults import Fault
from .installation import Site
from .network import Redis, start_redis
from .scheduler import Seed
from .trial import Trial, Workload

_LEASE = 2.0
_EXECUTORS = 2


class Simulator:
    def __init__(self, site: Site, redis: Redis, archive: sqlite3.Connection) -> None:
        self._site, self.redis, self._archive = site, redis, archive
        names = archive.execute(
            "SELECT name FROM sqlite_master WHERE type = 'table' AND sql NOT LIKE '%VIRTUAL%'"
        )
        self._tables = [name for (name,) in names if not name.endswith(("version", "identity"))]

    def run(self, seed: Seed, workload: Workload, faults: Sequence[Fault]) -> Record:
        """Runs one simulation on empty stores, and returns all that the checker needs."""
        self.redis.ask("FLUSHDB")
        with self._archive:
            for table in self._tables:
                self._archive.execute(f"DELETE FROM {table}")
        trial = Trial(self._site, self.redis, seed, workload, faults)
        with _silenced(logging.getLogger("triga"), trial.scheduler.errors):
            trial.run()

        def ask(*command: str) -> Iterator[Any]:
            return itertools.chain(*self.redis.ask_each(workload.partitions, *command))

        blueprint = self._site.blueprint
        tools = {tool.name: tool for tool in blueprint.tools() if isinstance(tool, Tool)}
        alerts = [
            dict(zip(flat[::2], flat[1::2], strict=True)) for _, flat in ask("XRANGE", "alerts", "-", "+")
        ]
        keys = sorted(self.redis.ask("KEYS", "*"))
        lives = self.redis.ask_all([("PTTL", name) for name in keys])
        return Record(
            journals={run_id: self._journal(run_id) for run_id in trial.run_ids},
            summaries={
                id: json.loads(text)
                for id, text in self._archive.execute("SELECT id, summary FROM triga_runs")
            },
            ledger=trial.ledger.entries,
            knows_effects=workload.tools_tell_effects,
            steps=trial.steps,
            keys=[unprefixed(name) for name, life in zip(keys, lives, strict=True) if life == -1],
            tenants=[json.loads(text) for text in ask("HVALS", "tenants")],
            errors=trial.scheduler.errors
            + [each["message"] for each in alerts if each["kind"].startswith("store_")],
            pools={name: pool.concurrency for name, pool in blueprint.pools.items()},
            rates={name: (tool.rate.limit, tool.rate.period) for name, tool in tools.items() if tool.rate},
            daily_tokens={
                name: each.daily_tokens
                for name, each in blueprint.policies.quotas.items()
                if each.daily_tokens
            },
            undoable={name for name, tool in tools.items() if tool.options.undo},
            approved={
                name for name, t in tools.items() if t.options.approval and not t.options.approval.when
            },
        )

    def _journal(self, run_id: str) -> list[str]:
        name = prefixed(key("journal", run_id), prefix_of(partition_of(run_id), is_cluster=False))
        if live := self.redis.ask("XRANGE", name, "-", "+"):
            return [fields[1] for _, fields in live]
        rows = self._archive.execute("SELECT event FROM triga_events WHERE run_id = ? ORDER BY seq", [run_id])
        return [text for (text,) in rows]


@contextlib.contextmanager
def start_simulator(blueprint: Blueprint, instrument: Callable[[str], str] = str) -> Iterator[Simulator]:
    """Starts a Redis and an archive to simulate on. `instrument` may add to the text of each Lua script."""
    memory = Path("/dev/shm")  # nothing here needs to be on a disk
    with contextlib.ExitStack() as exits:
        # A killed process leaves coroutines that it had not begun.
        exits.enter_context(warnings.catch_warnings())
        warnings.filterwarnings("ignore", "coroutine .* was never awaited")
        exits.callback(gc.collect)
        temporary = tempfile.TemporaryDirectory(prefix="triga-", dir=memory if memory.is_dir() else None)
        folder = Path(exits.enter_context(temporary))
        settings = isolated_settings(str(folder)).model_copy(
            update={"lease": _LEASE, "executors": _EXECUTORS}
        )
        redis = exits.enter_context(start_redis(folder, offline=settings.offline, instrument=instrument))
        address = Address("redis://simulated", f"sqlite:///{folder / 'archive.db'}", folder)
        Archive(address.database_url).close()
        archive = exits.enter_context(contextlib.closing(ArchiveConnection(address.database_url)))
        database = exits.enter_context(contextlib.closing(sqlite3.connect(folder / "archive.db")))
        yield Simulator(Site(blueprint, settings, address, archive, "simulated"), redis, database)


def shrink(faults: Sequence[Fault], still_fails: Callable[[Sequence[Fault]], bool]) -> list[Fault]:
    """Returns faults that fail in the same way, of which none can be left out or be made to strike sooner."""
    faults = list(faults)
    while True:
        fewer = ([*faults[:n], *faults[n + 1 :]] for n in range(len(faults)))
        sooner = (
            [*faults[:n], replace(f, awaits=0), *faults[n + 1 :]] for n, f in enumerate(faults) if f.awaits
        )
        simpler = next((each for each in (*fewer, *sooner) if still_fails(each)), None)
        if simpler is None:
            return faults
        faults = simpler


@contextlib.contextmanager
def _silenced(logger: logging.Logger, errors: list[str]) -> Iterator[None]:
    """Keeps the faults' warnings off the terminal. A logged error with a traceback is a bug, and is kept."""

    class Keeper(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            if record.levelno >= logging.ERROR and (record.exc_info or record.exc_text):
                errors.append(self.format(record))

    propagated, handler = logger.propagate, Keeper()
    logger.propagate = False
    logger.addHandler(handler)
    try:
        yield
    finally:
        logger.removeHandler(handler)
        logger.propagate = propagated
