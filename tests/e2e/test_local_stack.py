"""Starting and stopping a local stack, from Python."""

import json
import os
import re
import shutil
import subprocess
import sys
import textwrap

import psutil
import pytest
from support.service import DRILL_APP, TRIGA, clean_environment, is_dead, until

from triga import Agent, App, DefinitionError, Pool, Unavailable, tool
from triga.stack.local_redis import find_server
from triga.testing import ScriptedModel, call
from triga.utils.processes import MARK

OWN_NETWORK = ["unshare", "--net", *([] if os.geteuid() == 0 else ["--map-root-user"])]
ADDRESS = re.compile(r'inet_addr\("([^"]+)"\)|inet_pton\(AF_INET6, "([^"]+)"')

SCRIPT = """
import os
from pydantic import BaseModel
from triga import Agent, App, tool
from triga.testing import ScriptedModel, call

print("the script ran")

class Place(BaseModel):
    pid: int

@tool(effect="read")
def where() -> int:
    return os.getpid()

model = ScriptedModel(call("where"), lambda prompt: {"pid": prompt.results[0]})
run = App(Agent("finder", tools=[where], output=Place), model=model).run("Where are you?")
print(isinstance(run.output, Place), run.output.pid != os.getpid(), len(run.tasks()))
"""


def can_trace_own_network():
    tools = all(map(shutil.which, ("unshare", "strace", "ip")))
    return tools and subprocess.run([*OWN_NETWORK, "strace", "true"], capture_output=True).returncode == 0


def traced(command, folder):
    """Runs where only loopback exists. Returns every address that was tried, and what was printed."""
    trace = folder / "strace.txt"
    strace = [
        "strace",
        "-f",
        "--seccomp-bpf",
        "-qq",
        "-o",
        trace,
        "-e",
        "trace=connect,sendto,sendmsg,sendmmsg",
    ]
    inside = ["sh", "-c", 'ip link set lo up && exec "$@"', "sh", *strace, *command]
    environment = {k: v for k, v in clean_environment().items() if not k.lower().endswith("_proxy")}
    # strace ends only once every process beneath it has, so one that is left makes this time out.
    done = subprocess.run(
        [*OWN_NETWORK, *inside], cwd=folder, env=environment, capture_output=True, text=True, timeout=200
    )
    assert done.returncode == 0, done.stderr
    return {v4 or v6 for v4, v6 in ADDRESS.findall(trace.read_text(errors="replace"))}, done.stdout


LOOPBACK = {"127.0.0.1", "::1", "::ffff:127.0.0.1"}
needs_strace = pytest.mark.skipif(not can_trace_own_network(), reason="needs strace, ip and unshare")


@needs_strace
def test_a_script_runs_on_ray_once_stays_on_loopback_and_leaves_no_process(tmp_path):
    (tmp_path / "script.py").write_text(SCRIPT)
    addresses, printed = traced([sys.executable, "script.py"], tmp_path)
    assert printed == "the script ran\nTrue True 1\n"
    assert addresses and addresses <= LOOPBACK


@needs_strace
def test_the_service_stays_on_loopback_and_leaves_no_process(tmp_path):
    session = f"""
        {TRIGA} serve {DRILL_APP} --executors 1 > said & service=$!
        until grep -q Serving said; do kill -0 $service || exit 1; sleep 0.2; done
        {TRIGA} submit '[["home", {{}}]]' --wait
        kill $service; wait $service
    """
    addresses, printed = traced(["sh", "-c", textwrap.dedent(session)], tmp_path)
    assert os.path.expanduser("~") in printed
    assert addresses and addresses <= LOOPBACK


@tool(effect="read", pool="special")
def ping() -> str:
    return "pong"


def pinging(**pool):
    model = ScriptedModel(call("ping"), lambda prompt: prompt.results[0])
    return App(Agent("pinger", tools=[ping]), model=model, pools=[Pool("special", **pool)])


def processes_of(data):
    mark = json.loads((data / "stack.json").read_text())["scratch"]
    everything = psutil.process_iter(["environ"])
    return [process.pid for process in everything if (process.info["environ"] or {}).get(MARK) == mark]


def test_a_start_ends_what_a_killed_predecessor_left(tmp_path):
    holder = f"""
import time, triga, triga.testing
app = triga.App(triga.Agent("a"), model=triga.testing.ScriptedModel())
with app.start(data={str(tmp_path)!r}, inline=True):
    print(flush=True)
    time.sleep(200)
"""
    with subprocess.Popen([sys.executable, "-c", holder], stdout=subprocess.PIPE) as predecessor:
        predecessor.stdout.readline()
        [orphan] = processes_of(tmp_path)
        predecessor.kill()
    assert not is_dead(orphan)
    with pinging().start(data=tmp_path, inline=True) as client:
        assert is_dead(orphan)
        assert client.run("Ping.").output == "pong"
        [redis] = processes_of(tmp_path)
    until(lambda: is_dead(redis))


def test_a_second_stack_on_a_folder_is_refused_and_a_later_one_finds_the_runs(tmp_path):
    app = pinging()
    with app.start(data=tmp_path, inline=True) as first:
        run = first.run("Ping.")
        with pytest.raises(Unavailable, match="triga submit"), app.start(data=tmp_path, inline=True):
            pass
    with app.start(data=tmp_path, inline=True) as later:
        assert later.get(run.id).output == "pong"


async def test_run_and_arun_work_inside_an_event_loop(tmp_path, monkeypatch):
    monkeypatch.setenv("TRIGA_DATA", str(tmp_path))
    assert pinging().run("Ping.", inline=True).output == "pong"
    run = await pinging().arun("Ping.", inline=True)
    assert run.output == "pong"
    assert [event.type async for event in run.events()][-1] == "run.finished"


def test_a_failing_lifespan_stops_the_start(tmp_path):
    def open_database():
        raise ConnectionRefusedError("no database")

    with pytest.raises(Unavailable, match=r"lifespan of pool 'special'.*no database"):  # noqa: SIM117
        with pinging(lifespan=open_database).start(data=tmp_path, inline=True):
            pass
    assert not (tmp_path / "stack.json").exists()


def test_a_pool_that_ray_cannot_place_stops_the_start(tmp_path):
    with pytest.raises(Unavailable, match="needs 2 TPU, and this Ray has 0"):  # noqa: SIM117
        with pinging(resources={"TPU": 2}).start(data=tmp_path):
            pass


def test_an_app_that_cannot_travel_says_so(tmp_path):
    with (tmp_path / "log").open("w") as handle:
        app = pinging(lifespan=lambda: handle)
        with pytest.raises(DefinitionError, match="cannot be sent to its workers"), app.start(data=tmp_path):
            pass


def test_offline_forbids_the_download_of_a_redis(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    with pytest.raises(Unavailable, match="TRIGA_OFFLINE forbids a download"):
        find_server(offline=True)
