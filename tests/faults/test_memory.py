"""The process dies between storing a fact and recording that call. The model is scripted."""

import json
import subprocess
import sys

import pytest
from support.command_line import CommandLine
from support.fork_server import environment_with_support
from support.memory_client import goal, recall, remember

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
    triga = CommandLine(tmp_path)
    triga.environment = environment_with_support(triga.environment)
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
