"""Triga on a Ray that it did not start, with Redis, PostgreSQL and moto's S3. The model is scripted."""

import contextlib
import json
import signal
import time
from collections import Counter
from pathlib import Path

import httpx
import psutil
from support.paths import ROOT
from support.ray_cluster import BIN, HEAD, ip
from support.service import Served
from support.waiting import wait_until

from triga import Client
from triga.utils.processes import STACK_VARIABLE

FAKE_HEAD = "f" * 51 + "00000"


def think(gate):
    return ["think", {"gate": gate}]


def write(name, tool="write", gate=""):
    return [tool, {"name": name, "gate": gate}]


def node_of(pid):
    return Path(psutil.Process(pid).environ()[STACK_VARIABLE]).name


def see_out(served, runs):
    """Answers each unknown outcome from the ledger, as a person would from the target's records."""
    for run in (served.client.get(run.id) for run in runs):
        while run.wait().status == "waiting":
            decision = run.waiting_on[0]
            served.client.decide(
                decision, "happened" if served.noted("written", decision.args["name"]) else "retry"
            )
        assert run.status == "succeeded", run.error
    assert set(Counter(name for what, name, *_ in served.ledger() if what == "written").values()) == {1}


def test_three_nodes(cluster):
    hosts = {number: cluster.add_host(number) for number in (2, 3)}

    def start_node(number):
        resources = json.dumps({f"node{number}": 1})
        options = [
            f"--address={HEAD}:6379",
            f"--node-ip-address=10.77.0.{number}",
            f"--resources={resources}",
        ]
        cluster.start_ray(f"node{number}", *options, "--num-cpus=2", within=hosts[number])

    def serve():
        cluster.start_head("--num-cpus=0")
        for number in hosts:  # in turn, since they share a folder in which each picks its sockets' names
            start_node(number)
        options = [f"--ray-address={HEAD}:6379", "--executors=2", "--replicas=2"]
        return Served(cluster.folder, *options, app=cluster.app, **cluster.environment).__enter__()

    def under_way(phase):
        """Runs that are thinking on each node, and two writes that have begun in the pool."""
        runs = [
            served.submit(write(f"{phase}{n}"), think(phase), write(f"{phase}{n} later")) for n in range(12)
        ]
        wait_until(lambda: len(served.noted("thinking", phase)) >= 12)
        runs.append(served.submit(write(f"{phase} begun", "checked_write", phase)))
        runs.append(served.submit(write(f"{phase} late", "late_write", phase)))
        served.first("written", f"{phase} begun")
        return runs, node_of(served.first("delaying", f"{phase} late"))

    cluster.environment["DRILL_PLACED"] = "1"
    served = serve()
    try:
        assert len(wait_until(lambda: served.client.admin.status().nodes)) == 3
        saved = json.loads(served.submit(["save", {"text": "hello"}]).wait().output)[0]
        assert json.loads(
            served.submit(["load", {"file": saved["id"]}], input="." * 70_000).wait().output
        ) == ["hello"]
        assert served.client.download(saved) == b"hello"
        assert [node_of(served.first(what, "hello")) for what in ("saved", "loaded")] == ["node2", "node3"]

        run = served.submit(["hang_isolated", {"name": "far", "how": "regex"}])
        hung = served.first("hanging", "far")
        assert node_of(hung) != "head" and "did not return" in run.wait().output
        wait_until(lambda: not psutil.pid_exists(hung))

        # A node is cut off. Its write happens only after everyone else has given it up.
        runs, node = under_way("cut")
        ip("link", "set", f"cable{node[-1]}", "nomaster")
        [decision] = runs[-1].wait().waiting_on
        assert "out of reach" in decision.reason and not served.noted("written", "cut late")
        served.open_gate("cut")
        served.first("written", "cut late")
        ip("link", "set", f"cable{node[-1]}", "master", "bridge0")
        see_out(served, runs)
        cluster.kill(node)
        start_node(int(node[-1]))

        runs, node = under_way("lost")
        cluster.kill(node)
        served.open_gate("lost")
        see_out(served, runs)
        start_node(int(node[-1]))

        runs, _ = under_way("head")
        cluster.kill("head")
        served.process.kill()
        for node in ("node2", "node3"):  # as Ray does by itself, a minute after its head has gone
            cluster.kill(node)
        served.open_gate("head")
        served = serve()
        see_out(served, runs)
        assert served.client.admin.verify_audit().intact

        served.process.terminate()
        assert served.process.wait(60) == 0
        assert not [p for p in psutil.process_iter(["cmdline"]) if _is_actor(p, cluster)]
    finally:
        served.process.kill()


def _is_actor(process, cluster):
    with contextlib.suppress(psutil.Error, IndexError):
        is_ours = process.environ().get(STACK_VARIABLE, "").startswith(str(cluster.folder))
        return is_ours and process.info["cmdline"][0].startswith(("ray::Executor", "ray::ToolPool"))
    return False


def test_autoscaler(cluster):
    """With `serve run`. Ray's autoscaler is real, and its provider starts each new node on this machine."""
    provider = "ray.autoscaler._private.fake_multi_node.node_provider.FakeMultiNodeProvider"
    sizes = {"CPU": 2, "object_store_memory": 100_000_000}
    configuration = {
        "cluster_name": "test",
        "max_workers": 2,
        "idle_timeout_minutes": 0.05,
        "provider": {
            "type": "external",
            "module": provider,
            "use_node_id_as_ip": True,
            "disable_node_updaters": True,
        },
        "available_node_types": {
            "ray.head.default": {"resources": {"CPU": 1}, "node_config": {}, "max_workers": 0},
            "worker": {"resources": sizes, "node_config": {}, "min_workers": 0, "max_workers": 2},
        },
        "head_node_type": "ray.head.default",
        "auth": {},
        **{name: [] for name in ("initialization_commands", "setup_commands", "cluster_synced_files")},
        **{
            f"{node}_{name}": []
            for node in ("head", "worker")
            for name in ("setup_commands", "start_ray_commands")
        },
        "file_mounts": {},
    }
    configuration["provider"]["disable_launch_config_check"] = True
    (cluster.folder / "autoscaling.yaml").write_text(json.dumps(configuration))
    cluster.environment |= {
        "TRIGA_CAPACITY": "4",
        "TRIGA_SCALE_DOWN_AFTER": "2",
        "TRIGA_EXECUTOR_CPUS": "0.4",
    }
    cluster.start_head(
        "--num-cpus=1",
        f"--autoscaling-config={cluster.folder / 'autoscaling.yaml'}",
        RAY_FAKE_CLUSTER="1",
        RAY_CLOUD_INSTANCE_ID=FAKE_HEAD,
        RAY_OVERRIDE_NODE_ID_FOR_TESTING=FAKE_HEAD,
        AUTOSCALER_UPDATE_INTERVAL_S="1",
    )
    command = [
        BIN / "serve",
        "run",
        f"--address={HEAD}:6379",
        f"--app-dir={ROOT}",
        "serve_app:app",
        f"app={cluster.app}",
    ]
    serving = cluster.start("serve", *command)

    def is_ready():
        assert serving.poll() is None
        with contextlib.suppress(httpx.TransportError):
            return httpx.get("http://127.0.0.1:8000/readyz").status_code == 200
        return False

    wait_until(is_ready, 150)
    with Client("http://127.0.0.1:8000") as client:

        def size():
            time.sleep(0.2)
            status = client.admin.status()
            return len(status.nodes), next(pool.workers for pool in status.pools if pool.name == "executors")

        wait_until(lambda: size() == (1, 1))
        client.admin.scale("executors", 1, max_workers=3)
        runs = [client.submit(json.dumps([think("burst"), write(f"w{number}")])) for number in range(20)]
        wait_until(lambda: size() == (2, 3))
        (cluster.folder / "gate-burst").touch()
        assert [list(run.events())[-1].data["status"] for run in runs] == ["succeeded"] * 20
        wait_until(lambda: size() == (1, 1))

    serving.send_signal(signal.SIGINT)
    serving.wait(60)
    wait_until(lambda: not cluster.redis.hlen("triga:all:workers"))
