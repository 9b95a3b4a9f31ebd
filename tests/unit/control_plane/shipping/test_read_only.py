"""A deployed app reads the copy of its folder, and every write into it fails."""

import contextlib
import sqlite3
import subprocess
import sys
from io import BytesIO

from triga.control_plane.shipping import bundles
from triga.control_plane.shipping.read_only import remove_tree
from triga.tools.blobs import blobs_at

TRIES = """
import os, shutil, sqlite3, sys
from pathlib import Path
from triga.control_plane.shipping.read_only import refuse_writes_into

copy, outside = map(Path, sys.argv[1:])
refuse_writes_into(copy)
assert sqlite3.connect(copy / "orders.db").execute("select id from orders").fetchall() == [(7,)]
(copy / "notes").mkdir(exist_ok=True)
shutil.copy(copy / "notes" / "a.txt", outside)
sqlite3.connect(outside / "own.db").execute("create table own (id)")
for write in (
    lambda: sqlite3.connect(copy / "orders.db").execute("insert into orders values (8)"),
    lambda: sqlite3.connect(copy / "new.db"),
    lambda: sqlite3.connect(f"file:{copy}/new.db?mode=rwc", uri=True),
    lambda: (copy / "notes" / "a.txt").open("a"),
    lambda: os.open(copy / "new.txt", os.O_CREAT),
    lambda: (copy / "more").mkdir(),
    lambda: (copy / "notes" / "a.txt").unlink(),
    lambda: (outside / "a.txt").replace(copy / "b.txt"),
    lambda: shutil.rmtree(copy / "notes"),
):
    try:
        write()
    except (PermissionError, sqlite3.OperationalError):
        print("refused")
"""


def test_reads_work_and_writes_fail(tmp_path):
    (notes := tmp_path / "app" / "notes").mkdir(parents=True)
    (notes / "a.txt").write_text("A note.")
    with contextlib.closing(sqlite3.connect(tmp_path / "app" / "orders.db")) as orders:
        orders.executescript(
            "pragma journal_mode=wal; create table orders (id); insert into orders values (7)"
        )
        bundle, blobs = bundles.pack(tmp_path / "app"), blobs_at(tmp_path)
    assert bundles.databases_in(bundle) == ["orders.db"]
    blobs.write(f"bundles/{bundles.name_of(bundle)}", BytesIO(bundle))
    copy = bundles.unpack(blobs, bundles.name_of(bundle), tmp_path / "code")
    said = subprocess.check_output([sys.executable, "-c", TRIES, copy, tmp_path], text=True)
    assert said.split() == ["refused"] * 9
    assert not any(path.stat().st_mode & 0o222 for path in (copy, *copy.rglob("*")))
    remove_tree(tmp_path / "code")
    assert not copy.exists()
