"""Stores the facts of long-term memory, in the archive's database."""

from collections.abc import Mapping

from ...tools.identity import Identity
from ..schema.facts import FACT_ID, Fact, Outcome, Vector
from ..schema.runs import Page
from .archive_connection import ArchiveConnection, Queries


class Memories:
    def __init__(self, archive: ArchiveConnection) -> None:
        self._sql = Queries(archive, "fact_queries")

    async def check(self) -> None:
        """Raises `Unavailable` if the database cannot rank vectors."""
        await self._sql.check()

    async def add(
        self,
        owner: Identity,
        text: str,
        vector: Vector,
        *,
        run_id: str,
        untrusted: str | None,
        key: str,
        most: int,
    ) -> tuple[Outcome, str]:
        """Stores a fact, and returns the outcome and the fact's ID. A repeat under the same key is safe."""
        return await self._sql.add(owner, text, vector, run_id, untrusted, key, most)

    async def unembedded(self, owner: Identity, embedder: str) -> list[Fact]:
        """Returns the facts that have no vector from this embedder."""
        return await self._sql.unembedded(owner, embedder)

    async def add_vectors(self, owner: Identity, by_fact: Mapping[str, Vector]) -> None:
        await self._sql.add_vectors(owner, by_fact)

    async def nearest(self, owner: Identity, query: Vector, limit: int) -> list[tuple[Fact, float]]:
        """Returns the facts that are most like the query, best first, each with its cosine similarity."""
        return await self._sql.nearest(owner, query, limit)

    async def page(self, owner: Identity, before: str | None, limit: int) -> Page[Fact]:
        """Returns a page of the owner's facts, newest first."""
        found = await self._sql.newest(owner, before, limit + 1)
        return Page(items=found[:limit], next=found[limit - 1].id if len(found) > limit else None)

    async def remove(self, owner: Identity, fact_id: str, key: str | None = None) -> bool:
        """Deletes a fact. Returns whether it existed. A repeat under the same key gets the same answer."""
        if not FACT_ID.fullmatch(fact_id):
            return False
        return await self._sql.remove(owner, fact_id, key)

    async def remove_all(self, owner: Identity) -> int:
        return await self._sql.remove_all(owner)
