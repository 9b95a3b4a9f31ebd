"""The event union matches the scripts that write events, the manual, and stored journals."""

import json
import re
import shutil
import sqlite3
from contextlib import closing

from support.paths import ROOT

from triga.runtime.journal.conversation import Conversation
from triga.runtime.journal.ledger import Ledger
from triga.runtime.schema import events
from triga.runtime.schema.run_state import RunState


def test_the_scripts_write_only_declared_types():
    lua = "".join(path.read_text() for path in (ROOT / "runtime/store/redis/lua").rglob("*.lua"))
    writing = re.findall(r".*(?:journal\.append|add_to_conversation|add_event)\(.*", lua)
    written = set(re.findall(r"'([a-z]+\.[a-z]+)'", "\n".join(writing)))
    assert len(written) > 15
    assert written <= events.TYPES.keys()


def test_the_manual_lists_every_type():
    page = (ROOT / "docs/http.md").read_text()
    assert [name for name in events.TYPES if f"`{name}`" not in page] == []


def test_stored_events_have_the_fields_that_their_types_declare(tmp_path):
    checked = set()
    for number, stored in enumerate((ROOT / "tests").rglob("data/archive.db")):
        with closing(sqlite3.connect(shutil.copy(stored, tmp_path / f"{number}.db"))) as archive:
            [(table,)] = archive.execute("SELECT name FROM sqlite_master WHERE name LIKE '%events'")
            texts = [text for (text,) in archive.execute(f"SELECT event FROM {table}")]
        for event in (events.parse(json.loads(text)) for text in texts if "$triga:ref" not in text):
            declared = type(event).model_fields["data"].annotation
            if hasattr(declared, "__required_keys__"):
                assert declared.__required_keys__ <= event.data.keys() <= declared.__annotations__.keys()
                checked.add(event.type)
    assert {"model.replied", "tool.requested", "tool.finished", "task.finished", "run.finished"} <= checked


def test_a_type_or_a_field_of_a_later_release_is_kept_and_passed_over():
    fields = {
        "v": 1,
        "seq": 2,
        "type": "task.later",
        "task": "a",
        "at": "2026-01-01T00:00:00Z",
        "data": {"x": 1},
    }
    unknown = events.parse(fields)
    for fold in (RunState(), Conversation(), Ledger()):
        fold.apply(unknown)
    assert unknown.model_dump(mode="json") == fields

    known = fields | {"type": "task.marked", "data": {"source": "a mail", "x": 1}}
    assert events.parse(known).model_dump(mode="json") == known
