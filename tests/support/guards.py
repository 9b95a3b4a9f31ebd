"""Fails a test that uses what its tier does not allow."""

import contextlib

import pytest
import redis

from support.redis_server import RedisServer
from triga.runtime.store.redis.connection import RedisConnection
from triga.stack.local_ray import LocalRay
from triga.stack.local_redis import LocalRedis

_WAYS_TO_USE = {
    "Redis": (LocalRedis, RedisConnection, RedisServer, redis.Redis),
    "Ray": (LocalRay,),
}


@contextlib.contextmanager
def forbid(name, *, move_to):
    """Within the block, starting or connecting to "Redis" or "Ray" in this process fails the test."""

    def refuse(*_, **__):
        pytest.fail(f"This tier runs without {name}. Move the test to tests/{move_to}.")

    with pytest.MonkeyPatch.context() as patch:
        for kind in _WAYS_TO_USE[name]:
            patch.setattr(kind, "__init__", refuse)
        yield
