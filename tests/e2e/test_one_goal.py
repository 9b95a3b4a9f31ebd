"""One goal on Ray, from a user's script. It is the quick run's only test on Ray."""

import subprocess
import sys

import pytest
from support.network_trace import LOOPBACK, can_trace_own_network, needs_strace, traced
from support.service import clean_environment

SCRIPT = """
import os
from pydantic import BaseModel
from triga import Agent, App, tool, workflow
from triga.testing import ScriptedModel, call

print("the script ran")

class Place(BaseModel):
    pid: int

@tool(effect="read")
def where() -> int:
    return os.getpid()

model = ScriptedModel(call("where"), lambda prompt: {"pid": prompt.results[0]})
finder = Agent("finder", tools=[where], output=Place)

@workflow
async def search(flow) -> Place:
    found = await flow.run(finder, flow.goal)
    return Place(pid=found.pid if found.pid == await flow.call(where) else 0)

run = App(search, model=model).run("Where are you?")
print(isinstance(run.output, Place), run.output.pid not in (0, os.getpid()), len(run.tasks()))
"""


@pytest.fixture(scope="module")
def ran(tmp_path_factory):
    """The addresses that the script tried, where those can be traced, and what it printed."""
    folder, command = tmp_path_factory.mktemp("script"), [sys.executable, "script.py"]
    (folder / "script.py").write_text(SCRIPT)
    if can_trace_own_network():
        return traced(command, folder)
    return None, subprocess.check_output(command, cwd=folder, env=clean_environment(), text=True)


def test_a_script_runs_once_and_its_tool_runs_on_ray(ran):
    _, printed = ran
    assert printed == "the script ran\nTrue True 2\n"


@needs_strace
def test_it_stays_on_loopback_and_leaves_no_process(ran):
    addresses, _ = ran
    assert addresses and addresses <= LOOPBACK
