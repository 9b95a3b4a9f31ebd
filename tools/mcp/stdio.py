"""The stdio transport, which runs an MCP server as a child process.

It replaces the SDK's own, which reads lines of any length, does not report that an idle server has exited,
passes on stderr with any secret in it, and leaves a busy server running if its client is killed.
"""

import asyncio
import contextlib
import logging
import os
import re
from asyncio.subprocess import DEVNULL, PIPE, Process
from collections import deque
from collections.abc import AsyncIterator, Callable
from dataclasses import dataclass
from typing import Any

import anyio
from mcp.client.stdio import get_default_environment
from mcp.shared.message import SessionMessage
from mcp_types import JSONRPCRequest, jsonrpc_message_adapter

from ...utils.processes import STACK_VARIABLE
from ..remote.credentials import Credentials
from .messages import sanitize
from .session import Exchange, current_exchange
from .stdout import Stdout

log = logging.getLogger(__name__)

_GRACE = 1.0
_MAX_LOG_LINE = 1024 * 1024
_COLOUR = re.compile(r"\x1b\[[\d;]*m")
# This script kills the server's process group when its stdin closes, which happens even if we are killed.
_WATCHER = 'read _; kill -s TERM -- "-$0" && sleep 0.2 && kill -s KILL -- "-$0"'


class StdioChannel:
    has_state = True

    def __init__(self, source: str, command: list[str], cwd: str | None, credentials: Credentials) -> None:
        self._source = source
        self._command = command
        self._cwd = cwd
        self._credentials = credentials
        self._last_lines: deque[str] = deque(maxlen=3)
        self._stdout = Stdout(self._log_line)
        self._secrets: list[str] = []

    async def prepare(self) -> None:
        """Keeps this process's secrets redacted: it has them for life, even after they are rotated."""
        for secret in self._secrets:
            self._credentials.add_secret(secret)

    def diagnostics(self) -> str | None:
        return " | ".join(self._last_lines) or None

    @contextlib.asynccontextmanager
    async def open(self, on_end: Callable[[], None]) -> AsyncIterator[Any]:
        server = await self._start()
        watcher = await asyncio.create_subprocess_exec(
            "/bin/sh", "-c", _WATCHER, str(server.pid),
            stdin=PIPE, stdout=DEVNULL, stderr=DEVNULL, start_new_session=True,
        )  # fmt: skip
        assert server.stdin and server.stdout and server.stderr and watcher.stdin
        inbox, incoming = anyio.create_memory_object_stream[SessionMessage | Exception]()
        reading = asyncio.create_task(self._read(server.stdout, inbox, on_end))
        logging_stderr = asyncio.create_task(self._log_stderr(server.stderr))
        ended = asyncio.create_task(server.wait())
        # The server's children may outlive it, and keep its stdout open.
        ended.add_done_callback(lambda _, pipe=watcher.stdin: pipe.close())
        try:
            yield incoming, _Outgoing(server.stdin, reading, self._stdout.waiting)
        finally:
            server.stdin.close()
            try:
                await asyncio.wait([ended], timeout=_GRACE)
            finally:
                watcher.stdin.close()
                reading.cancel()
            await asyncio.wait([ended, logging_stderr, asyncio.create_task(watcher.wait())], timeout=2)
            logging_stderr.cancel()

    async def _start(self) -> Process:
        stack_env = {STACK_VARIABLE: os.environ[STACK_VARIABLE]} if STACK_VARIABLE in os.environ else {}
        given = await self._credentials.read("env")
        secrets = [value for value in given.values() if self._credentials.hide(value) != value]
        # Stderr is logged line by line, so each line of a secret such as a private key is redacted too.
        self._secrets = [*secrets, *(line.strip() for each in secrets for line in each.splitlines())]
        await self.prepare()
        env = get_default_environment() | stack_env | given
        try:
            return await asyncio.create_subprocess_exec(
                *self._command, env=env, cwd=self._cwd, limit=_MAX_LOG_LINE,
                stdin=PIPE, stdout=PIPE, stderr=PIPE, start_new_session=True,
            )  # fmt: skip
        except OSError as error:
            within = f" in {self._cwd}" if self._cwd else ""
            raise OSError(f"{self._command[0]} cannot be started{within} ({error.strerror})") from None

    async def _read(self, stdout: asyncio.StreamReader, inbox: Any, on_end: Callable[[], None]) -> None:
        try:
            with inbox, contextlib.suppress(OSError, anyio.BrokenResourceError):
                async for found in self._stdout.messages(stdout):
                    if message := sanitize(found, self._credentials.hide):
                        await inbox.send(SessionMessage(jsonrpc_message_adapter.validate_python(message)))
        finally:
            on_end()

    async def _log_stderr(self, stderr: asyncio.StreamReader) -> None:
        is_tail = False  # the tail of an overlong line is dropped, since it may start within a secret
        while not stderr.at_eof() and not stderr.exception():
            try:
                line = await stderr.readline()
            except (ValueError, OSError):
                is_tail = True
            else:
                self._log_line("" if is_tail else line.decode(errors="replace"))
                is_tail = False

    def _log_line(self, line: str) -> None:
        plain = "".join(filter(str.isprintable, _COLOUR.sub("", self._credentials.hide(line))))
        if line := self._credentials.hide(plain).strip()[:300]:
            self._last_lines.append(line)
            log.info("%s: %s", self._source, line)


@dataclass(eq=False, repr=False)
class _Outgoing(contextlib.AbstractAsyncContextManager["_Outgoing"]):
    """The write stream that the SDK is given. It records each request as waiting for a response."""

    _stdin: asyncio.StreamWriter
    _reading: asyncio.Task[None]
    _waiting: dict[int, Exchange]

    async def send(self, item: SessionMessage) -> None:
        line = item.message.model_dump_json(by_alias=True, exclude_unset=True).encode() + b"\n"
        if self._reading.done() or self._stdin.is_closing():
            raise anyio.BrokenResourceError
        exchange = current_exchange.get(Exchange())
        exchange.was_sent = True
        if isinstance(item.message, JSONRPCRequest):
            if item.message.method == "initialize":  # the SDK has given up on the probe that came before
                self._waiting.clear()
            self._waiting[int(item.message.id)] = exchange
        try:
            self._stdin.write(line)
            await self._stdin.drain()
        except OSError:
            raise anyio.BrokenResourceError from None

    async def aclose(self) -> None:
        self._stdin.close()

    async def __aexit__(self, *details: object) -> None:
        await self.aclose()
