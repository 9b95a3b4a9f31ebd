import pytest


@pytest.fixture(scope="module", autouse=True)
def _own_cache(own_cache):
    """Every test of tools has it."""
