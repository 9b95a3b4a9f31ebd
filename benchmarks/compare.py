"""Triga beside its peers, each in turn, against one scripted HTTP model. Prints Markdown.

A peer is measured as it comes (one process, asyncio, its own HTTP client) and in its best set-up (two
processes, uvloop, aiohttp with no limit on connections). Triga is `triga serve`, through its HTTP API.
"""

import argparse
import resource
import signal
import sys

import uvloop
from kill import kill
from parked import parked
from peer import PEERS
from report import table
from speed import crowd, single, throughput
from workflows import long_workflow, workflow

MEASURES = {
    each.__name__: each for each in (throughput, single, crowd, parked, kill, workflow, long_workflow)
}
SYSTEMS = ["triga", *PEERS]
SIZES = {
    "--at-once": (50, "runs at once, for throughput, parking and each kill"),
    "--seconds": (8.0, "of throughput; a single run gets half of it, and a warm-up a quarter"),
    "--limit": (60.0, "seconds after which a system has timed out; the big crowd gets three times that"),
    "--crowd": (2000, "runs in the crowd"),
    "--big-crowd": (10_000, "runs in the crowd for Triga alone; 0 leaves it out"),
    "--turn": (3.0, "seconds of each of a crowd's two turns"),
    "--parked": (100_000, "runs to park"),
    "--park-limit": (900.0, "seconds in which to park them"),
    "--kills": (3, "rounds of the kill test"),
    "--seed": (1, "of the moments of the kills"),
}


def read_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("measures", nargs="*", help=f"any of {', '.join(MEASURES)} (all)")
    parser.add_argument(
        "--systems", type=lambda names: names.split(","), default=SYSTEMS, help=",".join(SYSTEMS)
    )
    for flag, (default, meaning) in SIZES.items():
        parser.add_argument(flag, type=type(default), default=default, help=f"{meaning} ({default:g})")
    options = parser.parse_args()
    for given, known in ((options.measures, MEASURES), (options.systems, SYSTEMS)):
        if unknown := [name for name in given if name not in known]:
            parser.error(f"There is no {unknown[0]!r}. Choose from {', '.join(known)}.")
    for flag in SIZES.keys() - {"--big-crowd", "--seed"}:
        if not getattr(options, flag[2:].replace("-", "_")) > 0:
            parser.error(f"{flag} must be more than 0.")
    return options


def main() -> None:
    options = read_options()
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the servers are stopped too
    # A run in a crowd holds a socket. Every process started from here inherits the limit.
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (2**16 if most == resource.RLIM_INFINITY else most, most))
    peers = [PEERS[name] for name in options.systems if name in PEERS]
    for peer in peers:
        peer.install()
    print("# Triga and its peers\n\nThe model is scripted, and the result of every run is checked.")
    rows = [["Triga", "Redis with fsync on every write"], *([peer.title, peer.durability] for peer in peers)]
    table("Durability", ["System", "Where a run is saved"], rows)
    for name in options.measures or MEASURES:
        print(f"Measuring: {name}", file=sys.stderr)
        uvloop.run(MEASURES[name](options))


if __name__ == "__main__":
    main()
