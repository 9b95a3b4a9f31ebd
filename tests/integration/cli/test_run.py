"""`triga run`: what it prints and saves, and its exit codes."""

import json
import re
import shlex

from support.command_line import run_id_in

HOSTILE = "[bold]x[/nope] \x1b[31mred\x9b\r\n\ttab é"


def suggested(text, containing):
    """The words of a command that Triga printed."""
    [line] = [line for line in text.splitlines() if line.startswith("  triga") and containing in line]
    return shlex.split(line)[1:]


def test_the_answer_is_alone_on_stdout_and_the_run_can_be_shown_afterwards(triga):
    ran = triga("run", "shop.py", "Add them", "--inline")
    assert (ran.code, ran.out) == (0, "It is 3\n"), ran.err
    for phrase in ("model is scripted", "calls add(a=1, b=2)", "add returned 3", "noise from a tool"):
        assert phrase in ran.err
    assert "\x1b" not in ran.err

    shown = triga("show", run_id_in(ran.err))
    assert re.search(r"trace ([0-9a-f]{32})", ran.err)[1] in shown.out
    rows = [line.split()[:2] for line in shown.out.splitlines() if line.startswith("  ") and "█" in line]
    assert rows == [["model", "scripted"], ["tool", "add(a=1,"], ["model", "scripted"]]


def test_json_is_the_run_and_nothing_else(triga):
    ran = triga(
        "run", "shop:app", "Go", "--json", "--input", '{"week": 12}', TRIGA_INLINE="1", TRIGA_ENTRY="echo"
    )
    run = json.loads(ran.out)
    assert (ran.code, run["status"], run["entry"]) == (0, "succeeded", "echo")
    assert '"week": 12' in run["output"]


def test_escapes_and_markup_stay_text_and_a_piped_answer_stays_exact(triga):
    ran = triga("run", "shop.py", HOSTILE, "--inline", "--entry", "echo")
    assert ran.out == HOSTILE + "\n"
    assert r"\x1b[2J[/bold]refusal" in ran.err
    shown, listed = triga("show", run_id_in(ran.err)), triga("runs")
    assert r"[bold]x[/nope] \x1b[31mred\x9b" in shown.out
    assert r"[bold]x[/nope] \x1b[31mred\x9b" in listed.out
    assert not re.search("[\x1b\x9b\x07]", ran.err + shown.out + listed.out)


def test_output_files_are_saved_beside_what_is_there(triga):
    (triga.folder / "out").mkdir()
    for name, text in {"a.txt": "one ", "b.txt": "two", "out/loud.txt": "mine"}.items():
        (triga.folder / name).write_text(text)
    files = ("--file", "a.txt", "--file", "b.txt")
    ran = triga("run", "shop.py", "Shout", "--inline", "--entry", "crier", *files, "--out", "out")
    assert "Saved out/loud-2.txt, since loud.txt exists" in ran.err
    saved = {path.name: path.read_text() for path in (triga.folder / "out").iterdir()}
    assert saved == {"loud.txt": "mine", "loud-2.txt": "ONE TWO"}


def test_a_name_that_the_model_wrote_stays_in_the_folder(triga):
    ran = triga("run", "shop.py", "Shout", "--inline", "--entry", "forger", "--out", "new/folder")
    assert ran.code == 0, ran.err
    assert [path.name for path in (triga.folder / "new").rglob("*")] == ["folder", "profile"]


def test_a_failed_run_shows_its_error_and_partial_results(triga):
    ran = triga("run", "shop.py", "Try", "--inline", "--entry", "doomed")
    assert (ran.code, ran.out) == (1, "")
    assert "The run failed (replans_exhausted)" in ran.err
    assert "Partial results:\n  sum: It is 3" in ran.err
    assert "KeyError" in ran.err and "Traceback" not in ran.err


def test_a_waiting_run_in_a_side_folder_says_how_to_go_on(served):
    ran = served("run", "shop.py", "Pay", "--inline", "--entry", "payer", "--data", "data/side-1")
    assert (ran.code, ran.out) == (3, "")
    assert suggested(ran.err, "serve") == ["serve", "shop.py", "--data", "data/side-1"]
    [decision] = json.loads(served("decide", "--json").out)
    assert (decision["tool"], decision["args"]) == ("pay", {"amount": 5})

    words = ["receipt 7" if word == "RESULT" else word for word in suggested(ran.err, "happened")]
    assert served(*words).code == 0
    with served.start("run", "shop.py", "Add", "--inline", "--keep", "--data", "data/side-1") as stack:
        stack.wait_for("until Ctrl-C")
        watched = served("watch", decision["run_id"])
    assert (watched.code, watched.out) == (0, "receipt 7\n")
