"""Redacts log records as they are made, so that no handler can see what they held."""

import contextlib
import functools
import logging
import threading
import traceback
import weakref
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import Any

from ...secrecy.masking import without_secrets
from .redaction import Redaction

at_hand: ContextVar[Any] = ContextVar("at_hand", default=None)
"""The arguments of the tool call that is under way. Their sensitive values are hidden wherever they occur."""
_of_this_app: ContextVar[Redaction | None] = ContextVar("redaction", default=None)
_adding = threading.Lock()


class _Factory:
    # These are the class's, because an earlier factory may live on inside that of a library, such as Ray.
    of_all_apps: tuple[Callable[[], Redaction | None], ...] = ()
    is_own_process = False

    def __init__(self) -> None:
        self._make = logging.getLogRecordFactory()

    def __call__(self, *args: Any, **kwargs: Any) -> logging.LogRecord:
        record = self._make(*args, **kwargs)
        # The exporter of spans logs its headers if they are malformed, and whatever its collector answers.
        is_triga = (record.name or "").partition(".")[0] in ("triga", "opentelemetry")
        if self.is_own_process or is_triga or at_hand.get() is not None:
            self._redact(record, _of_this_app.get() or self._of_any_app())
        return record

    def _of_any_app(self) -> Redaction:
        """A record that no app claims might be of any, so it loses what any of them would hide."""
        living = [redaction for redaction in (each() for each in self.of_all_apps) if redaction]
        fields = frozenset(name for redaction in living for name in redaction.fields)
        patterns = frozenset(pattern for redaction in living for pattern in redaction.patterns)
        return _combined(fields, patterns)

    def _redact(self, record: logging.LogRecord, redaction: Redaction) -> None:
        known, said = list(redaction.secrets_in(at_hand.get())), f"{record.msg} {record.args}"
        with contextlib.suppress(TypeError, ValueError, KeyError):  # a wrong format must not fail the caller
            said = record.getMessage()

        def clean(text: str) -> str:
            return redaction.text(without_secrets(text), known)

        record.msg, record.args = clean(said), ()
        if record.exc_info and (error := record.exc_info[1]):
            lines = "".join(traceback.format_exception(error)).rstrip()
            record.error_text = clean(traceback.format_exception_only(error)[0].strip())
            record.exc_info, record.exc_text = None, clean(lines)


@functools.lru_cache(maxsize=1)
def _combined(fields: frozenset[str], patterns: frozenset[str]) -> Redaction:
    return Redaction(fields=sorted(fields), patterns=sorted(patterns))


def redact_logs(redaction: Redaction, *, is_own_process: bool = False) -> None:
    """Adds an app's redaction to those of this process, for as long as the app exists.

    In a process that is the user's, only the records of Triga and of tool calls are touched.
    """
    with _adding:
        if not isinstance(logging.getLogRecordFactory(), _Factory):
            logging.setLogRecordFactory(_Factory())
        others = [each for each in _Factory.of_all_apps if each() is not None and each() is not redaction]
        # A process of Triga's own serves one app, and keeps its redaction for good.
        _Factory.of_all_apps = (*others, (lambda: redaction) if is_own_process else weakref.ref(redaction))
        _Factory.is_own_process |= is_own_process


@contextlib.contextmanager
def logging_with(redaction: Redaction | None) -> Iterator[None]:
    """The records made within, also by the tasks and threads that Triga starts there, are one app's."""
    before = _of_this_app.set(redaction)
    try:
        yield
    finally:
        _of_this_app.reset(before)
