"""Fuses stop a task that repeats a call which keeps failing or gives the same result. They have no I/O."""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence

from ...tools.definition import Tool
from ..agent import Agent, polls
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
        self._outcomes_seen = 0
        self._results: defaultdict[str, Counter[str]] = defaultdict(Counter)
        self._refused_in: set[int] = set()

    def partition(
        self, calls: Sequence[ToolCall], failures_of: Callable[[str], int]
    ) -> tuple[list[ToolCall], list[tuple[ToolCall, Failure]]]:
        """Returns the calls that may run together now, and the refused calls with their errors.

        Any others wait for the next batch, since the results of this one may trip their fuse. `failures_of`
        gives a tool's consecutive failures, which count over the whole run.
        """
        self._count_new_outcomes()
        allowed, refused, limits = [], [], self._limits
        in_batch: Counter[str] = Counter()
        for call in calls:
            callee, key = self._agent.tools.get(call.name), self._key(call)
            failures, repeats = failures_of(call.name), max(self._results[key].values(), default=0)
            if callee is None:
                allowed.append(call)
            elif failures >= limits.failures:
                message = f"{call.name} failed {limits.failures} times in a row, and is cut off."
                refused.append((call, Failure(code="tool_cut_off", message=f"{message} Do without it.")))
            elif repeats >= limits.repeats and not polls(callee):
                message = f"That call of {call.name} gave the same result {repeats} times, "
                message += "and is not repeated. Use what you have."
                refused.append((call, Failure(code="repeated_call", message=message)))
            elif (polls(callee) or repeats + in_batch[key] < limits.repeats) and (
                not failures or failures + in_batch[call.name] < limits.failures
            ):
                allowed.append(call)
                in_batch.update([key, call.name])
        return allowed, refused

    @property
    def is_ignored(self) -> bool:
        """Whether the model has used up its warnings in earlier turns."""
        return len(self._refused_in - {len(self._conversation.turns)}) >= _WARNINGS

    def _count_new_outcomes(self) -> None:
        for turn, result, code in self._conversation.outcomes[self._outcomes_seen :]:
            if code in FUSE_CODES:
                self._refused_in.add(turn)
            elif code != "skipped":
                self._results[self._key(result.call)][result.text] += 1
        self._outcomes_seen = len(self._conversation.outcomes)

    def _key(self, call: ToolCall) -> str:
        callee = self._agent.tools.get(call.name)
        return f"{call.name} {identity_of(callee if isinstance(callee, Tool) else None, call.arguments)}"
