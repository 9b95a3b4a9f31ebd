"""Ctrl-C, SIGTERM and a closed terminal, for a command that owns a stack."""

import contextlib
import os
import signal
from collections.abc import Iterator
from contextlib import AbstractContextManager

from ..stack.local import Stack

_SHOW_CURSOR = b"\x1b[?25h"


class Interrupts:
    """The first signal raises `KeyboardInterrupt`. Once the stack is stopping, Ctrl-C kills it.

    A further SIGTERM changes nothing: `timeout` and service managers send it to the process and to its group.
    """

    def __init__(self) -> None:
        self.is_stopping = False
        self._stack: Stack | None = None
        signal.signal(signal.SIGINT, self._hear)
        signal.signal(signal.SIGTERM, self._hear)
        if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # as under nohup
            signal.signal(signal.SIGHUP, self._hear)

    @contextlib.contextmanager
    def guard(self, starting: AbstractContextManager[Stack]) -> Iterator[Stack]:
        """Enters a stack, whose clean-up no `KeyboardInterrupt` will then cut short."""
        with starting as self._stack:
            try:
                yield self._stack
            finally:
                self.is_stopping = True
        self._stack = None

    def _hear(self, number: int, frame: object) -> None:
        if not self.is_stopping:
            self.is_stopping = True
            raise KeyboardInterrupt
        if number == signal.SIGINT and (stack := self._stack):
            self._stack = None
            try:
                stack.folder.release()
                # Not through Rich, whose lock the interrupted code may hold.
                os.write(2, _SHOW_CURSOR * os.isatty(2) + b"\nStopped at once.\n")
            finally:
                os._exit(1)
