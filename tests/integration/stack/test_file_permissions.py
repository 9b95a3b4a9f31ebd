"""Only their owner can read what Triga stores. The model is scripted."""

import os
import shutil

import pytest
from support.paths import STORED_DATA

from triga import Agent, App
from triga.testing import ScriptedModel, call

STORED = STORED_DATA / "format-1" / "data"


@pytest.fixture
def no_umask():
    before = os.umask(0)
    yield
    os.umask(before)


def open_to_others(top):
    """What another user could read or list, if `top` lets them in."""
    for path in top.iterdir():
        if path.stat().st_mode & 0o077:
            yield path
            yield from open_to_others(path) if path.is_dir() else ()


def test_a_folder_of_the_users_own_keeps_its_modes_and_shows_nothing_of_trigas(
    tmp_path, no_umask, monkeypatch
):
    for name in ("data/files/report.txt", "data/redis/redis.conf", "shared/values/notes.txt"):
        (tmp_path / name).parent.mkdir(parents=True)
        (tmp_path / name).write_text("The user's own.")
    modes = {path: path.stat().st_mode for path in tmp_path.rglob("*")}
    monkeypatch.setenv("TRIGA_FILES", str(tmp_path / "shared"))
    monkeypatch.setenv("TRIGA_DATABASE", f"sqlite:///{tmp_path / 'shared' / 'runs.db'}")

    def publish() -> str:
        """Write a page."""
        (tmp_path / "page").write_text("For all.")
        return "x" * 70_000

    app = App(Agent("desk", tools=[publish]), model=ScriptedModel(call("publish"), "Done."))
    with app.start(data=tmp_path / "data", inline=True) as client:
        assert client.run("Go", files=[client.upload(__file__)]).output == "Done."
        assert (tmp_path / "shared" / "runs.db-wal").exists()
        assert set(open_to_others(tmp_path)) == {*modes, tmp_path / "page"}
    assert {path: path.stat().st_mode for path in modes} == modes


def test_what_an_older_triga_left_open_is_closed(tmp_path, monkeypatch):
    monkeypatch.setenv("TRIGA_RETENTION_DAYS", "36500")
    data = shutil.copytree(STORED, tmp_path / "data")
    for name in ("stack.log", "redis.log", "ray-token", "lock", "archive.db-wal", "files/mine.txt"):
        (data / name).touch()
    for path in data.rglob("*"):
        path.chmod(0o755 if path.is_dir() else 0o644)
    with App(Agent("other"), model=ScriptedModel("Done.")).start(data=data, inline=True):
        assert set(open_to_others(data)) == {data / "files", data / "files" / "mine.txt"}
