"""Unit tests use neither Redis nor Ray. The folders mirror the source's."""

import pytest
from support.guards import forbid


@pytest.fixture(scope="module", autouse=True)
def _without_redis_or_ray():
    with forbid("Redis", move_to="integration"), forbid("Ray", move_to="e2e"):
        yield
