"""What a remote server is given to know its caller by, and text without it."""

import contextlib
import logging
import os
import re
from collections.abc import Callable, Iterator, Mapping
from contextvars import ContextVar
from typing import Any

from ...errors import DefinitionError, ToolError
from ...secrecy.masking import forms_of, hide, remember
from ...secrecy.patterns import is_credential, looks_random
from ...utils.threads import consult
from ..checks import needs_arguments

Values = Mapping[str, str | Callable[[], Any]]

HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)
HEADER_VALUE = re.compile(r"[ -~]*")
_SHORTEST = 6
_MOST_KEPT = 500  # a token that is made anew for each call must not fill the memory
_NO_SECRET = re.compile(r"accept.*|user-agent|.*version|tz|lang|lc_.*|user|logname|.*path", re.IGNORECASE)

_is_sending: ContextVar[bool] = ContextVar("is_sending", default=False)


class Credentials:
    """Headers, query parameters and environment variables. Each value is a string or gives one."""

    def __init__(self, owner: str, **groups: Values | None) -> None:
        self._owner = owner
        self._groups: dict[str, Values] = {}
        self._secrets: tuple[str, ...] = ()  # replaced and never changed, since other threads read it
        self._lasting: tuple[str, ...] = ()
        for group, values in groups.items():
            if not isinstance(values := values or {}, Mapping):
                raise DefinitionError(f"{owner}: {group} must be a dict of strings, or of functions.")
            for name, value in values.items():
                if not isinstance(name, str) or (group == "headers" and not HEADER_NAME.fullmatch(name)):
                    raise DefinitionError(f"{owner}: one of the names in {group} is not allowed there.")
                if callable(value) and needs_arguments(value):
                    raise DefinitionError(
                        f"{owner}: the function for {group}[{name!r}] must take no argument, since all users "
                        "share its value. For a value that depends on the Context, write a @tool."
                    )
                if not callable(value) and (fault := self._take(group, name, value)):
                    raise DefinitionError(f"{owner}: {fault}.")
            self._groups[group] = dict(values)

    def names(self, group: str) -> list[str]:
        return list(self._groups[group])

    async def read(self, group: str) -> dict[str, str]:
        values = {}
        for name, source in self._groups[group].items():
            try:
                value = await consult(source) if callable(source) else source
            except Exception as error:  # its text may hold a secret that is not known here
                fault = f"the function for {group}[{name!r}] raised {type(error).__name__}"
            else:
                fault = self._take(group, name, value)
                values[name] = str(value).strip()
            if fault:
                raise ToolError(f"Nothing was sent to {self._owner}: {fault}.", code="no_credentials")
        return values

    def keep(self, secret: str, *, for_good: bool = False) -> None:
        """It is hidden from now on, also in the forms in which a server is likely to repeat it."""
        forms = forms_of(secret) if len(secret) >= _SHORTEST else []
        self._secrets = tuple(dict.fromkeys([*forms, *self._secrets]))[:_MOST_KEPT]
        if for_good:
            self._lasting += tuple(forms)

    def hide(self, value: Any) -> Any:
        return hide(value, [*self._secrets, *self._lasting])

    def _take(self, group: str, name: str, value: Any) -> str | None:
        """Keeps a value, or says what is wrong with it."""
        if not isinstance(value, str):
            return f"{group}[{name!r}] must be a string, not {type(value).__name__}"
        if group == "headers" and not HEADER_VALUE.fullmatch(value.strip()):
            return f"{group}[{name!r}] must be one line of ASCII"
        if not _NO_SECRET.fullmatch(name) and not (value.startswith("/") and os.path.exists(value)):
            self.keep(value := value.strip())
            if len(value) >= _SHORTEST and (is_credential(name, value) or looks_random(value)):
                remember(value)  # for the errors of all else that shares it, such as a hook
        return None


@contextlib.contextmanager
def unlogged_urls() -> Iterator[None]:
    """The HTTP clients log each URL, whose query may hold a key. The MCP SDK quotes answers too."""
    for name in ("httpx", "httpx2", "mcp.client.streamable_http"):
        logging.getLogger(name).addFilter(_is_of_others)
    before = _is_sending.set(True)
    try:
        yield
    finally:
        _is_sending.reset(before)


def _is_of_others(record: logging.LogRecord) -> bool:
    return not _is_sending.get()
