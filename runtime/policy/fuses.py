"""Stops a task that keeps making a call that fails, or that tells it nothing new. It has no I/O."""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence

from ...tools.definition import Tool
from ..agent import Agent
from ..journal.call_identity import identity_of
from ..journal.conversation import Conversation
from ..limits import Limits
from ..schema.messages import ToolCall
from ..schema.runs import FUSE_CODES, Failure

_WARNINGS = 2  # turns in which a model may run into a fuse and go on


class Fuses:
    def __init__(self, conversation: Conversation, agent: Agent, limits: Limits) -> None:
        self._conversation = conversation
        self._agent = agent
        self._limits = limits
        self._read = 0
        self._results: defaultdict[str, Counter[str]] = defaultdict(Counter)
        self._refused_in: set[int] = set()

    def sort(
        self, calls: Sequence[ToolCall], failures_of: Callable[[str], int]
    ) -> tuple[list[ToolCall], list[tuple[ToolCall, Failure]]]:
        """Those that may be made together now, and those that are refused.

        The rest wait for the next batch, since the results of this one may blow their fuse.
        `failures_of` gives a tool's failures in a row, which count over the whole run.
        """
        self._catch_up()
        passed, refused, limits = [], [], self._limits
        under_way: Counter[str] = Counter()
        for call in calls:
            callee, key = self._agent.tools.get(call.name), self._key(call)
            polls = isinstance(callee, Tool) and callee.options.polls
            failures, repeats = failures_of(call.name), max(self._results[key].values(), default=0)
            if callee is None:
                passed.append(call)
            elif failures >= limits.failures:
                message = f"{call.name} failed {limits.failures} times in a row, and is cut off."
                refused.append((call, Failure(code="tool_cut_off", message=f"{message} Do without it.")))
            elif repeats >= limits.repeats and not polls:
                message = (
                    f"That call of {call.name} gave the same result {repeats} times, and is not repeated."
                )
                refused.append((call, Failure(code="repeated_call", message=f"{message} Use what you have.")))
            elif (polls or repeats + under_way[key] < limits.repeats) and (
                not failures or failures + under_way[call.name] < limits.failures
            ):
                passed.append(call)
                under_way.update([key, call.name])
        return passed, refused

    @property
    def is_ignored(self) -> bool:
        """Whether the model has had its warnings, in turns before this one."""
        return len(self._refused_in - {len(self._conversation.turns)}) >= _WARNINGS

    def _catch_up(self) -> None:
        for turn, result, code in self._conversation.outcomes[self._read :]:
            if code in FUSE_CODES:
                self._refused_in.add(turn)
            elif code != "skipped":
                self._results[self._key(result.call)][result.text] += 1
        self._read = len(self._conversation.outcomes)

    def _key(self, call: ToolCall) -> str:
        callee = self._agent.tools.get(call.name)
        return f"{call.name} {identity_of(callee if isinstance(callee, Tool) else None, call.arguments)}"
