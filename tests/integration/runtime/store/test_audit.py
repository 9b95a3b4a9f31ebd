"""The audit's rows and its chain, on both databases. Every model here is scripted."""

import asyncio
from datetime import UTC, datetime, timedelta

import pytest
import sqlalchemy as sql
from support.goal_scripts import Bank, goal, obey, use

from triga import Agent, App
from triga.runtime.settings import Settings
from triga.runtime.store.redis.connection import RedisConnection
from triga.stack.local import start_stack
from triga.testing import ScriptedModel


class AuditLog:
    def __init__(self, stack, engine):
        self.client, self.admin = stack.client(), stack.client().admin
        self.audit, self.call, self._engine = stack.store.audit, stack.thread.call, engine

    def execute(self, statement):
        with self._engine.begin() as database:
            database.execute(sql.text(statement))

    def fill(self):
        self.client.run(goal([["query", {"sql": f"q{number}"}] for number in range(6)]))
        self.call(self.audit.drain())


@pytest.fixture
def log(database, tmp_path):
    url = database.replace("postgresql:", "postgresql+psycopg:")
    bank, engine = Bank(), sql.create_engine(url)
    app = App(Agent("a", tools=[bank.query(), bank.pay()]), model=ScriptedModel(obey))
    with start_stack(app._blueprint, Settings(data=tmp_path, database=url, redis=None), inline=True) as stack:
        yield AuditLog(stack, engine)
    engine.dispose()


def test_each_call_denial_and_action_has_a_row_that_can_be_searched(log):
    began = datetime.now(UTC) - timedelta(seconds=1)
    odd = {"$triga:ref": "../x", "data": "\0"}
    run = log.client.run(goal(use("query", sql="100% 数据"), use("query", sql="bad"), [["no\0such", odd]]))
    log.admin.set_rate("tool:pay", "1/s")
    log.admin.revoke_key(log.admin.create_key("ann").id)

    rows = log.admin.audit(since=began)[::-1]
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
    assert log.admin.audit(text="0% 数", kind="call") == [first]
    assert log.admin.audit(text="1%据", kind="call") == log.admin.audit(until=began) == []
    assert log.admin.audit(run_id=run.id, after=3, limit=1) == [rows[1]]
    assert log.admin.verify_audit().intact
    assert log.admin.usage(["day", "model"])[0].model == "scripted"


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
def test_a_changed_or_removed_row_is_found_and_stays_found(log, tampering, fault):
    log.fill()
    log.execute(tampering)
    assert fault in log.call(log.audit.verify()).fault
    log.fill()
    log.call(log.audit.apply_retention(timedelta(0)))
    check = log.admin.verify_audit()
    assert not check.intact and fault in check.fault


def test_retention_leaves_a_chain_that_holds_and_whose_start_cannot_be_moved(log):
    log.fill()
    log.call(log.audit.apply_retention(timedelta(days=180)))
    assert log.call(log.audit.verify()).rows == 6
    log.call(log.audit.apply_retention(timedelta(0)))
    log.fill()
    check = log.call(log.audit.verify())
    assert (check.intact, check.rows, check.last_seq) == (True, 7, 13)

    log.execute("DELETE FROM triga_audit WHERE seq = 7")
    assert not log.call(log.audit.verify()).intact


def test_many_drains_at_once_and_one_that_dies_half_way_write_each_row_once(log, monkeypatch):
    run = RedisConnection.run

    async def die_before_trimming(link, name, /, **args):
        if name == "trim_audit":
            raise ConnectionError
        return await run(link, name, **args)

    with monkeypatch.context() as patch, pytest.raises(ConnectionError):
        patch.setattr(RedisConnection, "run", die_before_trimming)
        log.fill()
    log.client.run(goal(use("pay", amount=1)))

    async def drain_at_once():
        await asyncio.gather(*(log.audit.drain() for _ in range(5)))

    log.call(drain_at_once())
    check = log.call(log.audit.verify())
    assert (check.intact, check.rows) == (True, 7)
