"""The routes that list and delete the facts in long-term memory."""

from typing import Annotated

from fastapi import FastAPI, Query

from ...errors import NotFound, RequestError
from ...runtime.schema.facts import FACT_ID, Fact
from ...runtime.schema.runs import Page
from ..auth.middleware import Served
from ..bodies import CURSOR_HELP, Deleted, PageSize

Cursor = Annotated[str | None, Query(pattern=f"^{FACT_ID.pattern}$", description=CURSOR_HELP)]


def add_routes(api: FastAPI) -> None:
    @api.get("/v1/memories", tags=["memories"])
    async def list_memories(service: Served, after: Cursor = None, limit: PageSize = 100) -> Page[Fact]:
        """Lists the caller's facts, newest first."""
        return await service.store.memories.page(service.caller, after, limit)

    @api.delete("/v1/memories/{memory_id}", status_code=204, tags=["memories"])
    async def delete_memory(service: Served, memory_id: str) -> None:
        await service.audit("memory.delete", {"id": memory_id[:80]})
        if not await service.store.memories.remove(service.caller, memory_id):
            raise NotFound(f"There is no memory {memory_id!r:.80}. `triga memories` lists them.")

    @api.delete("/v1/memories", tags=["memories"])
    async def delete_memories(service: Served, all: bool = False) -> Deleted:
        """Deletes all of the caller's facts. It requires `all=true`, so that an empty ID deletes nothing."""
        if not all:
            raise RequestError("Name one memory in the path, or add ?all=true to delete every one.")
        await service.audit("memory.delete_all")
        return Deleted(deleted=await service.store.memories.remove_all(service.caller))
