"""Runs `triga` commands, each in a process of its own, in a folder that belongs to the test."""

import contextlib
import functools
import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

import psutil

from support.fork_server import ForkedCommand
from support.paths import APPS
from support.waiting import wait_until

EXECUTABLE = str(Path(sys.executable).with_name("triga"))


@dataclass
class Result:
    code: int
    out: str
    err: str

    def assert_refused(self, code, *phrases):
        """One message, which holds every phrase."""
        assert (self.code, self.out) == (code, ""), self.err
        assert "Traceback" not in self.err
        [message] = [line for line in self.err.splitlines() if line.startswith("Error: ")]
        assert all(phrase in message for phrase in phrases), message


def _execute(words, **options):
    def heed_ctrl_c():
        signal.signal(signal.SIGINT, signal.SIG_DFL)  # a background job ignores it

    return subprocess.Popen(words, stdin=subprocess.DEVNULL, preexec_fn=heed_ctrl_c, **options)


class Started:
    """A command in the background. Its output goes to files, so that it can be read at any time."""

    def __init__(self, launch, folder, name):
        self._out, self._err = folder / f"{name}.out", folder / f"{name}.err"
        with self._out.open("wb") as out, self._err.open("wb") as err:
            self.process = launch(stdout=out, stderr=err)

    @property
    def out(self):
        return self._out.read_text()

    @property
    def err(self):
        return self._err.read_text()

    def wait_for(self, text):
        wait_until(lambda: text in self.out + self.err or self.process.poll() is not None)
        assert text in self.out + self.err, self.err

    def descendants(self):
        return psutil.Process(self.process.pid).children(recursive=True)

    def finish(self):
        return Result(self.process.wait(120), self.out, self.err)


class CommandLine:
    """Each command is a fork of a warm interpreter. With `forked=False`, it is the real executable."""

    def __init__(self, folder, *, forked=True):
        self.folder, self._forked = folder, forked
        ours = ("TRIGA_", "OPENAI_", "OTEL_", "FORCE_COLOR", "NO_COLOR", "COLUMNS", "LINES")
        inherited = {name: value for name, value in os.environ.items() if not name.startswith(ours)}
        # With its data named, no command tries the default URL, where anything may be listening.
        self.environment = inherited | {"TRIGA_DATA": "data"}
        self._count = 0

    def __call__(self, *words, **variables):
        with tempfile.TemporaryFile() as out, tempfile.TemporaryFile() as err:
            process = self._launch(words, variables, stdout=out, stderr=err)
            try:
                code = process.wait(200)
            finally:
                process.kill()
            out.seek(0)
            err.seek(0)
            return Result(code, out.read().decode(), err.read().decode())

    def _launch(self, words, variables, **streams):
        launch = ForkedCommand if self._forked else _execute
        command = [EXECUTABLE, *map(str, words)]
        return launch(command, cwd=self.folder, env=self.environment | variables, **streams)

    @contextlib.contextmanager
    def start(self, *words, **variables):
        self._count += 1
        launch = functools.partial(self._launch, words, variables)
        started = Started(launch, self.folder, f"command-{self._count}")
        try:
            yield started
        finally:
            started.process.terminate()
            started.process.wait(120)


def beside_app(app, path, **options):
    """Copies one of `support/apps` to `path`, and returns a command line in that folder."""
    shutil.copy(APPS / app, path)
    return CommandLine(path.parent, **options)


def run_id_in(text):
    return re.search(r"run_\w+", text)[0]


def have_ended(processes):
    def has_ended(process):
        try:
            return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    return all(map(has_ended, processes))
