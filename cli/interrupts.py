"""Handles Ctrl-C, SIGTERM and SIGHUP for a command that has started a stack."""

import contextlib
import os
import signal
from collections.abc import Iterator
from contextlib import AbstractContextManager

from ..stack.local import Stack

_SHOW_CURSOR = b"\x1b[?25h"


class Interrupts:
    """Turns the first signal into `KeyboardInterrupt`. Once the stack is stopping, Ctrl-C kills it.

    A second SIGTERM is ignored, since `timeout` and service managers signal both the process and its group.
    """

    def __init__(self) -> None:
        self.is_stopping = False
        self._stack: Stack | None = None
        signal.signal(signal.SIGINT, self._on_signal)
        signal.signal(signal.SIGTERM, self._on_signal)
        if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # nohup sets it to be ignored
            signal.signal(signal.SIGHUP, self._on_signal)

    @contextlib.contextmanager
    def guard(self, starting: AbstractContextManager[Stack]) -> Iterator[Stack]:
        """Enters a stack, and keeps `KeyboardInterrupt` from interrupting its clean-up."""
        with starting as self._stack:
            try:
                yield self._stack
            finally:
                self.is_stopping = True
        self._stack = None

    def _on_signal(self, number: int, frame: object) -> None:
        if not self.is_stopping:
            self.is_stopping = True
            raise KeyboardInterrupt
        if number == signal.SIGINT and self._stack:
            stack, self._stack = self._stack, None
            try:
                stack.folder.release()
                # This bypasses Rich, because the interrupted code may hold Rich's lock.
                os.write(2, (_SHOW_CURSOR if os.isatty(2) else b"") + b"\nStopped at once.\n")
            finally:
                os._exit(1)
