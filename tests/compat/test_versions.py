"""What makes a version, and what becomes of a run when its version changes. The model is scripted."""

import json
import shutil
import subprocess
import sys

import pytest
from support.paths import STORED_DATA
from support.waiting import wait_until

from triga import Agent, App, Approval, Memory, Notes, RequestError, Team, ask_user, call, tool
from triga.control_plane.shipping import snapshots
from triga.control_plane.shipping.loading import AppPackage, load_module
from triga.testing import ScriptedModel
from triga.tools.arguments import signature
from triga.tools.blobs import blobs_at

STORED = STORED_DATA / "served-0.1.0"
RUNS = json.loads((STORED / "runs.json").read_text())


class Bank:
    """A copy of the stored app and of its data."""

    def __init__(self, folder):
        self.folder = shutil.copytree(STORED / "app", folder / "bank")
        self.data = shutil.copytree(STORED / "data", folder / "data")

    def load(self):
        self.forget()
        return load_module("bank", self.folder).app

    def forget(self):
        for name in ("bank", "rules"):
            sys.modules.pop(name, None)

    def write(self, name, text):
        (self.folder / name).write_text(text)

    def ledger(self):
        return (self.folder / "ledger").read_text().splitlines()


@pytest.fixture
def bank(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    bank = Bank(tmp_path)
    monkeypatch.chdir(bank.folder)
    yield bank
    bank.forget()


def kinds(client, run_id):
    return [decision.kind for decision in client.get(run_id).waiting_on]


def answer(client, run_id, kind, word):
    decision = wait_until(lambda: next((d for d in client.get(run_id).waiting_on if d.kind == kind), None))
    return client.decide(decision, word)


def change_triga(monkeypatch):
    """As an upgrade might: other built-in tools, and other schemas for the app's own."""

    def count_notes(self) -> int:
        return 0

    count_notes.__module__, schema_of = Notes.__module__, signature.schema_of
    monkeypatch.setattr(signature, "schema_of", lambda adapter: schema_of(adapter) | {"title": "New"})
    monkeypatch.setattr(ask_user, "__doc__", "Ask in new words.")
    monkeypatch.setattr(Memory.recall, "__doc__", "Recall in new words.")
    monkeypatch.setattr(Notes, "count_notes", tool(count_notes), raising=False)


def test_a_version_follows_the_apps_own_files_and_nothing_else(bank, monkeypatch):
    versions = [bank.load()._blueprint.version]
    bank.write("unused.py", "NOTHING = 1")
    change_triga(monkeypatch)
    assert bank.load()._blueprint.version == versions[0]

    (bank.folder / "parts").mkdir()
    for name, text in [
        ("prompt.txt", "Be kind."),
        ("rules.py", "from parts import rates"),
        ("parts/rates.py", "from .deep import RATE"),
        ("parts/deep.py", "RATE = 1"),
        ("parts/deep.py", "RATE = 2"),
    ]:
        bank.write(name, text)
        versions.append(bank.load()._blueprint.version)
    assert len(set(versions)) == len(versions)


def test_kept_code_has_its_own_helpers_and_words_and_the_real_files(bank):
    (bank.folder / "parts").mkdir()
    bank.write("parts/names.py", 'NAME = "first"')
    bank.write("rules.py", "from parts.names import NAME")
    blueprint = bank.load()._blueprint
    name = snapshots.keep(AppPackage.of(blueprint, "bank.py"), blobs_at(bank.data), bank.data)
    bank.write("prompt.txt", "Be kind.")
    bank.write("bank.py", "raise SystemExit")
    (bank.folder / "rules.py").unlink()
    shutil.rmtree(bank.folder / "parts")
    script = (
        "import pathlib, sys; from triga.control_plane.shipping.snapshots import fetch\n"
        "from triga.tools.blobs import blobs_at\n"
        "parcel = fetch(sys.argv[1], '', blobs_at(sys.argv[2]), pathlib.Path(sys.argv[2]))\n"
        "teller = parcel.open(None).agents['teller']\n"
        "print(teller.tools['pay'].function(None, 7), teller.instructions)"
    )
    said = subprocess.check_output([sys.executable, "-c", script, name, bank.data], cwd="/", text=True)
    assert said.strip() == "first You pay what you are told to." and bank.ledger() == ["first 7"]


def test_runs_of_the_first_release_go_on_unasked_whatever_triga_has_changed(bank, monkeypatch):
    change_triga(monkeypatch)
    with bank.load().start(data=bank.data, inline=True) as client:
        assert kinds(client, RUNS["agent"]) == kinds(client, RUNS["team"]) == ["approval"]
        assert answer(client, RUNS["agent"], "approval", "approve").wait().output == "first"
        assert answer(client, RUNS["team"], "approval", "approve").wait().output.text == "Inspected."
    assert bank.ledger() == ["first 1", "first 2"]


def test_a_run_waits_while_its_code_cannot_be_had_and_a_person_decides(bank):
    with bank.load().start(data=bank.data, inline=True) as client:
        failed = client.run("Pay 5").id
    bank.write("rules.py", 'NAME = "second"')
    with bank.load().start(data=bank.data, inline=True) as client:
        for run_id in (failed, RUNS["agent"], RUNS["team"]):
            wait_until(lambda run_id=run_id: kinds(client, run_id) == ["approval", "version"])
        assert answer(client, failed, "version", "fail").wait().error.code == "version_mismatch"
        answer(client, RUNS["agent"], "version", "continue")
        assert answer(client, RUNS["agent"], "approval", "approve").wait().output == "second"

    shutil.copy(STORED / "app" / "rules.py", bank.folder)
    with bank.load().start(data=bank.data, inline=True) as client:
        wait_until(lambda: kinds(client, RUNS["team"]) == ["approval"])
        assert answer(client, RUNS["team"], "approval", "approve").wait().status == "succeeded"
    assert bank.ledger() == ["second 1", "first 2"]


def test_a_run_that_continues_without_its_agent_is_planned_again(tmp_path):
    @tool(approval=Approval())
    def pay() -> None: ...

    def app(name):
        plan = {"tasks": [{"id": "one", "agent": name, "instruction": "Pay"}]}
        model = ScriptedModel(call("pay"), "Paid", planner=plan, inspector={"answer": name})
        return App(Team("desk", [Agent(name, tools=[pay])]), model=model)

    with app("clerk").start(data=tmp_path, inline=True) as client:
        run_id = client.run("Pay").id
    with app("teller").start(data=tmp_path, inline=True) as client:
        answer(client, run_id, "version", "continue")
        assert answer(client, run_id, "approval", "approve").wait().output == "teller"


def test_another_apps_runs_are_left_alone_and_cannot_continue_on_it(bank):
    with App(Agent("teller"), model=ScriptedModel("Done.")).start(data=bank.data, inline=True) as client:
        wait_until(lambda: "version" in kinds(client, RUNS["agent"]))
        assert kinds(client, RUNS["team"]) == ["approval"]
    with App(Agent("desk"), model=ScriptedModel("Done.")).start(data=bank.data, inline=True) as client:
        wait_until(lambda: "version" in kinds(client, RUNS["team"]))
        with pytest.raises(RequestError, match="has no entry 'teller'"):
            answer(client, RUNS["agent"], "version", "continue")
