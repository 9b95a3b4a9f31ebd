"""What a worker's process has started does not outlive it."""

import subprocess
import sys

from triga.actors.process_monitor import process_state
from triga.utils.processes import birth_of, is_alive, kill_tree

WORKER = """
import subprocess, sys
from triga.utils.processes import mark_descendants

mark_descendants()
print(subprocess.Popen(["sleep", "60"], start_new_session=True).pid, flush=True)
sys.stdin.read()
"""


def test_a_worker_counts_as_dead_only_once_its_subprocesses_are():
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", WORKER], **pipes) as worker:
        child = int(worker.stdout.readline())
        born, child_born = birth_of(worker.pid), birth_of(child)
        try:
            assert process_state(worker.pid, born) == "alive" and is_alive(child, child_born)
            worker.kill()
            worker.wait()
            assert process_state(worker.pid, born) == "dead" and not is_alive(child, child_born)
        finally:
            kill_tree(child, child_born)
