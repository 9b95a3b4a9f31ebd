"""The tools that a remote source lists, as plain data that a release stores.

The process that starts an app lists each source once, and its workers are sent the result. So they all have
the same tools, whatever the server says by then.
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


class RemoteToolSpec(BaseModel):
    """One remote tool as its source lists it, before the app's options are applied."""

    name: str
    labels: list[str] = []
    """Other names that a pattern can select it by, such as "GET /pets" or "tag:pets"."""
    description: str = ""
    shown: Schema = {}
    """The schema of its parameters, as a model sees it."""
    original: Schema | None = None
    """The schema that its arguments are validated against, if that differs from `shown`."""
    files: list[str] = []
    """The parameters that take a file's ID, or a list of them."""
    effect: Effect = "write"
    target: Any = None
    """What the source needs in order to call it, such as an OpenAPI `Route`."""
    fault: str | None = None
    """The reason why it is skipped, if it cannot be made into a tool."""


class Listing(BaseModel):
    offers: list[RemoteToolSpec]


shipped_listings: ContextVar[Mapping[str, Listing]] = ContextVar("carried", default=MappingProxyType({}))
"""The listings that came with the app that is being loaded, by key."""


def fetch_or_cached(key: str, fetch: Callable[[], Listing]) -> Listing:
    """Fetches a listing, or uses the cached one, so that a server's outage cannot stop an app's restart."""
    cache, name = blobs_at(user_cache_path("triga")), f"listings/{key}.json"
    try:
        listing = fetch()
    except Unavailable as error:
        try:
            listing = Listing.model_validate_json(cache.read(name))
        except (OSError, ValueError):
            raise DefinitionError(error.message, code="tools_unavailable") from None
        log.warning("Going on with the tools that were listed last time. %s", error.message)
        return listing
    with contextlib.suppress(OSError):
        cache.write(name, BytesIO(listing.model_dump_json().encode()))
    return listing
