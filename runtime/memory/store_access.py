"""Gives Triga's built-in tools access to the store from the thread or event loop that they run on."""

import asyncio
from collections.abc import Coroutine
from dataclasses import dataclass
from typing import Any, TypeVar

from ...errors import ToolError
from ...tools.context import Context
from ..store.store import Store

T = TypeVar("T")


@dataclass(frozen=True)
class StoreAccess:
    store: Store
    loop: asyncio.AbstractEventLoop
    """The event loop that owns the store's connections. No tool runs on it."""
    item: str
    """The store's ID for the tool call that is running."""

    @staticmethod
    def of(ctx: Context) -> "StoreAccess":
        if ctx._store_access is None:
            raise ToolError("Notes and Memory work only within a tool call. List them in an Agent's tools.")
        return ctx._store_access

    async def ask(self, operation: Coroutine[Any, Any, T]) -> T:
        """Runs a store operation on the store's own event loop, and returns its result."""
        return await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(operation, self.loop))
