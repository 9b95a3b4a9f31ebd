"""How often tool search finds the right tool among 500, and how much smaller it makes a request.

    pip download --no-deps bfcl-eval==2026.3.23 -d /tmp/bfcl
    python benchmarks/tool_search.py --bfcl /tmp/bfcl/bfcl_eval-*.whl --openapi twilio.json

This tests the search and not a model: the query is the user's own message, and there is no second try.
The ranking was tuned on the "tuning" half of the questions, so the figure to quote is the other half's.
"""

import argparse
import json
import random
import time
import zipfile
import zlib
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import astuple, dataclass
from pathlib import Path
from statistics import fmean, median

from report import table, verdict

from triga import Agent, App, OpenApi, call
from triga.runtime.agent import tool_specs
from triga.runtime.context.window import lines_of
from triga.runtime.schema.messages import Reply, Request, TextSink, ToolSpec
from triga.runtime.tool_index import ToolIndex, words_in
from triga.runtime.tool_search import RESULTS
from triga.testing import ScriptedModel, TestApp

SETS = ["simple_python", "simple_java", "simple_javascript", "multiple", "parallel", "parallel_multiple"]
SETS += ["live_simple", "live_multiple", "live_parallel", "live_parallel_multiple"]
POOL = 500
QUERIES = ["send a text message", "make a phone call", "list call recordings", "buy a local phone number"]


@dataclass(frozen=True)
class Question:
    set: str
    text: str
    tools: list[ToolSpec]
    """The right tools, and the wrong ones that BFCL offers beside them."""
    right: frozenset[str]


def questions_in(wheel: zipfile.ZipFile, half: str) -> Iterator[Question]:
    def lines(folder: str, name: str) -> list[dict]:
        return list(map(json.loads, wheel.read(f"bfcl_eval/{folder}/BFCL_v4_{name}.json").splitlines()))

    for name in SETS:
        for case, answer in zip(lines("data", name), lines("data/possible_answer", name), strict=True):
            right = frozenset(tool for each in answer["ground_truth"] for tool in each)
            # The halves are split by the right tool, since many live questions share one.
            if half in ("all", ("tuning", "held-out")[zlib.crc32(min(right).encode()) % 2]):
                text = " ".join(turn["content"] for turn in case["question"][0] if turn["role"] == "user")
                tools = [ToolSpec(f["name"], f["description"], f["parameters"]) for f in case["function"]]
                yield Question(name, text, tools, right)


def pools_of(questions: list[Question], seed: int) -> Iterator[tuple[list[ToolSpec], list[Question]]]:
    """Yields pools of 500 tools with their questions. Each question is in one pool, with all its tools.

    BFCL gives some names to several different tools. A question waits for a pool in which its own are free.
    """
    chance = random.Random(seed)
    waiting = chance.sample(questions, len(questions))
    spare = [tool for question in questions for tool in question.tools]
    while waiting:
        pool, asked, later = dict[str, ToolSpec](), [], []
        for question in waiting:
            own = {tool.name: tool for tool in question.tools}
            fits = len(pool.keys() | own.keys()) <= POOL and all(pool.get(n, t) == t for n, t in own.items())
            (asked if fits else later).append(question)
            pool |= own if fits else {}
        for tool in chance.sample(spare, len(spare)):
            if len(pool) < POOL:
                pool.setdefault(tool.name, tool)
        yield chance.sample(list(pool.values()), len(pool)), asked
        waiting = later


def measure_ranking(wheel: Path, half: str, seed: int) -> None:
    rows: defaultdict[str, list[tuple[bool, bool, bool]]] = defaultdict(list)
    builds, queries = [], []
    for tools, questions in pools_of(list(questions_in(zipfile.ZipFile(wheel), half)), seed):
        began = time.process_time()
        index = ToolIndex(tools)
        builds.append(time.process_time() - began)
        for question in questions:
            began = time.process_time()
            found, right = index.search(question.text)[:RESULTS], question.right
            queries.append(time.process_time() - began)
            outcome = right <= set(found), not right.isdisjoint(found), not right.isdisjoint(found[:1])
            for row in (question.set, "live" if question.set.startswith("live") else "not live", "all"):
                rows[row].append(outcome)
    shares = {name: list(map(fmean, zip(*outcomes, strict=True))) for name, outcomes in rows.items()}
    table(
        f"BFCL, {half} questions, seed {seed}, {len(builds)} pools of {POOL} tools",
        ["Set", "Questions", "Every right tool in the first 5", "One in the first 5", "One is first"],
        [[n, len(rows[n]), *(f"{s:.1%}" for s in shares[n])] for n in (*SETS, "not live", "live", "all")],
    )
    print(f"CPU: {fmean(builds[1:] or builds):.2f} s an index, {fmean(queries) * 1000:.2f} ms a search.")
    verdict("90% in the first 5", shares["all"][0] >= 0.9)


class Measurer(ScriptedModel):
    """A scripted model that notes how many tools and bytes each request holds."""

    def __init__(self, *replies: object) -> None:
        super().__init__(*replies)
        self.sizes: list[tuple[int, int]] = []

    async def complete(self, request: Request, sink: TextSink) -> Reply:
        parts = [request.instructions, list(map(astuple, request.tools)), *lines_of(request.messages)]
        self.sizes.append((len(request.tools), len(json.dumps(parts))))
        return await super().complete(request, sink)


def measure_requests(document: Path) -> None:
    """No operation is called, so nothing listens at the base URL."""
    api = OpenApi("api", document, base_url="http://127.0.0.1:9")
    plain, searching = Measurer("Done"), Measurer(*(call("find_tools", query=q) for q in QUERIES), "Done")
    for model, tool_search in ((plain, False), (searching, None)):
        with TestApp(App(Agent("caller", tools=[api], tool_search=tool_search), model=model)) as app:
            assert app.run("Tell Ada that her order has left.").output == "Done"
    titles = ["Without search", "The first, with search", *(f'After "{query}"' for query in QUERIES)]
    sizes, whole = [*plain.sizes, *searching.sizes], plain.sizes[0][1]
    rows = [[t, n, f"{size:,}", f"{size / whole:.1%}"] for t, (n, size) in zip(titles, sizes, strict=True)]
    table(document.name, ["Request", "Tools", "Bytes", "Share"], rows)
    specs = tool_specs(Agent("caller", tools=[api]))
    index, size_of = ToolIndex(specs), {spec.name: len(json.dumps(astuple(spec))) for spec in specs}
    found = (index.search(" ".join(words_in(spec.name)))[:RESULTS] for spec in specs)
    shares = [(sizes[1][1] + sum(map(size_of.__getitem__, names))) / whole for names in found]
    small = sum(share < 0.1 for share in shares)
    print(f"After one search for the words of an operation's name: median {median(shares):.1%},", end=" ")
    print(f"largest {max(shares):.1%}; under a tenth for {small} of {len(shares)} operations.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--bfcl", type=Path, help="the bfcl-eval wheel, which is read as a zip")
    parser.add_argument("--half", choices=["tuning", "held-out", "all"], default="held-out")
    parser.add_argument("--seed", type=int, default=1, help="of the pools; tuning used 0")
    parser.add_argument("--openapi", type=Path, help="an OpenAPI document of over 50 operations")
    given = parser.parse_args()
    if not (given.bfcl or given.openapi):
        parser.error("give --bfcl, --openapi or both")
    if given.bfcl:
        measure_ranking(given.bfcl, given.half, given.seed)
    if given.openapi:
        measure_requests(given.openapi)
