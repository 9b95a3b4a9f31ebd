"""Ways to fill an archive, and to look into it with plain SQL."""

import sqlalchemy as sql

LARGE = 200_000


def connect(url):
    return sql.create_engine(
        url.replace("postgresql:", "postgresql+psycopg:"), poolclass=sql.NullPool
    ).begin()


def execute(url, statement):
    with connect(url) as connection:
        result = connection.execute(sql.text(statement))
        return result.scalar() if result.returns_rows else None


async def cancelled_run(runtime, *turns, **request):
    run = await runtime.submit(*turns, **request)
    await runtime.service.cancel(run)
    return run
