"""Starting and stopping a local stack on Ray."""

import os
import textwrap

import pytest
from support.apps.ping_app import pinging
from support.network_trace import LOOPBACK, needs_strace, traced
from support.service import DRILL_APP, TRIGA

from triga import Unavailable


@needs_strace
def test_the_service_stays_on_loopback_and_leaves_no_process(tmp_path):
    session = f"""
        {TRIGA} serve {DRILL_APP} --executors 1 > said & service=$!
        until grep -q Serving said; do kill -0 $service || exit 1; sleep 0.2; done
        {TRIGA} submit '[["home", {{}}]]' --wait
        kill $service; wait $service
    """
    addresses, printed = traced(["sh", "-c", textwrap.dedent(session)], tmp_path)
    assert os.path.expanduser("~") in printed
    assert addresses and addresses <= LOOPBACK


def test_a_pool_that_ray_cannot_place_stops_the_start(tmp_path):
    with pytest.raises(Unavailable, match="needs 2 TPU, and this Ray has 0"):  # noqa: SIM117
        with pinging(resources={"TPU": 2}).start(data=tmp_path):
            pass
