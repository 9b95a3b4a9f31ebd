"""Serves `FOLDER/app/bank.py`, deploys an edit, and keeps the data in FOLDER: `write_served_data.py FOLDER`.

Run it with the release of Triga that the folder is named for. The model is scripted.
"""

import json
import os
import shutil
import sqlite3
import subprocess
import sys
import tempfile
from pathlib import Path

from triga.control_plane.shipping.loading import load_blueprint
from triga.runtime.settings import read_settings
from triga.stack.local import start_stack

CENTURY = 100 * 365 * 86400  # beyond what a user may set, so that nothing here ever expires


def write(target, scratch):
    os.chdir(shutil.copytree(target / "app", scratch / "app"))
    settings = read_settings(data=scratch / "data").model_copy(update={"decision_expiry": CENTURY})
    with start_stack(
        load_blueprint("bank.py"), settings, address="bank.py", is_service=True, listen=("127.0.0.1", 0)
    ) as stack:
        client = stack.client()
        runs = {"agent": client.run("Pay 1"), "team": client.run("Pay 2", entry="desk")}
        Path("rules.py").write_text('NAME = "deployed"\n')
        triga = Path(sys.executable).with_name("triga")
        subprocess.run([triga, "deploy", "bank.py", "--data", settings.data], check=True)
        runs["deployed"] = client.run("Pay 3")
        assert {run.status for run in runs.values()} == {"waiting"}
    left_out = shutil.ignore_patterns("lock", "stack.json", "*.log", ".gitignore", "ray-token", "archive.db*")
    shutil.copytree(settings.data, target / "data", ignore=left_out)
    sqlite3.connect(settings.data / "archive.db").execute("VACUUM INTO ?", [str(target / "data/archive.db")])
    (target / "runs.json").write_text(json.dumps({name: run.id for name, run in runs.items()}, indent=1))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        write(Path(sys.argv[1]).absolute(), Path(scratch))
