"""Reading and writing a golden case's file."""

import pytest

from triga import Redaction
from triga.errors import RequestError
from triga.evals.cases.files import read_case, read_cases, write_case
from triga.evals.cases.placeholders import redacted

# Users keep their cases, so every release must read this one as it stands.
FORMAT_1 = """\
triga_case: 1
entry: desk
goal: Où est la commande 7?
input: {day: 2026-03-01, at: 12:30, zip: 01234, country: no, 7: seven}
expect:
  answer: Shipped.
tasks:
  desk:
    agent: desk
    turns:
    - calls:
      - tool: get_order
        args: {order: 7}
        result: shipped
    - text: Shipped.
"""


def saved(folder, content):
    (path := folder / "case.yaml").write_bytes(content.encode() if isinstance(content, str) else content)
    return path


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_case_is_read_as_it_was_typed_however_it_was_saved(tmp_path, encoding):
    case = read_case(saved(tmp_path, FORMAT_1.replace("\n", "\r\n").encode(encoding)))
    assert case.goal == "Où est la commande 7?"
    assert case.input == {"day": "2026-03-01", "at": "12:30", "zip": "01234", "country": "no", "7": "seven"}


def test_awkward_values_come_back_exactly(tmp_path):
    case = read_case(saved(tmp_path, FORMAT_1))
    texts = [
        "1e5",
        "no",
        "",
        "~",
        " a\n b \n\n",
        "a\r\nb",
        "\x85\u2028\x00\x1b",
        "*x",
        "=",
        "<<",
        "汉😀",
        "7\n",
    ]
    case.input = {"texts": texts, "numbers": [1e22, 1e-7, -0.5, 10**30], "<<": None, "": {}}
    write_case(case, tmp_path / "copy.yaml")
    assert read_case(tmp_path / "copy.yaml") == case


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("result:", "reslt:", "tasks.desk.turns.0.calls.0.reslt: Extra inputs"),
        ("goal: Où est la commande 7?\n", "", "goal: Field required"),
        (
            "result: shipped",
            "result: a\n        error: {code: b}",
            "calls.0: A call has a result or an error",
        ),
        ("expect:", "limits: {turns: many}\nexpect:", "limits.turns: Input should be a valid integer"),
        ("triga_case: 1", "triga_case: 2", "triga_case: It is of a newer Triga"),
        ("triga_case: 1", "", "triga_case: A case starts with"),
        ("entry: desk", "entry: desk\nentry: other", "line 3: 'entry' is given twice"),
        ("    agent", "\tagent", "line 9"),
        ("entry: desk", "entry: !!python/name:os.getcwd", "line 2: a case takes no tag"),
        ("entry: desk", "entry: &a desk\nuser: *a", "line 3: a case takes no alias"),
        ("{order: 7}", "{order: 1e999}", "line 13: 1e999 is too large"),
        ("{order: 7}", "[" * 70 + "]" * 70, "nested more than 64 deep"),
    ],
    ids=range(12),
)
def test_a_bad_edit_names_the_file_and_the_field(tmp_path, old, new, words):
    with pytest.raises(RequestError) as refusal:
        read_case(path := saved(tmp_path, FORMAT_1.replace(old, new)))
    assert refusal.value.message.startswith(f"{path}: ") and words in refusal.value.message


def test_an_empty_or_missing_folder_is_an_error(tmp_path):
    for folder, words in [(tmp_path, "holds no .yaml case"), (tmp_path / "none", "There is no")]:
        with pytest.raises(RequestError, match=words):
            read_cases(folder)


def test_redaction_reaches_every_secret_and_spares_the_structure(tmp_path):
    case = read_case(saved(tmp_path, FORMAT_1))
    users = [{"password": f"pw-{number}-zebra", "cvv": 123} for number in range(450)]
    case.input = {"users": users, "text": "private", "Ann@x.example": {"token": 1.5}}
    case.goal = "Try pw-449-zebra"
    hidden = redacted(case, Redaction(fields=["text", "tool", "agent"]), keep=())
    assert not any(word in str(hidden.to_dict()) for word in ("zebra", "private", "Ann@"))
    passwords = [user["password"] for user in hidden.input["users"]]
    assert len(set(passwords)) == 450 and hidden.goal == f"Try {passwords[-1]}"
    assert hidden.tasks == case.tasks


def test_content_that_is_not_base64_names_its_field(tmp_path):
    files = f"files: [{{id: file_{'0' * 20}, name: a.txt, base64: A===}}]\n"
    with pytest.raises(RequestError, match=r"case\.yaml: files\.0\.base64"):
        read_case(saved(tmp_path, FORMAT_1 + files))
