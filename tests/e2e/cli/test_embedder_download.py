"""The default embedder's weights are downloaded into an empty cache."""

import json

import pytest
from support.command_line import CommandLine
from support.fork_server import environment_with_support
from support.memory_client import goal, recall, remember

from triga.runtime.memory import default_embedder

APP = """
from support.memory_client import app_of
from triga import Memory
app = app_of(keeper=Memory())
"""


@pytest.fixture
def triga(tmp_path):
    (tmp_path / "keeper.py").write_text(APP)
    triga = CommandLine(tmp_path)
    triga.environment = environment_with_support(triga.environment)
    return triga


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
