"""How Triga's own tools get to the store."""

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
    """The store belongs to this loop, on which no tool runs."""
    item: str
    """The call that is being made."""

    @staticmethod
    def of(ctx: Context) -> "StoreAccess":
        if ctx._reach is None:
            raise ToolError("Notes and Memory work only within a tool call. List them in an Agent's tools.")
        return ctx._reach

    async def ask(self, question: Coroutine[Any, Any, T]) -> T:
        return await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(question, self.loop))
