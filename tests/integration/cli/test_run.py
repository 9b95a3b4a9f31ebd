import contextlib
import json
import os
import re
import shlex
import signal
import subprocess

import pytest
from support.command_line import EXECUTABLE, have_ended, wait_until

HOSTILE = "[bold]x[/nope] \x1b[31mred\x9b\r\n\ttab é"


def run_id_in(text):
    return re.search(r"run_\w+", text)[0]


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


def test_a_terminal_gets_the_tree_and_no_escape_from_the_run(triga):
    screen, device = os.openpty()
    words = [EXECUTABLE, "run", "shop.py", HOSTILE, "--inline", "--entry", "echo"]
    environment = triga.environment | {"TERM": "xterm", "COLUMNS": "120", "LINES": "30"}
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), device)
    process = subprocess.Popen(words, cwd=triga.folder, env=environment, **streams)
    os.close(device)
    seen = b""
    with open(screen, "rb", buffering=0) as output, contextlib.suppress(OSError):  # how Linux says "closed"
        while chunk := output.read(4096):
            seen += chunk
    text = seen.decode()
    assert process.wait() == 0
    assert "└─" in text and "garble()" in text
    assert r"[bold]x[/nope] \x1b[31mred\x9b" in text
    assert not re.search("\x1b\\]0|\x1b\\[2J|\x9b|\x07", text)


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


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_cancels_the_run_and_leaves_no_process(triga, number):
    with triga.start("run", "shop.py", "Wait", "--inline", "--entry", "waiter", "--json") as run:
        run.wait_for("at the gate")
        processes = run.descendants()
        run.process.send_signal(number)
        ran = run.finish()
    assert (ran.code, json.loads(ran.out)["status"]) == (1, "cancelled")
    assert processes and have_ended(processes)


def test_a_second_ctrl_c_does_not_wait_for_a_hung_tool(triga):
    with triga.start("run", "shop.py", "Hang", "--inline", "--entry", "hanger") as run:
        run.wait_for("hanging")
        processes = run.descendants()
        run.process.send_signal(signal.SIGINT)
        run.wait_for("Cancelling")
        run.process.send_signal(signal.SIGINT)
        ran = run.finish()
    assert ran.code == 1 and "Stopped at once" in ran.err
    wait_until(lambda: have_ended(processes), 10)


def test_closed_pipes_are_no_error(triga):
    reading, writing = os.pipe()
    os.close(reading)
    (triga.folder / "quiet.py").write_text(
        "from triga import Agent, App\nfrom triga.testing import ScriptedModel\n"
        "app = App(Agent('a'), model=ScriptedModel('Hello'))"
    )
    words = [EXECUTABLE, "run", "quiet.py", "Hi", "--inline"]
    code = subprocess.call(words, cwd=triga.folder, env=triga.environment, stdout=writing, stderr=writing)
    os.close(writing)
    assert code == 0
