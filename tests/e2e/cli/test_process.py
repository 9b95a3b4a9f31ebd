"""The real executable as a process: its terminal, its pipes, its signals and its imports."""

import contextlib
import json
import os
import re
import signal
import subprocess
import sys

import pytest
from support.command_line import EXECUTABLE, have_ended
from support.waiting import wait_until

HOSTILE = "[bold]x[/nope] \x1b[31mred\x9b\r\n\ttab é"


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


def test_help_imports_nothing_heavy():
    program = (
        "import atexit, sys; from triga.cli.main import main; sys.argv[1:] = ['run', '--help'];"
        "atexit.register(lambda: print({'ray', 'redis', 'fastapi', 'httpx'} & sys.modules.keys())); main()"
    )
    out = subprocess.check_output([sys.executable, "-P", "-c", program], text=True)
    assert "--inline" in out and out.endswith("set()\n")


def test_version(triga):
    assert triga("--version").out.startswith("triga 0.")
