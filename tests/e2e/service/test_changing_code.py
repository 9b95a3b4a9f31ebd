"""Runs outlive an upgrade of Triga, deploys, edits and restarts. The model is scripted."""

import json
import shutil

import pytest
from support.command_line import CommandLine
from support.paths import STORED_DATA
from support.service import Served
from support.waiting import wait_until

from triga import RequestError

STORED = STORED_DATA / "served-0.1.0"


def approve(served, run_id):
    [decision] = served.client.get(run_id).waiting_on
    return served.client.decide(decision, "approve").wait().output


@pytest.mark.timeout(600)
def test_each_run_ends_on_its_own_code_or_waits_for_a_person(tmp_path):
    folder = shutil.copytree(STORED / "app", tmp_path / "bank")
    shutil.copytree(STORED / "data", folder / ".triga")
    stored, outside = json.loads((STORED / "runs.json").read_text()), tmp_path / "ledger"
    triga = CommandLine(folder)
    triga.environment["TRIGA_DATA"] = ".triga"

    with Served(folder, "--executors=1", app="bank.py", BANK_LEDGER=str(outside)) as upgraded:
        assert approve(upgraded, stored["deployed"]) == "deployed"
        assert approve(upgraded, stored["team"])["text"] == "Inspected."
        assert outside.read_text() == "deployed 3\nfirst 2\n"
        before = set((folder / ".triga" / "bundles").iterdir())
        (folder / "rules.py").write_text('NAME = "lost"\n')
        assert triga("deploy", "bank.py").code == 0
        [bundle] = set((folder / ".triga" / "bundles").iterdir()) - before
        lost = upgraded.client.run("Pay 4")
        for wrong in ({"amount": "much"}, {"amont": 5}, {"to": {"kind": "cat"}}):
            with pytest.raises(RequestError, match=r"stays open|no argument"):
                upgraded.client.decide(lost.waiting_on[0], "approve", wrong)

    bundle.unlink()
    (folder / "rules.py").write_text('NAME = "edited"\n')
    (folder / "prompt.txt").write_text("Pay at once.")
    moved = folder.rename(tmp_path / "moved")
    triga.folder = moved
    with Served(moved, "--executors=1", app="bank.py") as edited:
        assert approve(edited, stored["agent"]) == "first"

        wait_until(lambda: any(each.state == "unavailable" for each in edited.client.admin.status().versions))
        sick = triga("doctor")
        assert sick.code == 1 and "cannot be read from the file store" in sick.out
        assert [alert.run_id for alert in edited.client.admin.alerts() if alert.kind == "version"] == [
            lost.id
        ]
        first, decision = edited.client.get(lost.id).waiting_on
        assert f"triga decide {decision.id} continue" in triga("decide").out
        assert triga("decide", decision.id, "continue").code == 0
        [again] = wait_until(lambda: edited.client.get(lost.id).waiting_on)
        assert again.kind == "approval" and again.id != first.id
        assert approve(edited, lost.id) == "edited"
        assert (moved / "ledger").read_text() == "first 1\nedited 4\n"
        wait_until(lambda: [each.state for each in edited.client.admin.status().versions] == ["current"])
