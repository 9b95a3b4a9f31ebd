"""Gives goals to a real model: as a Triga team, as one Triga agent, and on a peer.

    python benchmarks/real_model.py --url http://127.0.0.1:8080/v1 [--only team agent peer]

Any OpenAI-compatible server will do. If it needs a key, set TRIGA_MODEL_KEY.
"""

import argparse
import json
import os
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import httpx
from model_relay import Relay, relay_to
from peer import PEERS
from peer_servers import ENVIRONMENT

from triga.testing import TestApp

HERE = Path(__file__).resolve().parent
sys.path.append(str(HERE / "shop"))

from reported_goals import REPORTED_GOALS  # noqa: E402
from shop_goals import Goal  # noqa: E402
from shop_tables import TABLE_GOALS  # noqa: E402
from tuning_goals import TUNING_GOALS  # noqa: E402

Solver = Callable[[str], tuple[str, str]]
"""Takes a goal, and returns the run's status with its answer or its error."""

_MODES = ["team", "accepting", "agent", "native", "code", "peer"]
_GOALS = {"reported": REPORTED_GOALS, "tuning": TUNING_GOALS, "tables": TABLE_GOALS}
_TABLE_ENTRIES = {"agent": "tables", "code": "tables-code"}
_NEED_TOOLS = {"native", "peer"}
_NO_COMPARISON = (
    "cannot be compared, since this server does not show its model the tools. "
    "For SmolLM2, start llama-server with --chat-template-file benchmarks/peers/smollm2.jinja."
)


def first_model(server: httpx.Client) -> str:
    return server.get("models").raise_for_status().json()["data"][0]["id"]


def shows_tools(server: httpx.Client, model: str) -> bool:
    """A chat template that drops `tools` gives a prompt of the same length with them as without."""
    request = {"model": model, "messages": [{"role": "user", "content": "Hello"}], "max_tokens": 1}
    function = {"name": "wave", "description": "Wave.", "parameters": {"type": "object", "properties": {}}}
    plain = server.post("chat/completions", json=request).raise_for_status().json()
    offered = server.post(
        "chat/completions", json=request | {"tools": [{"type": "function", "function": function}]}
    )
    if offered.is_error:
        return False
    return "usage" not in plain or offered.json()["usage"]["prompt_tokens"] > plain["usage"]["prompt_tokens"]


@contextmanager
def on_triga(mode: str, url: str, options: argparse.Namespace) -> Iterator[Solver]:
    os.environ.update(TRIGA_MODEL_URL=url, TRIGA_TOOL_MODE=options.tool_mode or "", SHOP_MODEL=options.model)
    from shop_app import app  # which reads the model's name as it is imported

    entry = _TABLE_ENTRIES[mode] if options.goals == "tables" else mode

    def solve(goal: str) -> tuple[str, str]:
        run = client.submit(goal, entry=entry).wait(options.limit)
        if run.status == "succeeded":
            return run.status, run.output
        if run.error:
            return run.status, f"{run.error.code}: {run.error.message}"
        status = "waiting" if run.waiting_on else "timed out"
        run.cancel()
        return status, ""

    with TestApp(app) as client:
        yield solve


@contextmanager
def on_peer(url: str, options: argparse.Namespace) -> Iterator[Solver]:
    peer = PEERS["agents_sdk"]
    peer.install()

    def solve(goal: str) -> tuple[str, str]:
        command = [peer.python, HERE / "peers" / "agents_sdk_shop.py", url, options.model, goal]
        try:
            status, answer = json.loads(
                subprocess.check_output(command, env=ENVIRONMENT, timeout=options.limit)
            )
        except subprocess.TimeoutExpired:
            return "timed out", ""
        return status, answer

    yield solve


def score(mode: str, solve: Solver, goals: list[Goal], relay: Relay) -> str:
    """Tries each goal, and returns the mode's totals."""
    total = Counter[str]()
    for goal in goals:
        relay.write(f"######## {mode}, {goal.name}: {goal.text}")
        started = time.monotonic()
        status, answer = solve(goal.text)
        seconds, used = time.monotonic() - started, relay.take_count()
        is_right = status == "succeeded" and goal.is_met_by(answer)
        total.update(used, right=is_right, wrong=status == "succeeded" and not is_right)
        total.update(two=goal.needs_two_agents, right_of_two=goal.needs_two_agents and is_right)
        outcome = (
            f"{mode}, {goal.name}: {'right' if is_right else 'WRONG'}, {status}, {_cost(used)}, "
            f"{seconds:.0f} s\n  expected {goal.expected}, got {answer!r:.400}"
        )
        print(outcome, flush=True)
        relay.write(outcome)
    return (
        f"{mode}: {total['right']} of {len(goals)} right, {total['right_of_two']} of the {total['two']} that "
        f"need two agents, {total['wrong']} wrong but reported as a success, {_cost(total)}"
    )


def _cost(used: Counter[str]) -> str:
    return f"{used['calls']} calls, {used['prompt_tokens']} tokens in, {used['completion_tokens']} out"


def read_options() -> tuple[argparse.Namespace, list[Goal]]:
    parser = argparse.ArgumentParser(description=(__doc__ or "").partition("\n")[0])
    parser.add_argument("--url", required=True, help="where the API starts, such as http://127.0.0.1:8080/v1")
    parser.add_argument("--only", nargs="+", choices=_MODES)
    parser.add_argument("--model", help="its name; by default, the first that the server lists")
    parser.add_argument("--goals", choices=list(_GOALS), default="reported")
    parser.add_argument("--pick", nargs="+", metavar="NAME", default=[], help="only these of those goals")
    parser.add_argument(
        "--tool-mode",
        choices=["native", "prompted"],
        help="Triga's; by default its own choice, or prompted if the server drops tools",
    )
    parser.add_argument(
        "--transcript", type=argparse.FileType("w"), metavar="FILE", help="takes every request and reply"
    )
    parser.add_argument("--limit", type=float, default=900, help="seconds for each goal")
    options = parser.parse_args()
    goals = {goal.name: goal for goal in _GOALS[options.goals]}
    if unknown := [name for name in options.pick if name not in goals]:
        parser.error(f"{unknown[0]!r} is none of the {options.goals} goals. Choose from: {', '.join(goals)}.")
    modes = list(_TABLE_ENTRIES) if options.goals == "tables" else _MODES
    if not set(options.only or ()) <= set(modes):
        parser.error(f"The {options.goals} goals have only the modes {' and '.join(modes)}.")
    options.only = options.only or modes
    return options, [goals[name] for name in options.pick or goals]


def main() -> None:
    options, goals = read_options()
    modes = options.only
    key = os.environ.get("TRIGA_MODEL_KEY")
    headers = {"Authorization": f"Bearer {key}"} if key else {}
    with ExitStack() as exits:
        server = httpx.Client(base_url=options.url, headers=headers, timeout=options.limit, trust_env=False)
        exits.enter_context(server)
        try:
            options.model = options.model or first_model(server)
            needs_probe = _NEED_TOOLS & set(modes) or not options.tool_mode
            has_tools = needs_probe and shows_tools(server, options.model)
        except (httpx.HTTPError, ValueError, LookupError) as error:
            sys.exit(
                f"No model answers at {options.url}: {error}\nCheck --model, and that --url ends in /v1."
            )
        options.tool_mode = options.tool_mode or (None if has_tools else "prompted")
        print(
            f"{options.model}, the {options.goals} goals, Triga's tool mode {options.tool_mode or 'unset'}",
            flush=True,
        )
        relay = exits.enter_context(relay_to(server, options.transcript))
        scores = []
        for mode in modes:
            if mode in _NEED_TOOLS and not has_tools:
                scores.append(f"{mode}: {_NO_COMPARISON}")
                continue
            with (
                on_peer(relay.url, options) if mode == "peer" else on_triga(mode, relay.url, options) as solve
            ):
                scores.append(score(mode, solve, goals, relay))
    print(*scores, sep="\n")


if __name__ == "__main__":
    main()
