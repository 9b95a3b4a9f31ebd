"""Integration tests use a real Redis, and no Ray. The folders are named as the source's are."""

import pytest
from support.guards import forbid


@pytest.fixture(scope="module", autouse=True)
def _without_ray():
    with forbid("Ray", move_to="e2e"):
        yield
