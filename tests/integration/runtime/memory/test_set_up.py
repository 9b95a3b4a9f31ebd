"""Embedders, the default model's download, and databases that are not ready."""

import json
import math
import sqlite3
import subprocess
import sys
from pathlib import Path

import pytest
import sqlalchemy as sql
from support.command_line import CommandLine
from support.memory_client import app_of, by_words, desk_for, goal, recall, remember
from support.postgres import postgres_available, temporary_postgres

from triga import DefinitionError, Memory, Notes, Unavailable
from triga.runtime.memory import default_embedder
from triga.runtime.memory.embedder import Embedder
from triga.runtime.store.sql.archive import Archive

APP = """
from support.memory_client import app_of
from triga import Memory
app = app_of(keeper=Memory())
"""

# It dies once, when the fact is stored and the call's end is not.
CRASHING = """
import os, signal, sys
from pathlib import Path
from support.memory_client import by_words, obey
from triga import Agent, App, Memory, Notes
from triga.runtime.store.redis.work_queue import WorkQueue
from triga.testing import ScriptedModel

finish_call = WorkQueue.finish_call

async def die_first(self, claim, *rest, **options):
    if claim.tool == "remember" and not Path("died").exists():
        Path("died").touch()
        os.kill(os.getpid(), signal.SIGKILL)
    await finish_call(self, claim, *rest, **options)

WorkQueue.finish_call = die_first
app = App(Agent("keeper", tools=[Notes(), Memory(embedder=by_words)]), model=ScriptedModel(obey))
with app.start(inline=True, data="data") as client:
    print(client.run(sys.argv[1], idempotency_key="once").output)
"""


@pytest.fixture
def triga(tmp_path):
    (tmp_path / "keeper.py").write_text(APP)
    triga = CommandLine(tmp_path)
    triga.environment["PYTHONPATH"] = str(Path(__file__).parent)
    return triga


def test_notes_and_facts_survive_a_kill(triga):
    (triga.folder / "crashing.py").write_text(CRASHING)
    note = {"name": "n", "text": "kept"}
    turns = goal(("write_note", note), remember("likes tea"), ("read_note", {"name": "n"}), recall("tea"))
    options = {
        "cwd": triga.folder,
        "env": triga.environment | {"TRIGA_LEASE": "2"},
        "stdout": subprocess.PIPE,
    }
    died, again = (subprocess.run([sys.executable, "crashing.py", turns], **options) for _ in range(2))
    assert (died.returncode, again.returncode) == (-9, 0)
    _, told, note, found = json.loads(again.stdout)["results"]
    assert (told["status"], note, [each["id"] for each in found]) == ("remembered", "kept", [told["id"]])


def test_the_download_is_forbidden_offline_announced_once_and_then_not_needed(triga):
    cache = {"HF_HUB_CACHE": str(triga.folder / "hub")}
    words = "run", "keeper.py", goal(remember("likes tea"), recall("drinks")), "--inline"
    refused = triga(*words, **cache, TRIGA_OFFLINE="1")
    refused.assert_refused(1, "TRIGA_OFFLINE", default_embedder.NAME)
    assert "Run run_" not in refused.err and not (triga.folder / "hub").exists()

    first = triga(*words, **cache)
    assert first.err.count(f"Downloading {default_embedder.NAME}") == 1
    later = triga(*words, **cache, TRIGA_OFFLINE="1")
    assert "Downloading" not in later.err
    assert [json.loads(ran.out)["results"][1][0]["fact"] for ran in (first, later)] == ["likes tea"] * 2


def test_a_missing_extra_is_named_when_the_app_is_defined(monkeypatch):
    monkeypatch.setitem(sys.modules, "fastembed", None)
    with pytest.raises(DefinitionError, match=r"pip install '\.\[memory\]'"):
        Memory()
    Memory(embedder=by_words), Notes()


@pytest.mark.parametrize(
    "options",
    [
        {"embedder": "openai:text-embedding-3-small"},
        {"embedder": dict},
        {"embedder": list},
        {"embedder": by_words, "embedder_name": ""},
        {"embedder_name": "alone"},
    ],
)
def test_a_wrong_embedder_is_refused(options):
    with pytest.raises(DefinitionError, match="Memory: embedder"):
        Memory(**options)


@pytest.mark.parametrize(
    "said",
    [
        None,
        [1.0, 2.0],
        [[1.0]],
        [[1], [1, 2]],
        [[], []],
        [[1], [math.nan]],
        [["a"], ["b"]],
        [[1] * 16_001] * 2,
    ],
    ids=lambda said: repr(said)[:20],
)
async def test_a_wrong_answer_of_an_embedder_is_explained(said):
    with pytest.raises(DefinitionError, match="one vector for each text"):
        await Embedder(lambda texts: said, "mine").embed(["a", "b"])


def test_the_name_of_an_embedder_follows_its_source():
    def embed(texts):
        return "one model"

    first = Embedder(embed, None).name

    def embed(texts):
        return "another model"

    assert first != Embedder(embed, None).name == Embedder(embed, None).name


def test_an_archive_from_before_memory_is_migrated_with_its_runs(tmp_path):
    app = app_of(keeper=Memory(embedder=by_words))
    with desk_for(app, tmp_path) as desk:
        run_id = desk.submit().wait().id
    database = sqlite3.connect(tmp_path / "archive.db")
    database.executescript(
        "DROP TABLE triga_facts; DROP TABLE triga_vectors; DROP TABLE triga_receipts;"
        "UPDATE triga_version SET version_num = '0001'"
    )
    assert database.execute("SELECT id FROM triga_runs").fetchall() == [(run_id,)]
    database.close()
    with desk_for(app, tmp_path) as desk:
        assert desk.do(remember("new"))[0]["status"] == "remembered"
        assert desk.client.get(run_id).status == "succeeded"


@pytest.mark.skipif(not postgres_available(), reason="PostgreSQL is not installed")
def test_postgres_without_pgvector_is_an_archive_and_says_what_memory_needs(tmp_path):
    with temporary_postgres() as url:
        archive = Archive(url)
        with archive.transaction() as database:
            has_it = database.scalar(sql.text("SELECT 1 FROM pg_available_extensions WHERE name = 'vector'"))
        archive.close()
        if has_it:
            pytest.skip("This PostgreSQL has pgvector")
        with desk_for(app_of(clerk=Notes()), tmp_path, url) as desk:
            run = desk.submit().wait()
            desk.call(desk.store.archiver.archive_settled(0))
            assert (desk.client.get(run.id).status, desk.client.memories()) == ("succeeded", [])
        refusal = pytest.raises(Unavailable, match=r"needs the pgvector extension.*CREATE EXTENSION vector")
        with refusal, desk_for(app_of(keeper=Memory(embedder=by_words)), tmp_path, url):
            pass
