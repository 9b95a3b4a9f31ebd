"""Staged releases on a service under load. The model is scripted."""

import contextlib
import itertools
import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime

from support.command_line import CommandLine
from support.service import Served
from support.waiting import wait_until

APP = """
from rules import FAILS_ONE_IN, NAME
from triga import Agent, App, Approval, call, tool
from triga.testing import ScriptedModel

@tool(approval=Approval(when=lambda call: call.args["number"] < 0))
def note(number: int) -> str:
    return NAME

def answer(prompt):
    if int(prompt.text) % FAILS_ONE_IN == 0:
        raise RuntimeError("The script fails here.")
    return prompt.results[0]

app = App(Agent("desk", tools=[note]), model=ScriptedModel(lambda p: call("note", number=p.text), answer))
"""


@contextlib.contextmanager
def load(client, runs):
    """Adds to `runs` every run that it submits, once that has ended."""
    numbers, has_ended = itertools.count(1), threading.Event()

    def keep_busy():
        while not has_ended.is_set():
            runs.append(client.run(str(next(numbers))).to_dict())

    with ThreadPoolExecutor(12) as threads:
        callers = [threads.submit(keep_busy) for _ in range(12)]
        try:
            yield
        finally:
            has_ended.set()
    for caller in callers:
        caller.result()


def test_under_load_a_bad_version_is_rolled_back_a_good_one_is_not_and_runs_in_flight_finish(tmp_path):
    (shop := tmp_path / "shop").mkdir()
    (shop / "app.py").write_text(APP)
    (shop / "rules.py").write_text('NAME, FAILS_ONE_IN = "old", 50')
    triga, runs = CommandLine(tmp_path), []
    triga.environment["TRIGA_DATA"] = ".triga"

    def deploy(rules, *options):
        (shop / "rules.py").write_text(f"NAME, FAILS_ONE_IN = {rules}")
        deployed = triga("deploy", "shop/app.py", "--percent=10", *options)
        assert deployed.code == 0, deployed.err
        return admin.rollout().version

    with Served(tmp_path, "--executors=1", app=shop / "app.py") as service:
        admin = service.client.admin
        bad = deploy('"bad", 2')
        tries = (service.client.run("-1") for _ in range(1000))
        parked = next(run for run in tries if run.to_dict()["version"] == bad)
        with load(service.client, runs):
            wait_until(lambda: admin.rollout().state != "active", 180)
            so_far = len(runs)
            wait_until(lambda: len(runs) > so_far + 40)
        ended, [alert] = admin.rollout(), admin.alerts()
        assert ended.state == "rolled_back" and "of its runs failed" in ended.reason
        assert alert.message == f"Version {bad} was rolled back. {ended.reason}"
        assert service.client.decide(parked.waiting_on[0], "approve").wait().output == "bad"

        (shop / "rules.py").write_text('NAME, FAILS_ONE_IN = "old", 50')
        assert triga("eval", "add", "shop/app.py", service.client.run("1").id, "--to=cases").code == 0
        good = deploy('"good", 50', "--gate=cases")
        with load(service.client, runs):
            wait_until(lambda: sum(run["version"] == good for run in runs) >= 50, 180)
            assert admin.promote_rollout().measures[0].verdict in ("within", "unsure")
        assert service.client.run("1").output == "good"

    names = {ended.baseline: ("old", 50), bad: ("bad", 2), good: ("good", 50)}
    for run in runs:
        name, fails_one_in = names[run["version"]]
        expected = ("succeeded", name) if int(run["title"]) % fails_one_in else ("failed", None)
        assert (run["status"], run["output"]) == expected
    starts = [datetime.fromisoformat(run["created_at"]) for run in runs if run["version"] == bad]
    assert max(starts) <= ended.ended_at
