"""Memory on databases that are not ready for it."""

import sqlite3

import pytest
import sqlalchemy as sql
from support.memory_client import app_of, by_words, remember, start_memory_app
from support.postgres import postgres_available, temporary_postgres

from triga import Memory, Notes, Unavailable
from triga.runtime.store.sql.archive import Archive


def test_an_archive_from_before_memory_is_migrated_with_its_runs(tmp_path):
    app = app_of(keeper=Memory(embedder=by_words))
    with start_memory_app(app, tmp_path) as memory_app:
        run_id = memory_app.submit().wait().id
    database = sqlite3.connect(tmp_path / "archive.db")
    database.executescript(
        "DROP TABLE triga_facts; DROP TABLE triga_vectors; DROP TABLE triga_receipts;"
        "UPDATE triga_version SET version_num = '0001'"
    )
    assert database.execute("SELECT id FROM triga_runs").fetchall() == [(run_id,)]
    database.close()
    with start_memory_app(app, tmp_path) as memory_app:
        assert memory_app.do(remember("new"))[0]["status"] == "remembered"
        assert memory_app.client.get(run_id).status == "succeeded"


@pytest.mark.skipif(not postgres_available(), reason="PostgreSQL is not installed")
def test_postgres_without_pgvector_is_an_archive_and_says_what_memory_needs(tmp_path):
    with temporary_postgres() as url:
        archive = Archive(url)
        with archive.transaction() as database:
            has_it = database.scalar(sql.text("SELECT 1 FROM pg_available_extensions WHERE name = 'vector'"))
        archive.close()
        if has_it:
            pytest.skip("This PostgreSQL has pgvector")
        with start_memory_app(app_of(clerk=Notes()), tmp_path, url) as memory_app:
            run = memory_app.submit().wait()
            memory_app.call(memory_app.store.archiver.archive_settled(0))
            assert (memory_app.client.get(run.id).status, memory_app.client.memories()) == ("succeeded", [])
        refusal = pytest.raises(Unavailable, match=r"needs the pgvector extension.*CREATE EXTENSION vector")
        with refusal, start_memory_app(app_of(keeper=Memory(embedder=by_words)), tmp_path, url):
            pass
