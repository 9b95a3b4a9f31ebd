"""What a remote source offers, as plain data.

The process that starts an app lists each source once, and its workers are sent the result. So they all
have the same tools, whatever the server says by then.
"""

import contextlib
import logging
from collections.abc import Callable, Mapping
from contextvars import ContextVar
from io import BytesIO
from types import MappingProxyType
from typing import Any

from platformdirs import user_cache_path
from pydantic import BaseModel

from ...errors import DefinitionError, Unavailable
from ..blobs import blobs_at
from ..definition import Effect
from ..json_schema.conform import Schema

log = logging.getLogger(__name__)


class Offer(BaseModel):
    """One tool, before the app's options are applied."""

    name: str
    labels: list[str] = []
    """What else a pattern can pick it by."""
    description: str = ""
    shown: Schema = {}
    """Its parameters as a model sees them."""
    original: Schema | None = None
    """What its arguments are validated against, where that differs."""
    files: list[str] = []
    """The parameters that take a file's ID, or a list of them."""
    effect: Effect = "write"
    target: Any = None
    """What its source needs to call it."""
    fault: str | None = None
    """Why it cannot be a tool."""


class Listing(BaseModel):
    offers: list[Offer]


carried: ContextVar[Mapping[str, Listing]] = ContextVar("carried", default=MappingProxyType({}))
"""The listings that came with the app that is being loaded, by key."""


def fresh_or_last(key: str, fetch: Callable[[], Listing]) -> Listing:
    """One server that is down must not keep a whole app, and its unfinished runs, from starting again."""
    kept, name = blobs_at(user_cache_path("triga")), f"listings/{key}.json"
    try:
        listing = fetch()
    except Unavailable as error:
        try:
            listing = Listing.model_validate_json(kept.read(name))
        except (OSError, ValueError):
            raise DefinitionError(error.message, code="tools_unavailable") from None
        log.warning("Going on with the tools that were listed last time. %s", error.message)
        return listing
    with contextlib.suppress(OSError):
        kept.write(name, BytesIO(listing.model_dump_json().encode()))
    return listing
