"""Serves one model on a private socket. It knows neither the store nor Ray."""

import asyncio
import contextlib
import logging
import os
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

import psutil

from ....errors import DefinitionError, ModelError
from ...schema.messages import Tokens
from .model import LocalModel
from .protocol import LONGEST_LINE, GenerateRequest, Step, line_of, socket_folder
from .weights import fetch, first_line

log = logging.getLogger(__name__)


class Generates(Protocol):
    def generate(self, request: GenerateRequest) -> Iterator[Step]: ...


@dataclass(frozen=True)
class Hosting:
    """What a host is told. The starting process has fetched the files, so a host never downloads."""

    name: str
    key: str
    folder: Path
    threads: int

    @classmethod
    def of(cls, model: LocalModel, *, offline: bool) -> "Hosting":
        return cls(model.name, model.key, fetch(model.reference, offline=offline), _threads())

    def load(self) -> Generates:
        try:
            from .engine import Engine
        except (ImportError, OSError) as error:
            raise DefinitionError(
                f"{self.name} cannot start, since its libraries do not import ({first_line(error)}). "
                "Install Triga's `local` extra again."
            ) from None
        return Engine(self.name, self.folder, self.threads)


def _threads() -> int:
    """Decided by the starting process, since Ray sets the variable to 1 in every actor."""
    asked = os.environ.get("OMP_NUM_THREADS", "")
    if asked.isdecimal() and int(asked):
        return int(asked)
    cores = psutil.cpu_count(logical=False) or 1
    return min(cores, len(os.sched_getaffinity(0))) if hasattr(os, "sched_getaffinity") else cores


class Host:
    """Calls take turns, in the order of their arrival."""

    def __init__(self, key: str, engine: Generates) -> None:
        self._engine = engine
        self._path = socket_folder(key) / f"{time.monotonic_ns():016x}"
        self._turn = asyncio.Lock()
        # One thread for good, since torch builds a team of threads for each that calls it.
        self._thread = ThreadPoolExecutor(1, "model")
        self.calls: set[asyncio.Task[None]] = set()

    async def open(self) -> None:
        self._path.parent.mkdir(mode=0o700, exist_ok=True)
        self._server = await asyncio.start_unix_server(
            self._accept, self._path, limit=LONGEST_LINE, backlog=4096
        )

    def refuse_more(self) -> None:
        self._server.close()
        self._path.unlink(missing_ok=True)

    async def aclose(self) -> None:
        self.refuse_more()
        for call in self.calls:
            call.cancel()
        await asyncio.gather(*self.calls, return_exceptions=True)
        self._thread.shutdown(wait=False)

    def _accept(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        call = asyncio.create_task(self._serve(reader, writer))
        self.calls.add(call)
        call.add_done_callback(self.calls.discard)

    async def _serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with contextlib.closing(writer):
            try:
                request = GenerateRequest.model_validate_json(await reader.readuntil())
            except (asyncio.LimitOverrunError, ValueError):
                said = "cannot take a request this long or this deeply nested."
                writer.write(line_of(Step(error=("model_context_overflow", said))))
                return
            except (asyncio.IncompleteReadError, OSError):
                return
            if not request.turns:
                writer.write(line_of(Step(tokens=Tokens())))
                return
            async with self._turn:
                steps, step = self._steps(request), Step()
                # Nothing waits for the reader: a reply is small, and a slow client must not hold the model.
                while step and not (reader.at_eof() or writer.is_closing()):
                    writer.write(line_of(step))
                    step = await asyncio.wrap_future(self._thread.submit(next, steps, None))

    def _steps(self, request: GenerateRequest) -> Iterator[Step]:
        try:
            yield from self._engine.generate(request)
        except ModelError as error:
            yield Step(error=(error.code, error.message))
        except Exception as error:
            log.exception("The model failed")
            said = f"failed ({first_line(error)}). If memory ran out, lower Model(context_window=)."
            yield Step(error=("model_unavailable", said))
