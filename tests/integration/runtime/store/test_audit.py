"""The audit's rows and its chain, on both databases. Every model here is scripted."""

import asyncio
from datetime import UTC, datetime, timedelta

import pytest
import sqlalchemy as sql
from support.goal_scripts import Bank, goal, obey, use
from support.postgres import postgres_available, temporary_postgres

from triga import Agent, App
from triga.runtime.settings import Settings
from triga.runtime.store.redis.connection import RedisConnection
from triga.stack.local import start_stack
from triga.testing import ScriptedModel


@pytest.fixture(scope="module")
def postgres():
    if not postgres_available():
        pytest.skip("PostgreSQL is not installed")
    with temporary_postgres() as url:
        yield url.replace("postgresql:", "postgresql+psycopg:")


class Books:
    def __init__(self, stack, engine):
        self.client, self.admin = stack.client(), stack.client().admin
        self.audit, self.call, self._engine = stack.store.audit, stack.thread.call, engine

    def execute(self, statement):
        with self._engine.begin() as database:
            database.execute(sql.text(statement))

    def fill(self):
        self.client.run(goal([["query", {"sql": f"q{number}"}] for number in range(6)]))
        self.call(self.audit.drain())


@pytest.fixture(params=["sqlite", "postgresql"])
def books(request, tmp_path):
    url = f"sqlite:///{tmp_path}/a.db" if request.param == "sqlite" else request.getfixturevalue("postgres")
    bank, engine = Bank(), sql.create_engine(url)
    app = App(Agent("a", tools=[bank.query(), bank.pay()]), model=ScriptedModel(obey))
    with start_stack(app._blueprint, Settings(data=tmp_path, database=url, redis=None), inline=True) as stack:
        yield (books := Books(stack, engine))
    books.execute("DELETE FROM triga_audit")
    engine.dispose()


def test_each_call_denial_and_action_has_a_row_that_can_be_searched(books):
    began = datetime.now(UTC) - timedelta(seconds=1)
    odd = {"$triga:ref": "../x", "data": "\0"}
    run = books.client.run(goal(use("query", sql="100% 数据"), use("query", sql="bad"), [["no\0such", odd]]))
    books.admin.set_rate("tool:pay", "1/s")
    books.admin.revoke_key(books.admin.create_key("ann").id)

    rows = books.admin.audit(since=began)[::-1]
    assert [(row.kind, row.action, row.outcome) for row in rows] == [
        ("call", "query", "succeeded"),
        ("call", "query", "tool_error"),
        ("denial", "no\\0such", "unknown_tool"),
        *(
            ("action", action, "allowed")
            for action in ("rate.set", "key.create", "key.revoke", "audit.search")
        ),
    ]
    first = rows[0]
    assert (first.user, first.agent, first.args, first.trace_id) == (
        "local",
        "a",
        {"sql": "100% 数据"},
        run.trace_id,
    )
    assert first.ms >= 0 and rows[2].args == odd
    assert books.admin.audit(text="0% 数", kind="call") == [first]
    assert books.admin.audit(text="1%据", kind="call") == books.admin.audit(until=began) == []
    assert books.admin.audit(run_id=run.id, after=3, limit=1) == [rows[1]]
    assert books.admin.verify_audit().intact
    assert books.admin.usage(["day", "model"])[0].model == "scripted"


@pytest.mark.parametrize(
    ("tampering", "fault"),
    [
        ("UPDATE triga_audit SET user_id = 'other' WHERE seq = 3", "Row 3 was changed"),
        ("UPDATE triga_audit SET args = '{}', hash = 'new' WHERE seq = 6", "Row 6 was changed"),
        ("DELETE FROM triga_audit WHERE seq = 3", "Row 3 is missing"),
        ("DELETE FROM triga_audit WHERE seq < 3", "Rows 1 to 2 are missing"),
        ("DELETE FROM triga_audit WHERE seq > 4", "Rows 5 to 6 are missing"),
        ("DELETE FROM triga_audit", "Rows 1 to 6 are missing"),
    ],
)
def test_a_changed_or_removed_row_is_found_and_stays_found(books, tampering, fault):
    books.fill()
    books.execute(tampering)
    assert fault in books.call(books.audit.verify()).fault
    books.fill()
    books.call(books.audit.apply_retention(timedelta(0)))
    check = books.admin.verify_audit()
    assert not check.intact and fault in check.fault


def test_retention_leaves_a_chain_that_holds_and_whose_start_cannot_be_moved(books):
    books.fill()
    books.call(books.audit.apply_retention(timedelta(days=180)))
    assert books.call(books.audit.verify()).rows == 6
    books.call(books.audit.apply_retention(timedelta(0)))
    books.fill()
    check = books.call(books.audit.verify())
    assert (check.intact, check.rows, check.last_seq) == (True, 7, 13)

    books.execute("DELETE FROM triga_audit WHERE seq = 7")
    assert not books.call(books.audit.verify()).intact


def test_many_drains_at_once_and_one_that_dies_half_way_write_each_row_once(books, monkeypatch):
    run = RedisConnection.run

    async def die_before_trimming(link, name, /, **args):
        if name == "trim_audit":
            raise ConnectionError
        return await run(link, name, **args)

    with monkeypatch.context() as patch, pytest.raises(ConnectionError):
        patch.setattr(RedisConnection, "run", die_before_trimming)
        books.fill()
    books.client.run(goal(use("pay", amount=1)))

    async def drain_at_once():
        await asyncio.gather(*(books.audit.drain() for _ in range(5)))

    books.call(drain_at_once())
    check = books.call(books.audit.verify())
    assert (check.intact, check.rows) == (True, 7)
