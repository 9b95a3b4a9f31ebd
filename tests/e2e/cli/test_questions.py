"""The real executable asks its questions at a terminal."""

import contextlib
import os
import select
import shutil
import signal
import subprocess

from support.command_line import EXECUTABLE
from support.paths import APPS

PROMPT = "Your reply"


class Screen:
    def __init__(self, process, descriptor):
        self.process, self._descriptor, self._seen = process, descriptor, b""

    def _read(self):
        assert select.select([self._descriptor], [], [], 120)[0], self._seen
        with contextlib.suppress(OSError):  # how Linux says "closed"
            self._seen += (chunk := os.read(self._descriptor, 4096))
            return chunk
        return b""

    def at_prompt(self, number, keys=b""):
        while self._seen.count(PROMPT.encode()) < number:
            assert self._read(), self._seen
        os.write(self._descriptor, keys)

    def finish(self):
        while self._read():
            pass
        return self.process.wait(), self._seen.decode(errors="replace")


@contextlib.contextmanager
def terminal(triga, entry):
    shutil.copy(APPS / "help_app.py", triga.folder / "desk.py")
    screen, device = os.openpty()
    words = [EXECUTABLE, "run", "desk.py", "Go", "--inline", "--entry", entry]
    environment = triga.environment | {"TERM": "xterm", "COLUMNS": "160", "LINES": "30"}
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), device)
    with subprocess.Popen(words, cwd=triga.folder, env=environment, **streams) as process:
        os.close(device)
        try:
            yield Screen(process, screen)
        finally:
            process.terminate()
            os.close(screen)


def test_a_terminal_is_asked_each_question_and_the_run_goes_on(triga):
    with terminal(triga, "asker") as screen:
        for number, keys in enumerate([b"\n", b"Troms\xc3\xb8\xff\n", b"1.10\n", b"null\n"], 1):
            screen.at_prompt(number, keys)
        code, text = screen.finish()
    assert code == 0 and "Tromsø\ufffd / 1.10 / null" in text
    assert r"asker asks: Which \x1b[2Jcity?" in text and "\x1b[2J" not in text


def test_ctrl_d_leaves_the_question_for_later(triga):
    with terminal(triga, "manned") as screen:
        screen.at_prompt(1, b"\x04")
        code, text = screen.finish()
    assert code == 3 and "reply --value TEXT" in text
    assert "a person, in the model's place" in text and r"The model is \x1b[2Jdown." in text


def test_ctrl_c_at_a_question_cancels_the_run(triga):
    with terminal(triga, "asker") as screen:
        screen.at_prompt(1)
        screen.process.send_signal(signal.SIGINT)
        code, text = screen.finish()
    assert code == 1 and "The run was cancelled" in text
