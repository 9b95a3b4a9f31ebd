"""A run's questions and approvals, put to the person at the terminal."""

import os
import select
import sys

from ..client.sync_client import Client, Run
from ..errors import Conflict
from ..runtime.schema.runs import Decision
from .outcome import describe_call
from .terminal import claim_stdout, console, one_line, say

_ANSWERS = {"y": "approve", "yes": "approve", "n": "deny", "no": "deny"}


def someone_is_there() -> bool:
    if not (os.isatty(0) and os.isatty(2) and claim_stdout().isatty()):
        return False
    try:
        return os.tcgetpgrp(0) == os.getpgrp()  # a job in the background would be stopped for reading
    except OSError:  # it is not this process's own terminal, and so has no jobs
        return True


def ask_questions(run: Run, client: Client) -> bool:
    """Returns whether all that the run was waiting for is settled."""
    waiting_on = run.waiting_on
    # The terminal's user is the run's, and so cannot give an approval that needs a second person.
    mine = [each for each in waiting_on if each.kind in ("question", "approval") and each.self_approval]
    for decision in mine:
        if (answer := _ask(decision)) is None:
            return False
        try:
            client.decide(decision, *answer)
        except Conflict as error:
            say(f"The reply was not used. {error.message}", "yellow")
    return len(mine) == len(waiting_on)


def _ask(decision: Decision) -> tuple[str, str | None] | None:
    """The answer and its value, or None at the end of input."""
    if decision.kind == "question":
        say(f"{decision.task} asks: {decision.reason}", "bold yellow")
        return ("reply", reply) if (reply := _read("Your reply")) else None
    say("\n".join([one_line(decision.reason, 1000), *describe_call(decision)]), "bold yellow")
    while reply := _read("Approve it? yes or no"):
        if answer := _ANSWERS.get(reply.lower()):
            return answer, None
    return None


def _read(prompt: str) -> str | None:
    while True:
        console.print(f"{prompt} (Ctrl-D leaves it for later): ", style="dim", end="")
        # A signal that arrives just before a blocking read would not be heard until the read ends.
        while not select.select([sys.stdin], [], [], 0.1)[0]:
            pass
        # Read as bytes, so that a stray one spoils only itself.
        if not (line := sys.stdin.buffer.readline()):
            say()
            return None
        if reply := line.decode(sys.stdin.encoding, errors="replace").strip():
            return reply
