"""Shares the tests out among pytest-xdist's processes, and loads the common fixtures.

Put a test in the quickest tier that can prove it:

    unit/         no Redis and no Ray; the folders mirror the source's
    integration/  a real Redis, and no Ray
    faults/       kills, outages, lost replies and chaos
    e2e/          Ray, a browser, the real executable, the installed wheel, the examples in the docs
    compat/       the public surface, and the data in stored/ that earlier releases wrote
"""

import gc
from pathlib import Path

import pytest

pytest.register_assert_rewrite("support")
pytest_plugins = ["support.fixtures", "support.redis_setups"]

_TESTS = Path(__file__).parent
# Tests on Ray spend much of their time waiting, so two lanes of about one length run side by side.
# Each lists the starts of its tests' paths. A path that both match is in the later lane.
_RAY_LANES = {
    "ray-a": ("e2e/service/", "e2e/test_installed", "e2e/test_local_stack"),
    "ray-b": (
        "e2e/cluster/",
        "faults/test_chaos",
        "e2e/service/test_policies",
        "e2e/local_model/test_model_host",
        "e2e/cli/test_serve",
        "e2e/test_one_goal",
    ),
}


def pytest_configure():
    from support import caches

    caches.load_certificates_once()
    caches.build_routes_once()
    gc.set_threshold(50_000)  # at the default of 700, collections take a twentieth of the time


def _path_of(item):
    return item.path.relative_to(_TESTS).as_posix() if item.path.is_relative_to(_TESTS) else item.path.name


def _lane_of(item):
    path = _path_of(item)
    return next((lane for lane, starts in reversed(_RAY_LANES.items()) if path.startswith(starts)), None)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Keeps each file, and each lane, in one process. The lanes are longest, so they go first."""
    for item in items:
        item.add_marker(pytest.mark.xdist_group(_lane_of(item) or _path_of(item)))
    items.sort(key=lambda item: (_lane_of(item) is None, _lane_of(item)))


@pytest.fixture(scope="module", autouse=True)
def _short_pauses():
    """Walking all that the suite imports would stop every thread for longer than some tests' timeouts."""
    gc.collect()
    gc.freeze()
