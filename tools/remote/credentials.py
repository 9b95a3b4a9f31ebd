"""Holds the credentials that are sent to a remote server, and redacts them from what comes back."""

import contextlib
import logging
import os
import re
from collections.abc import Callable, Iterator, Mapping
from contextvars import ContextVar
from typing import Any

from ...errors import DefinitionError, ToolError
from ...secrecy.masking import hide, remember, secret_variants
from ...secrecy.patterns import is_credential, looks_random
from ...utils.threads import call_user_function
from ..checks import needs_arguments

Values = Mapping[str, str | Callable[[], Any]]

HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)
HEADER_VALUE = re.compile(r"[ -~]*")
_MIN_SECRET_LENGTH = 6
_MAX_SECRETS = 500  # a token that is regenerated for each call must not fill the memory
_NOT_SECRET = re.compile(r"accept.*|user-agent|.*version|tz|lang|lc_.*|user|logname|.*path", re.IGNORECASE)

_is_sending: ContextVar[bool] = ContextVar("is_sending", default=False)


class Credentials:
    """Headers, query parameters and environment variables, each a string or a function that returns one."""

    def __init__(self, owner: str, **groups: Values | None) -> None:
        self._owner = owner
        self._groups: dict[str, Values] = {}
        self._secrets: tuple[str, ...] = ()  # replaced, never mutated, since other threads read it
        self._permanent: tuple[str, ...] = ()
        for group, values in groups.items():
            values = values or {}
            if not isinstance(values, Mapping):
                raise DefinitionError(f"{owner}: {group} must be a dict of strings, or of functions.")
            for name, value in values.items():
                if not isinstance(name, str) or (group == "headers" and not HEADER_NAME.fullmatch(name)):
                    raise DefinitionError(f"{owner}: one of the names in {group} is not allowed there.")
                if callable(value) and needs_arguments(value):
                    raise DefinitionError(
                        f"{owner}: the function for {group}[{name!r}] must take no argument, since all users "
                        "share its value. For a value that depends on the Context, write a @tool."
                    )
                problem = None if callable(value) else self._register(group, name, value)
                if problem:
                    raise DefinitionError(f"{owner}: {problem}.")
            self._groups[group] = dict(values)

    def names(self, group: str) -> list[str]:
        return list(self._groups[group])

    async def read(self, group: str) -> dict[str, str]:
        values = {}
        for name, source in self._groups[group].items():
            try:
                value = await call_user_function(source) if callable(source) else source
            except Exception as error:  # its text may hold a secret that is not known here
                problem = f"the function for {group}[{name!r}] raised {type(error).__name__}"
            else:
                problem = self._register(group, name, value)
                values[name] = str(value).strip()
            if problem:
                raise ToolError(f"Nothing was sent to {self._owner}: {problem}.", code="no_credentials")
        return values

    def add_secret(self, secret: str, *, permanent: bool = False) -> None:
        """Redacts a secret from now on, also in the encodings in which a server is likely to echo it."""
        forms = secret_variants(secret) if len(secret) >= _MIN_SECRET_LENGTH else []
        self._secrets = tuple(dict.fromkeys([*forms, *self._secrets]))[:_MAX_SECRETS]
        if permanent:
            self._permanent += tuple(forms)

    def hide(self, value: Any) -> Any:
        return hide(value, [*self._secrets, *self._permanent])

    def _register(self, group: str, name: str, value: Any) -> str | None:
        """Registers a value for redaction, or returns what is wrong with it."""
        if not isinstance(value, str):
            return f"{group}[{name!r}] must be a string, not {type(value).__name__}"
        if group == "headers" and not HEADER_VALUE.fullmatch(value.strip()):
            return f"{group}[{name!r}] must be one line of ASCII"
        if not _NOT_SECRET.fullmatch(name) and not (value.startswith("/") and os.path.exists(value)):
            value = value.strip()
            self.add_secret(value)
            if len(value) >= _MIN_SECRET_LENGTH and (is_credential(name, value) or looks_random(value)):
                remember(value)  # also redact it from the errors of other code that uses it, such as a hook
        return None


@contextlib.contextmanager
def unlogged_urls() -> Iterator[None]:
    """Silences the HTTP clients' logs, which quote URLs that may hold a key, and the MCP SDK's responses."""
    for name in ("httpx", "httpx2", "mcp.client.streamable_http"):
        logging.getLogger(name).addFilter(_allow_record)
    token = _is_sending.set(True)
    try:
        yield
    finally:
        _is_sending.reset(token)


def _allow_record(record: logging.LogRecord) -> bool:
    return not _is_sending.get()
