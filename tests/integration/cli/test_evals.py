"""`triga eval`. The model is scripted."""

import json
from xml.etree import ElementTree

import pytest
from support.command_line import CommandLine

APP = '''
from triga import Agent, App, call, tool
from triga.testing import ScriptedModel
from words import ANSWER, INSTRUCTIONS

@tool(effect="read")
def get_order(order: int) -> str:
    """Look up an order."""
    return "shipped"

model = ScriptedModel(call("get_order", order=7), ANSWER)
app = App(Agent("desk", instructions=INSTRUCTIONS, tools=[get_order]), model=model)
'''
WORDS = {
    "old": ("It has shipped.", "Be kind. Never guess."),
    "new": ("<script>Lost\x1b</script>", "Be kind."),
}


@pytest.fixture(scope="module")
def triga(tmp_path_factory):
    triga = CommandLine(folder := tmp_path_factory.mktemp("evals"))
    for version, words in WORDS.items():
        (folder / version).mkdir()
        (folder / version / "app.py").write_text(APP)
        (folder / version / "words.py").write_text(f"ANSWER, INSTRUCTIONS = {words!r}")
    (folder / "scorers.py").write_text("def is_short(trial):\n    return len(trial.answer) < 20\n")
    run = json.loads(triga("run", "old/app.py", "Where is order 7?", "--inline", "--json").out)
    added = triga("eval", "add", "old/app.py", run["id"], "--to", "cases", "--name", "where")
    assert (added.code, added.out) == (0, "cases/where.yaml\n"), added.err
    return triga


def test_a_replay_exits_with_1_and_shows_the_first_difference(triga):
    done = triga("eval", "run", "new/app.py", "cases", "--junit", "reports/evals.xml")
    assert done.code == 1, done.err
    assert 'FAIL cases/where.yaml\n  The instructions of desk no longer say "Never guess."' in done.out
    assert ElementTree.parse(triga.folder / "reports/evals.xml").find("testsuite").get("failures") == "1"


def test_two_versions_are_compared_each_with_its_own_modules(triga):
    options = ["--repeat", 2, "--scorer", "scorers.py:is_short", "--html", "page.html"]
    done = triga("eval", "compare", "old/app.py", "cases", "--with", "new/app.py", *options)
    rows = {line.split()[0]: line.split()[1:] for line in done.out.partition("NOW")[0].splitlines()}
    assert done.code == 1 and "NOW FAILS cases/where.yaml" in done.out and "\x1b" not in done.out, done.err
    assert rows["is_short"] == ["1.00", "0.00", "-1.00"] and rows["path"][:2] == ["1.00", "1.00"]
    page = (triga.folder / "page.html").read_text()
    assert "&lt;script&gt;Lost" in page and "<script" not in page and "The model is scripted" in page
