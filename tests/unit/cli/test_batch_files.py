"""Reading the file of `triga submit --batch`."""

import pytest

from triga import RequestError
from triga.cli.batch_files import read_batch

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


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("goal", ["é", "Ærø ±3°", "©®™ £10", "“5€” charset=cp1252"])
def test_a_short_file_is_not_taken_for_another_encoding(tmp_path, goal, encoding):
    assert read(tmp_path, f"goal\r\n{goal}\r\n".encode(encoding), None) == [(goal, None)]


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
