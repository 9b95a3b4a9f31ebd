"""Looks at the stores that the settings name, and changes nothing in them."""

from ..settings import Settings
from .redis.durability import Durability
from .store import Address, Store


async def durability_at(settings: Settings) -> Durability:
    """Raises `Unavailable` if Redis cannot serve at all."""
    store = Store(Address(settings.redis or "", "", settings.data, settings.redis_replicas))
    try:
        await store.reach()
        return await store.durability()
    finally:
        await store.aclose()


def check_database(url: str) -> None:
    from .sql.archive import Archive

    archive = Archive(url, migrate=False)
    try:
        with archive.transaction():
            pass
    finally:
        archive.close()
