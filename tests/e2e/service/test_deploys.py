"""`triga deploy`, `scale`, `status` and `doctor`, on a service under load. The model is scripted."""

import itertools
import json
import threading
import zipfile
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest
from support.command_line import CommandLine
from support.service import Served, is_dead, thin_environment
from support.waiting import wait_until

APP = """
import os
from rules import NAME
from triga import Agent, App, Approval, call, tool
from triga.testing import ScriptedModel

@tool(approval=Approval(when=lambda call: call.args["amount"] > 100))
def refund(amount: int) -> list:
    return [NAME, os.getpid(), os.path.exists(os.path.join(os.path.dirname(__file__), ".env"))]

model = ScriptedModel(lambda prompt: call("refund", amount=prompt.text), lambda prompt: prompt.results[0])
app = App(Agent("desk", tools=[refund]), Agent(NAME), model=model)
"""


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    folder = tmp_path_factory.mktemp("deploys")
    (folder / "shop").mkdir()
    (folder / "shop" / "app.py").write_text(APP)
    (folder / "shop" / "rules.py").write_text('NAME = "zero"')
    (folder / "shop" / ".env").write_text("KEY=secret")
    # For a deploy with requirements, Ray copies the whole environment, and this one has gigabytes.
    python = thin_environment(folder / "venv", with_checkout=True)
    with Served(folder, "--executors=1", app=folder / "shop" / "app.py", python=python) as served:
        served.triga = CommandLine(folder)
        served.triga.environment["TRIGA_DATA"] = ".triga"
        yield served


def deploy(service, rules, *options):
    (service.folder / "shop" / "rules.py").write_text(rules)
    return service.triga("deploy", "shop/app.py", *options)


def versions(service):
    return [(each.state, each.workers) for each in service.client.admin.status().versions]


def test_a_deploy_under_load_loses_nothing_and_each_run_ends_on_its_own_code(service):
    client, has_ended = service.client, threading.Event()
    parked = [client.run("500")]

    def keep_busy():
        runs = []
        while not has_ended.is_set():
            runs.append(client.run("5"))
        return runs

    with ThreadPoolExecutor(2) as threads:
        loads = [threads.submit(keep_busy) for _ in range(2)]
        try:
            assert deploy(service, 'NAME = "one"').code == 0
            parked.append(client.run("500"))
            assert deploy(service, 'NAME = "two"').code == 0
            assert client.run("5", entry="two").to_dict()["entry"] == "two"
        finally:
            has_ended.set()
    for load in loads:
        names = [json.loads(run.output)[0] for run in load.result()]
        assert [name for name, _ in itertools.groupby(names)][:2] == ["zero", "one"]

    # Both old versions give back their workers, and get new ones from a folder that has changed since.
    wait_until(lambda: sorted(versions(service)) == [("current", 2), ("draining", 0), ("draining", 0)])
    outputs = [json.loads(client.decide(run.waiting_on[0], "approve").wait().output) for run in parked]
    assert [(name, has_env) for name, _, has_env in outputs] == [("zero", True), ("one", False)]
    wait_until(lambda: versions(service) == [("current", 2)])
    wait_until(lambda: all(is_dead(pid) for _, pid, _ in outputs))


def test_a_version_that_cannot_start_is_refused_and_one_with_a_new_dependency_gets_it(service):
    before = service.client.admin.status().versions[0].version
    in_workers = 'import sys\nNAME = "cli"\nif "ray" in sys.modules:\n    from shipped import NAME\n'
    refused = deploy(service, in_workers.replace('"cli"', '"wheel"'))
    assert refused.code == 1 and "No module named 'shipped'" in refused.err
    assert service.client.run("5").to_dict()["version"] == before

    with zipfile.ZipFile(service.folder / "shipped-1-py3-none-any.whl", "w") as wheel:
        wheel.writestr("shipped.py", 'NAME = "wheel"')
        wheel.writestr("shipped-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: shipped\nVersion: 1\n")
        wheel.writestr(
            "shipped-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n"
        )
        wheel.writestr("shipped-1.dist-info/RECORD", "")
    (service.folder / "needs.txt").write_text(f"--no-index\n--find-links {service.folder}\nshipped==1\n")
    deployed = service.triga("deploy", "shop/app.py", "--requirements=needs.txt")
    assert deployed.code == 0, deployed.err
    assert json.loads(service.client.run("5").output)[0] == "wheel"


def test_a_deploy_needs_credentials_even_without_auth(service):
    parts = {"data": {"release": "{}"}, "files": {"bundle": b""}}
    assert httpx.post(f"{service.url}/v1/deployments", **parts, trust_env=False).status_code == 403


def test_scaling_status_and_doctor(service):
    def workers():
        return {pool.name: pool.workers for pool in service.client.admin.status().pools}

    assert service.triga("scale", "executors", "2").code == service.triga("scale", "default", "2").code == 0
    wait_until(lambda: workers() == {"default": 2, "executors": 2})
    assert "1-3" in service.triga("scale", "executors", "1-3").out
    assert "current" in service.triga("status").out
    runs = [service.client.submit("5") for _ in range(50)]
    assert (
        service.triga("scale", "executors", "reset").code == service.triga("scale", "default", "1").code == 0
    )
    assert {run.wait().status for run in runs} == {"succeeded"}
    wait_until(lambda: workers() == {"default": 1, "executors": 1})
    for misuse in (
        ["executors", "0"],
        ["executors", "3-2"],
        ["executors", "many"],
        ["nobody", "2"],
        ["default", "999"],
    ):
        assert service.triga("scale", *misuse).code == 2, misuse

    assert service.triga("doctor").code == 0
    sick = service.triga(
        "doctor", "shop/app.py", "--model=openai:gpt-5", TRIGA_REDIS=f"unix://{service.folder}/none"
    )
    assert sick.code == 1 and "cannot be reached" in sick.out and "OPENAI_API_KEY" in sick.out
