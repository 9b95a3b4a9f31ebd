"""Long-term memory, which lies in the archive's database."""

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

from ...tools.identity import Identity
from ..schema.facts import FACT_ID, Fact, Outcome, Vector
from ..schema.runs import Page
from .archive_connection import ArchiveConnection

if TYPE_CHECKING:
    from .sql.archive import Archive


class Memories:
    def __init__(self, archive: ArchiveConnection) -> None:
        self._archive = archive

    async def check(self) -> None:
        """Raises `Unavailable` if the database cannot rank vectors."""
        await self._ask(lambda tables, database: tables.check(database))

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
        """Safe to repeat under the same key. Also returns the fact's ID."""
        return await self._ask(
            lambda tables, database: tables.add(database, owner, text, vector, run_id, untrusted, key, most)
        )

    async def unembedded(self, owner: Identity, embedder: str) -> list[Fact]:
        """The facts that have no vector of this embedder's."""
        return await self._ask(lambda tables, database: tables.unembedded(database, owner, embedder))

    async def add_vectors(self, owner: Identity, by_fact: Mapping[str, Vector]) -> None:
        await self._ask(lambda tables, database: tables.add_vectors(database, owner, by_fact))

    async def nearest(self, owner: Identity, query: Vector, limit: int) -> list[tuple[Fact, float]]:
        """Best first, each with its cosine."""
        return await self._ask(lambda tables, database: tables.nearest(database, owner, query, limit))

    async def page(self, owner: Identity, before: str | None, limit: int) -> Page[Fact]:
        """Newest first."""
        found = await self._ask(lambda tables, database: tables.newest(database, owner, before, limit + 1))
        return Page(items=found[:limit], next=found[limit - 1].id if len(found) > limit else None)

    async def remove(self, owner: Identity, fact_id: str, key: str | None = None) -> bool:
        """Returns whether the owner had it. A repeat under the same key gets the same answer."""
        if not FACT_ID.fullmatch(fact_id):
            return False
        return await self._ask(lambda tables, database: tables.remove(database, owner, fact_id, key))

    async def remove_all(self, owner: Identity) -> int:
        return await self._ask(lambda tables, database: tables.remove_all(database, owner))

    async def _ask(self, question: Callable[[Any, Any], Any]) -> Any:
        def ask(archive: "Archive") -> Any:
            from .sql import fact_queries  # on the thread, and only when needed: it is slow to import

            with archive.transaction() as database:
                return question(fact_queries, database)

        return await self._archive.ask(ask)
