"""A Redis with a password, with TLS, and behind a Sentinel. The model is scripted."""

import subprocess

import pytest
from support.redis_server import free_port
from support.redis_setups import stack_on

from triga import Agent, App, Unavailable
from triga.runtime.settings import Settings
from triga.runtime.store.checkup import durability_at
from triga.testing import ScriptedModel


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


async def test_a_redis_behind_sentinels_needs_a_replica_unless_told_otherwise(servers):
    primary, watcher = free_port(), free_port()
    servers(primary)
    watching = [f"sentinel monitor main 127.0.0.1 {primary} 1", "sentinel auth-pass main word"]
    servers(watcher, *watching, sentinel=True)
    url = f"redis+sentinel://:word@127.0.0.1:{watcher}/main"
    with pytest.raises(Unavailable, match="TRIGA_REDIS_REPLICAS"):
        await durability_at(Settings(redis=url))
    assert (await durability_at(Settings(redis=url, redis_replicas=0))).unmet == []
