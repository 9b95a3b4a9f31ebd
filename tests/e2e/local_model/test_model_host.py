"""A local model is loaded by one actor on Ray."""

import re

import psutil
from support.command_line import CommandLine, have_ended
from support.local_model import HUB_ID
from support.waiting import wait_until

from triga import Client

COUNT = " ".join(map(str, range(25)))  # a token a character, so the reply is long whatever the model
APP = f"""
from typing import Literal
from triga import Agent, App
app = App(Agent("writer", output=Literal["{COUNT}"]), model="local:{HUB_ID}")
"""


def with_torch(processes):
    def has_torch(process):
        try:
            return any("libtorch" in part.path for part in process.memory_maps())
        except psutil.Error:
            return False

    return list(filter(has_torch, processes))


def test_one_actor_holds_the_model_and_a_run_outlasts_its_killing(weights, tmp_path):
    (tmp_path / "writer.py").write_text(APP)
    variables = {"TRIGA_OFFLINE": "1", "OMP_NUM_THREADS": "1"}
    with CommandLine(tmp_path, forked=False).start(
        "serve", "writer.py", "--port", "0", **variables
    ) as server:
        server.wait_for("Serving writer.py")
        [host] = with_torch([psutil.Process(server.process.pid), *server.descendants()])
        assert "ModelHost" in host.cmdline()[0]
        with Client(re.search(r"http://\S+", server.out)[0]) as client:
            run, kinds = client.submit("Count."), []
            for event in run.events(deltas=True):
                kinds.append(event.type)
                if event.type == "text.delta" and kinds.count("text.delta") == 1:
                    host.kill()
            assert run.wait().output == COUNT and "text.delta" in kinds
        [successor] = with_torch([psutil.Process(server.process.pid), *server.descendants()])
        assert successor.pid != host.pid
    wait_until(lambda: have_ended([successor]), 10)
