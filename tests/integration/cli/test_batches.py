"""`triga submit --batch`. The model is scripted."""

import csv
import json
import signal
import threading

import pytest
from support.command_line import CommandLine
from support.service import until

from triga import Agent, App, RequestError
from triga.cli.batch_files import read_batch
from triga.testing import ScriptedModel, TestApp

CLEAN = 'id,Subject\n1,"Café, cold"\n2,"Two\nlines"\n'
ROWS = [("Triage Café, cold", {"id": "1"}), ("Triage Two\nlines", {"id": "2"})]


def read(tmp_path, content, template="Triage {subject}", name="rows.csv"):
    (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return [(row.goal, row.input) for row in read_batch(tmp_path / name, template)]


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        *(CLEAN.encode(encoding) for encoding in ("utf-8-sig", "utf-16", "cp1252")),
        *(f'id{mark}SUBJECT \r\n1{mark}Café, cold\r\n2{mark}"Two\nlines"' for mark in ";\t|"),
        f"Tickets of March,,\n\n{CLEAN},\n\n",
        f"sep=,\n{CLEAN}id,Subject\n",
        '{"id": "1", "subject": "Café, cold"}\n\n{"id": "2", "Subject": "Two\\nlines"}',
    ],
)
def test_a_file_as_people_save_it_gives_the_same_goals(tmp_path, content):
    assert read(tmp_path, content) == ROWS


def test_a_lone_column_of_goals_may_hold_commas(tmp_path):
    assert read(tmp_path, 'Goal\nOne, two\n"Three, four"', None) == [
        ("One, two", None),
        ("Three, four", None),
    ]


@pytest.mark.parametrize(
    ("content", "fault"),
    [
        ("id,title\n1,a", "no header with 'subject'"),
        ("id,subject\n", "no rows"),
        ("id,subject\n1,a\n2, ", "line 3, has an empty 'subject'"),
        ("id,subject\n1,a,b", "line 2, has more cells"),
        ('id,subject\n1,"a\n2,b', "quote left open"),
        ("subject,Subject\na,b", "two columns"),
        ('{"subject": "a"}\n{"id": 2}', "line 2, has no 'subject'"),
        ('{"subject": "a"}\n{"subject":', "line 2, is not JSON"),
        (b"PK\3\4\0\0", "not text"),
    ],
)
def test_a_bad_file_names_its_fault(tmp_path, content, fault):
    with pytest.raises(RequestError, match=fault):
        read(tmp_path, content)


@pytest.mark.parametrize("sent", [signal.SIGINT, signal.SIGKILL])
def test_a_batch_that_is_stopped_goes_on_and_runs_each_row_once(tmp_path, sent):
    asked, may_go = [], threading.Event()

    def reply(prompt):
        asked.append(prompt.text)
        if len(asked) > 10:
            may_go.wait(60)
        return f"={prompt.text}"

    (tmp_path / "goals.csv").write_text(
        "goal\n" + "\n".join(goals := [f"g{number % 29}" for number in range(30)])
    )
    triga = CommandLine(tmp_path)
    with TestApp(App(Agent("a"), model=ScriptedModel(reply))) as client:
        words = ["submit", "--batch=goals.csv", "--results=out.csv", "--parallel=4", f"--url={client.url}"]
        with triga.start(*words) as first:
            until(lambda: len(asked) == 14)
            assert triga(*words).code == 2
            first.process.send_signal(sent)
            first.finish()
        may_go.set()
        done = triga(*words)
        assert (done.code, done.out) == (0, "30 succeeded. Results: out.csv\n") and "30 of 30" in done.err
        assert (triga(*words).code, triga(*words, "--label=other").code) == (0, 2)

        (tmp_path / "more.jsonl").write_text('{"goal": "one", "week": 12}')
        assert triga("submit", "--batch=more.jsonl", f"--url={client.url}").code == 0
        assert triga("submit", "--batch=more.jsonl", "--results=goals.csv", f"--url={client.url}").code == 2

    assert sorted(asked[:-1]) == sorted(goals)
    with (tmp_path / "out.csv").open(encoding="utf-8-sig") as results:
        assert [row["output"] for row in csv.DictReader(results)] == [f"'={goal}" for goal in goals]
    assert '"week": 12' in json.loads((tmp_path / "more.results.jsonl").read_text())["output"]
