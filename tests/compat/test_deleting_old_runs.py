"""Runs that were archived without links are deleted with their forks and files, like any other."""

import json
import shutil

import pytest
from support.paths import STORED_DATA

from triga import Agent, App, NotFound
from triga.testing import ScriptedModel

STORED = STORED_DATA / "archive-0003"


@pytest.mark.parametrize("what", ["session", "run"])
def test_their_forks_and_files_are_found(what, tmp_path, monkeypatch):
    monkeypatch.setenv("TRIGA_RETENTION_DAYS", "36500")
    monkeypatch.setenv("TRIGA_AUDIT_DAYS", "36500")
    ids, data = (
        json.loads((STORED / "ids.json").read_text()),
        shutil.copytree(STORED / "data", tmp_path / "data"),
    )
    with App(Agent("desk"), model=ScriptedModel("Done.")).start(data=data, inline=True) as client:
        assert [client.get(id).output for id in ids["runs"]] == ["Done."] * 3
        client.delete_session("talk") if what == "session" else client.delete_run(ids["runs"][0])

        assert [run.id for run in client.runs()] == [ids["other_run"]]
        assert client.download(ids["shared_file"]) == b"The terms."
        for id in ids["files"]:
            with pytest.raises(NotFound):
                client.download(id)
        assert client.admin.verify_audit().intact
    holders = [
        path for path in data.rglob("*") if path.is_file() and b"About the wombat" in path.read_bytes()
    ]
    assert holders == [] and not list((data / "values").iterdir())
