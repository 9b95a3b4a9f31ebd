"""Schemathesis, as a program of its own, against every route. The model is scripted."""

import re
import subprocess
import sys
from pathlib import Path

from support.apps.full_agent import full_agent
from support.goal_scripts import goal, use


def test_schemathesis_finds_no_server_error(start, tmp_path):
    client = start(full_agent(), auth="keys")
    client.run(goal(use("pay", amount=1)))
    # Only a key that it cannot name, since it would revoke its own.
    token = client.acting_as("op", scopes=["triga:admin"])._client._token
    command = [Path(sys.executable).with_name("schemathesis"), "run", f"{client.url}/openapi.json"]
    command += ["--checks=not_a_server_error", "--seed=1", "--max-examples=15", "--phases=coverage,fuzzing"]
    command += [
        "--header",
        f"Authorization: Bearer {token}",
        "--generation-database=none",
        "--request-timeout=30",
    ]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-6000:]
    assert int(re.search(r"(\d+) generated", done.stdout)[1]) > 500
