"""Writes an archive with forks and files, into a new folder: `write_forked_data.py FOLDER`.

It was run with the last Triga whose archive had no links. The model is scripted.
"""

import json
import shutil
import sqlite3
import sys
import tempfile
from pathlib import Path

from triga import Agent, App, Context, File
from triga.testing import ScriptedModel, call


def report(ctx: Context) -> File:
    """Write a report."""
    return ctx.files.save("report.txt", "A report on the wombat.")


def write(target, scratch):
    model = ScriptedModel(lambda prompt: "Done." if prompt.results else call("report"))
    with App(Agent("desk", tools=[report]), model=model).start(data=scratch / "data", inline=True) as client:
        (scratch / "scan.txt").write_text("A scan of the wombat.")
        (scratch / "terms.txt").write_text("The terms.")
        scan, terms = client.upload(scratch / "scan.txt"), client.upload(scratch / "terms.txt")
        # By its input, the first event is stored by reference, as are those of the forks.
        first = client.run("About the wombat", input="$triga:ref", session="talk", files=[scan, terms])
        fork = first.fork(len(list(first.events()))).wait()
        deep = fork.fork(len(list(fork.events()))).wait()
        other = client.run("About the terms", files=[terms])
        facts = {
            "runs": [first.id, fork.id, deep.id],
            "files": [scan.id, first.tasks()[0].calls[0].result["id"]],
            "other_run": other.id,
            "shared_file": terms.id,
        }
    left_out = shutil.ignore_patterns("lock", "*.log", ".gitignore", "redis", "owner-key", "archive.db*")
    shutil.copytree(scratch / "data", target / "data", ignore=left_out)
    sqlite3.connect(scratch / "data/archive.db").execute("VACUUM INTO ?", [str(target / "data/archive.db")])
    (target / "ids.json").write_text(json.dumps(facts, indent=1))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        write(Path(sys.argv[1]), Path(scratch))
