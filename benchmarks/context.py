"""The input tokens that a context strategy saves on recorded conversations, against keeping all of them.

    python benchmarks/context.py airline_runs.jsonl [--window 8192] [--tokenizer tokenizer.json]

Each line of the file has the `messages` of one conversation, in the form of Chat Completions. They are
replayed through a session, with one run for each user turn. No model is called: replies and tool results
are the recorded ones, and a summary is filler. So this measures size, and says nothing of quality.
"""

import argparse
import functools
import inspect
import json
from collections.abc import Callable, Iterator
from dataclasses import astuple, dataclass, field
from pathlib import Path
from typing import Any

from triga import Agent, App, Limits, tool
from triga.runtime.context.summaries import longest_summary
from triga.runtime.context.window import lines_of, tokens_in
from triga.runtime.context_strategy import Kind
from triga.runtime.schema.messages import Reply, Request, TextSink, ToolCall
from triga.testing import ScriptedModel, TestApp
from triga.tools.results import to_text

Recording = list[dict[str, Any]]
THE_END = "(The recording ends here.)"
_FILLER = "The user asked about reservation 4WQ150, and the agent looked up its flights and payments. "


def read_recordings(path: Path) -> list[Recording]:
    return [json.loads(line)["messages"] for line in path.read_text().split("\n") if line.strip()]


def calls_in(message: dict[str, Any]) -> list[ToolCall]:
    functions = (call["function"] for call in message.get("tool_calls") or ())
    return [ToolCall(name=f["name"], arguments=json.loads(f["arguments"])) for f in functions]


def user_turns(recording: Recording) -> Iterator[tuple[str, Recording]]:
    """What the user said, and all that followed until the user spoke again."""
    starts = [n for n, message in enumerate(recording) if message["role"] == "user"]
    for start, end in zip(starts, [*starts[1:], None], strict=True):
        yield recording[start]["content"], recording[start + 1 : end]


class Replay(ScriptedModel):
    """The model and the tools of one user turn at a time. A recorded reply has one call at most."""

    def __init__(self, window: int) -> None:
        super().__init__()
        self.window = window
        self.turn: Recording = []
        self.answered: list[Request] = []
        """The requests that led to a recorded reply, with those for their summaries."""
        self._summaries: list[Request] = []
        self._result = ""

    async def complete(self, request: Request, sink: TextSink) -> Reply:
        if request.role == "summarise":
            self._summaries.append(request)
            return Reply(model=self.name, text=(_FILLER * 100)[: longest_summary(self.window)])
        summaries, self._summaries = self._summaries, []
        said, result = [*self.turn[2 * (request.turn - 1) :], {}, {}][:2]
        if not said:
            return Reply(model=self.name, text=THE_END)
        self.answered += [*summaries, request]
        self._result = result.get("content") or ""
        return Reply(model=self.name, text=said["content"] or "", calls=calls_in(said))

    def agent(self, recordings: list[Recording], context: Kind) -> Agent:
        """The recordings have no schemas, so each tool takes whatever it was ever given."""
        parameters: dict[str, set[str]] = {}
        for call in (call for recording in recordings for message in recording for call in calls_in(message)):
            parameters.setdefault(call.name, set()).update(call.arguments)
        return Agent(
            "support",
            instructions=recordings[0][0]["content"],
            tools=[self._tool(name, sorted(names)) for name, names in parameters.items()],
            limits=Limits(turns=100, tool_calls=100),
            context=context,
        )

    async def use_tool(self) -> str:
        return self._result

    def _tool(self, name: str, parameters: list[str]) -> Any:
        async def recorded(**arguments: Any) -> str:
            """Gives its recorded result."""
            return await self.use_tool()

        recorded.__annotations__ = dict.fromkeys(parameters, Any)
        recorded.__signature__ = inspect.Signature(
            [
                inspect.Parameter(p, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=Any)
                for p in parameters
            ]
        )
        return tool(name=name)(recorded)


@dataclass
class Cost:
    """The input tokens of each request for one conversation."""

    replies: list[int] = field(default_factory=list)
    summaries: list[int] = field(default_factory=list)

    @property
    def total(self) -> int:
        return sum(self.replies) + sum(self.summaries)


def measure(
    recordings: list[Recording], context: Kind, window: int, count: Callable[[str], int]
) -> list[Cost]:
    model, costs = Replay(window), []
    with TestApp(App(model.agent(recordings, context)), model=model) as client:
        for number, recording in enumerate(recordings):
            for goal, model.turn in user_turns(recording):
                _ = client.run(goal, session=f"s{number}").output  # which raises unless it succeeded
            costs.append(cost := Cost())
            for request in model.answered:
                tools = [to_text(astuple(spec)) for spec in request.tools]
                tokens = sum(map(count, [request.instructions, *tools, *lines_of(request.messages)]))
                (cost.summaries if request.role == "summarise" else cost.replies).append(tokens)
            model.answered.clear()
    return costs


def report(costs: dict[Kind, list[Cost]], window: int) -> Iterator[str]:
    full = costs["full"]
    yield "| Strategy | Input tokens | For summaries | Saved | Largest request | Over the window |"
    yield "|---|---|---|---|---|---|"
    for kind, each in costs.items():
        total, replies = sum(cost.total for cost in each), [n for cost in each for n in cost.replies]
        summaries = [n for cost in each for n in cost.summaries]
        yield (
            f"| `{kind}` | {total:,} | {sum(summaries):,} in {len(summaries)} calls "
            f"| {1 - total / sum(cost.total for cost in full):.1%} | {max(replies):,} "
            f"| {sum(n > window for n in replies)} of {len(replies)} |"
        )
    pairs = [(a.total, b.total) for a, b in zip(full, costs["summary"], strict=True) if b.summaries]
    if pairs:
        before, after = map(sum, zip(*pairs, strict=True))
        yield (
            f"\n{len(pairs)} of {len(full)} conversations were summarised. On those alone `summary` saves "
            f"{1 - after / before:.1%}, and it costs more than `full` on {sum(b > a for a, b in pairs)}."
        )
    yield f"Summaries are scripted, and of the full allowance: {longest_summary(window):,} characters."


def _counter(path: Path | None) -> Callable[[str], int]:
    if path is None:
        return tokens_in
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(str(path))
    return lambda text: len(tokenizer.encode(text, add_special_tokens=False)) + 4


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("recordings", type=Path)
    parser.add_argument("--window", type=int, default=8192)
    parser.add_argument("--tokenizer", type=Path, help="a tokenizer.json, in place of Triga's estimate")
    options = parser.parse_args()
    recordings, count = read_recordings(options.recordings), functools.cache(_counter(options.tokenizer))
    kinds: list[Kind] = ["full", "summary", "window"]
    costs = {kind: measure(recordings, kind, options.window, count) for kind in kinds}
    print("\n".join(report(costs, options.window)))


if __name__ == "__main__":
    main()
