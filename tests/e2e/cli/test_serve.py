"""`triga serve` notices the end of its Ray."""

import re

import psutil
from support.command_line import have_ended
from support.waiting import wait_until


def test_serve_fails_when_ray_ends_by_itself(triga):
    with triga.start("serve", "shop.py", "--port", "0", "--executors", "1") as server:
        server.wait_for("Filter its task table")
        [url] = re.fullmatch(r"Serving shop.py at (\S+)\n", server.out).groups()
        assert triga("submit", "Add", "--wait", "--url", url).out == "It is 3\n"
        processes = server.descendants()
        children = psutil.Process(server.process.pid).children()  # Ray's own processes come and go
        [ray_host] = [each for each in children if "triga.serve_app" in each.cmdline()]
        ray_host.kill()
        served = server.finish()
    assert served.code == 1 and "Ray ended by itself" in served.err
    wait_until(lambda: have_ended(processes), 10)
