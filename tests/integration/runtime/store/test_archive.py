"""Where runs go when they have ended: the SQL archive, on SQLite and on PostgreSQL."""

import asyncio
import os
from datetime import timedelta
from io import BytesIO

import pytest
import sqlalchemy as sql
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from alembic.script import ScriptDirectory
from support.apps.fault_app import think, use
from support.postgres import postgres_available, temporary_postgres

from triga import Quota
from triga.errors import Conflict, NotFound, Unavailable
from triga.runtime.schema.commands import NewTask, Submission
from triga.runtime.schema.runs import Failure, TaskSpec
from triga.runtime.store.sql import archive, migrations, tables
from triga.runtime.store.store import Address, Store

LARGE = 200_000


@pytest.fixture(scope="module")
def postgres():
    if not postgres_available():
        pytest.skip("PostgreSQL is not installed.")
    with temporary_postgres() as url:
        yield url


@pytest.fixture(params=["sqlite", "postgresql"])
def database(request, tmp_path):
    """The URL of an empty database."""
    if request.param == "sqlite":
        return f"sqlite:///{tmp_path / 'archive.db'}"
    url = request.getfixturevalue("postgres")
    execute(url, "DROP SCHEMA public CASCADE; CREATE SCHEMA public")
    return url


def connect(url):
    return sql.create_engine(
        url.replace("postgresql:", "postgresql+psycopg:"), poolclass=sql.NullPool
    ).begin()


def execute(url, statement):
    with connect(url) as connection:
        result = connection.execute(sql.text(statement))
        return result.scalar() if result.returns_rows else None


async def cancelled_run(rig, *turns, **request):
    run = await rig.submit(*turns, **request)
    await rig.service.cancel(run)
    return run


async def test_a_run_reads_the_same_from_the_archive_as_from_redis(rig, database):
    await rig.start(database=database, staffed=False)
    run = await cancelled_run(rig, input={"odd": "\0 ' é 🐎", "empty": []})
    service, reader = rig.service, rig.store.reader

    async def read():
        listed = await service.runs(None, "cancelled", 10), await service.runs(None, "failed", 10)
        return await service.get(run), await service.tasks(run), await reader.events(run, 2), listed

    from_redis = await read()
    await rig.store.archiver.archive_settled(0)
    await rig.until_clean()
    assert await read() == from_redis
    assert (await reader.journal(run))[0].data["input"] == {"odd": "\0 ' é 🐎", "empty": []}


async def test_runs_leave_redis_and_their_idempotency_keys_outlive_that(rig, database):
    await rig.start(database=database)
    turn = use("send", "letter")
    runs = [await rig.submit(turn, key=f"key {n}") for n in range(5)]
    for run in runs:
        await rig.ended(run)
    await rig.until_clean()

    assert execute(database, "SELECT count(*) FROM triga_runs") == 5
    assert await rig.output(runs[0]) == '["letter done"]'
    assert await rig.submit(turn, key="key 0") == runs[0]
    with pytest.raises(Conflict):
        await rig.submit(key="key 0")
    live = await rig.submit(think("never"))
    first = await rig.service.runs(None, None, 4)
    second = await rig.service.runs(first.next, None, 4)
    assert [run.id for run in first.items + second.items] == [live, *reversed(runs)]


async def test_a_run_stays_in_redis_while_the_archive_cannot_take_it(rig, database):
    await rig.start(database=database, staffed=False)
    run = await cancelled_run(rig)
    execute(database, "ALTER TABLE triga_events RENAME TO elsewhere")
    with pytest.raises(Unavailable, match="cannot be used"):
        await rig.store.archiver.archive_settled(0)
    journal = await rig.store.reader.journal(run)

    execute(database, "ALTER TABLE elsewhere RENAME TO triga_events")
    await rig.store.archiver.archive_settled(0)
    await rig.until_clean()
    assert await rig.store.reader.journal(run) == journal != []


def test_the_migrations_make_the_tables_that_the_code_declares(database):
    archive.Archive(database).close()
    with connect(database) as connection:
        context = MigrationContext.configure(connection, opts={"version_table": archive.VERSION_TABLE})
        assert compare_metadata(context, tables.metadata) == []
    assert ScriptDirectory(migrations.__path__[0]).get_current_head() == archive._REVISION


def test_a_migration_that_was_cut_off_goes_on(database):
    archive.Archive(database).close()
    execute(database, "DROP TABLE triga_events")
    execute(database, f"DELETE FROM {archive.VERSION_TABLE}")
    archive.Archive(database).close()
    assert execute(database, "SELECT count(*) FROM triga_events") == 0


def test_a_newer_archive_is_refused(database):
    archive.Archive(database).close()
    execute(database, f"UPDATE {archive.VERSION_TABLE} SET version_num = '9999'")
    with pytest.raises(Unavailable, match="newer Triga"):
        archive.Archive(database)


async def test_a_newer_redis_layout_is_refused(rig):
    await rig.start(staffed=False)
    rig.redis.client.set("triga:all:format", "999")
    with pytest.raises(Unavailable, match="newer Triga"):
        await rig.store.check(durable=True)


async def test_a_redis_that_refuses_the_connections_settings_fails_its_caller(rig):
    await rig.start(staffed=False)
    store = Store(Address(f"{rig.redis.url}?db=999", "", rig.folder))
    rig.exits.push_async_callback(store.aclose)
    with pytest.raises(Exception, match="DB index"):
        await store.registry.snapshot()


async def test_retention_removes_old_runs_with_their_values_and_nothing_that_is_needed(rig, database):
    await rig.start(database=database, staffed=False)
    values = rig.folder / "values"
    old, recent = [await cancelled_run(rig, input="." * LARGE) for _ in range(2)]
    live = await rig.submit(input="." * LARGE)
    await rig.store.archiver.archive_settled(0)
    execute(database, f"UPDATE triga_runs SET finished_at = '2001-01-01 00:00:00' WHERE id = '{old}'")
    stale, fresh = (rig.store.files.save("file", BytesIO()) for _ in range(2))
    os.utime(rig.folder / "files" / stale.id / "facts.json", (0, 0))
    orphan = values / f"run_{0:024x}"
    orphan.mkdir()

    await rig.store.deletion.apply_retention(timedelta(days=1))

    assert [run.id for run in (await rig.service.runs(None, None, 10)).items] == [live, recent]
    assert execute(database, f"SELECT count(*) FROM triga_events WHERE run_id = '{old}'") == 0
    assert {folder.name for folder in values.iterdir()} == {live, recent}
    assert rig.store.files.get(fresh.id)
    with pytest.raises(NotFound):
        rig.store.files.get(stale.id)


async def test_large_values_are_kept_by_reference(rig):
    await rig.start()
    run = await rig.submit(use("look", "page", size=LARGE), think("answer"))
    await rig.stalled("answer")
    assert rig.redis.client.memory_usage(f"triga:journal:{run}", samples=0) < LARGE / 10
    await rig.kill("execute")  # so that its successor must follow the reference
    rig.world.open_gate("answer")
    await rig.ended(run)
    await rig.until_clean()

    assert f"This result has {len('page done') + LARGE} characters" in await rig.output(run)
    assert [event.data["result"] for event in await rig.events(run, "tool.finished")] == [
        "page done" + "." * LARGE
    ]
    # The other events hold the model's answer, which quotes the part that it was shown.
    of_tools = "SELECT sum(length(event)) FROM triga_events WHERE event LIKE '%\"tool.%'"
    assert execute(rig.address.database_url, of_tools) < LARGE / 100


async def test_a_value_that_looks_like_a_reference_stays_a_value(rig):
    await rig.start(staffed=False)
    lookalike = {"$triga:ref": "../ledger"}
    (submitted,) = await rig.events(await rig.submit(input=lookalike), "run.submitted")
    assert submitted.data["input"] == lookalike


async def test_a_repeated_goal_leaves_no_second_copy(rig):
    await rig.start(staffed=False)
    (run,) = {await rig.submit(input="." * LARGE, key="same") for _ in range(2)}
    assert [folder.name for folder in (rig.folder / "values").iterdir()] == [run]


async def test_runs_of_a_replaced_app_that_a_person_fails_leave_nothing_in_its_queues(rig):
    await rig.start(staffed=False)
    submission, task = (
        Submission(user="ann", entry="clerk", goal="[]"),
        NewTask(TaskSpec(id="clerk", agent="clerk")),
    )
    fixed = {
        "version": "older",
        "trace_id": "0" * 32,
        "deadline": 600,
        "decision_expiry": 600,
        "quota": Quota(),
    }
    runs = [await rig.store.control.submit(submission, [task], **fixed) for _ in range(3)]
    await rig.store.control.stop(runs[1].id, "cancelled", Failure(code="cancelled", message=""))
    await rig.store.archiver.archive_settled(0)
    assert rig.redis.client.zcard("triga:queue:older/execute") == 2
    await rig.staff()

    for run in (runs[0], runs[2]):
        while not (waiting_on := (await rig.store.reader.run(run.id)).waiting_on):
            await asyncio.sleep(0.02)
        assert await rig.store.control.decide(run.id, waiting_on[0].id, "fail", None, "ann")
        assert (await rig.ended(run.id)).error.code == "version_mismatch"
    await rig.until_clean()
