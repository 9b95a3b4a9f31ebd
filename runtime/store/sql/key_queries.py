"""Queries on the archive's table of API keys."""

from datetime import datetime

import sqlalchemy as sql

from ...schema.admin import ApiKey
from .tables import keys


def add(database: sql.Connection, key: ApiKey, digest: str) -> None:
    database.execute(keys.insert(), {"id": key.id, "digest": digest, "facts": key.model_dump_json()})


def list_all(database: sql.Connection) -> list[ApiKey]:
    found = map(ApiKey.model_validate_json, database.scalars(sql.select(keys.c.facts)))
    return sorted(found, key=lambda key: key.created_at)


def find(database: sql.Connection, key_id: str) -> tuple[ApiKey, str] | None:
    row = database.execute(keys.select().where(keys.c.id == key_id)).first()
    return (ApiKey.model_validate_json(row.facts), row.digest) if row else None


def revoke(database: sql.Connection, key_id: str, at: datetime) -> None:
    found = find(database, key_id)
    if found and not found[0].revoked_at:
        facts = found[0].model_copy(update={"revoked_at": at}).model_dump_json()
        database.execute(keys.update().where(keys.c.id == key_id).values(facts=facts))
