"""The chaos run's checker finds what is left in Redis."""

import runpy
import tempfile
from pathlib import Path

import pytest
from support.paths import BENCHMARKS
from support.redis_server import RedisServer

CHAOS = BENCHMARKS / "chaos"


@pytest.fixture(scope="module")
def checker():
    return runpy.run_path(str(CHAOS / "checker.py"))


def test_the_checker_finds_leaks(checker):
    with tempfile.TemporaryDirectory() as folder, RedisServer(Path(folder)) as server:
        server.client.set("triga:submitted:expiring", "", ex=600)
        server.client.set("triga:submitted:lasting", "")
        server.client.sadd("triga:slots:bank", "a call")
        verdict = checker["judge_redis"](server.client)
    assert verdict == {"leaked keys or slots": ["triga:slots:bank", "triga:submitted:lasting"]}
