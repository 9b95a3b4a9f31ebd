"""A Redis with a password, with TLS, and behind a Sentinel that fails it over. The model is scripted."""

import asyncio
import contextlib
import shutil
import signal
import subprocess
import threading

import pytest
import redis
from support.redis_server import free_port
from support.service import until

from triga import Agent, App, Unavailable, call
from triga.runtime.settings import Settings
from triga.runtime.store.checkup import durability_at
from triga.runtime.store.redis import connection
from triga.stack.local import start_stack
from triga.testing import ScriptedModel

pytestmark = pytest.mark.skipif(not shutil.which("redis-server"), reason="redis-server is not installed")


@pytest.fixture
def servers(tmp_path):
    with contextlib.ExitStack() as exits:

        def start(port, *lines, sentinel=False, **client):
            (folder := tmp_path / str(port)).mkdir()
            durable = (
                [] if sentinel else ["appendonly yes", "appendfsync always", "repl-diskless-sync-delay 0"]
            )
            lines = [
                f"port {port}",
                "bind 127.0.0.1",
                "requirepass word",
                "masterauth word",
                *durable,
                *lines,
            ]
            (folder / "conf").write_text("\n".join(lines))
            command = ["redis-server", "conf", *["--sentinel"] * sentinel]
            process = exits.enter_context(subprocess.Popen(command, cwd=folder, stdout=subprocess.DEVNULL))
            exits.callback(process.kill)
            process.client = exits.enter_context(redis.Redis("127.0.0.1", port, password="word", **client))
            until(lambda: answers(process.client))
            return process

        yield start


def answers(client):
    with contextlib.suppress(redis.ConnectionError):
        return client.ping()
    return False


def stack_on(app, folder, url, **more):
    return start_stack(app._blueprint, Settings(data=folder / "data", redis=url, **more), inline=True)


def test_tls_and_a_password(servers, tmp_path):
    certificate, key, port = tmp_path / "cert.pem", tmp_path / "key.pem", free_port()
    making = ["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=test", "-days", "1"]
    making += ["-addext", "subjectAltName=IP:127.0.0.1", "-out", certificate, "-keyout", key]
    subprocess.run(making, check=True, capture_output=True)
    tls = [
        "port 0",
        f"tls-port {port}",
        f"tls-cert-file {certificate}",
        f"tls-key-file {key}",
        "tls-auth-clients no",
    ]
    servers(port, *tls, ssl=True, ssl_ca_certs=str(certificate))
    app, url = App(Agent("a"), model=ScriptedModel("Done")), f"rediss://:word@127.0.0.1:{port}"

    with stack_on(app, tmp_path, f"{url}?ssl_ca_certs={certificate}") as stack:
        assert stack.client().run("Go").output == "Done"
    for wrong in (url, f"{url.replace('word', 'wrong')}?ssl_ca_certs={certificate}"):
        with pytest.raises(Unavailable, match="cannot be reached") as refusal, stack_on(app, tmp_path, wrong):
            pass
        assert ":wrong@" not in refusal.value.message


def test_a_failover_in_the_middle_of_a_write_loses_and_repeats_nothing(servers, tmp_path):
    first, second, third, watcher = (free_port() for _ in range(4))
    primary = servers(first)
    for port in (second, third):
        servers(port, f"replicaof 127.0.0.1 {first}")
    until(lambda: str(primary.client.info("replication")).count("online") == 2)
    watching = [f"sentinel monitor main 127.0.0.1 {first} 1", "sentinel auth-pass main word"]
    sentinel = servers(watcher, *watching, "sentinel down-after-milliseconds main 1000", sentinel=True)
    until(
        lambda: [each["master-link-status"] for each in sentinel.client.sentinel_slaves("main")] == ["ok"] * 2
    )
    written, has_failed = [], threading.Event()

    async def pay(number: int) -> str:
        written.append(number)
        await asyncio.to_thread(has_failed.wait, 60)
        return "paid"

    app = App(
        Agent("a", tools=[pay]), model=ScriptedModel(call("pay", number=1), call("pay", number=2), "Done")
    )
    url = f"redis+sentinel://:word@127.0.0.1:{free_port()},127.0.0.1:{watcher}/main"
    with stack_on(app, tmp_path, url) as stack:
        runs = [stack.client().submit("Go") for _ in range(5)]
        until(lambda: len(written) == 5)
        primary.kill()
        has_failed.set()
        assert [run.wait().output for run in runs] == ["Done"] * 5
    assert sorted(written) == [1] * 5 + [2] * 5


async def test_a_redis_behind_sentinels_needs_a_replica_unless_told_otherwise(servers):
    primary, watcher = free_port(), free_port()
    servers(primary)
    watching = [f"sentinel monitor main 127.0.0.1 {primary} 1", "sentinel auth-pass main word"]
    servers(watcher, *watching, sentinel=True)
    url = f"redis+sentinel://:word@127.0.0.1:{watcher}/main"
    with pytest.raises(Unavailable, match="TRIGA_REDIS_REPLICAS"):
        await durability_at(Settings(redis=url))
    assert (await durability_at(Settings(redis=url, redis_replicas=0))).unmet == []


async def test_a_replica_that_comes_after_the_start_is_waited_for_until_it_is_gone(servers, monkeypatch):
    monkeypatch.setattr(connection, "_COUNT_REPLICAS_EVERY", 0)
    primary = servers(port := free_port())
    ours = connection.RedisConnection(f"redis://:word@127.0.0.1:{port}", Settings().redis_replicas)
    try:
        await ours.send("SET", "goal", "first")
        replica = servers(free_port(), f"replicaof 127.0.0.1 {port}")
        until(lambda: "online" in str(primary.client.info("replication")))
        replica.send_signal(signal.SIGSTOP)
        change = ours.send("SET", "goal", "second")
        await asyncio.to_thread(until, lambda: change.done() or primary.client.info()["blocked_clients"])
        assert not change.done()
        replica.kill()
        assert await change == "OK"
    finally:
        await ours.aclose()
