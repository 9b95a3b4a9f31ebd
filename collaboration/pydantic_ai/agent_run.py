"""`AgentRun`: what one execution of a Pydantic AI agent keeps beside its messages. A replay rebuilds it."""

import asyncio
from collections import Counter
from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Literal

from ...runtime.limits import Limits
from ...runtime.loop.active_task import TaskFailed
from ...tools.definition import ToolWithContext
from ..flow.execution import Execution
from ..task_context import TaskContext

_CODES = {"turns": "turn_limit", "tool_calls": "tool_call_limit"}


@dataclass
class AgentRun:
    execution: Execution
    context: TaskContext
    tool_for: Callable[[str, str], ToolWithContext]
    """Gives Triga's tool for the ID of a toolset and the name of one of its tools."""
    limits: Limits
    unapproved: set[str] = field(default_factory=set)
    """The IDs of the calls that Pydantic AI takes for approved, and that a person has yet to approve."""
    model_lock: asyncio.Lock = field(default_factory=asyncio.Lock)
    """Held for each model call, since the store keeps one reservation for a task."""
    is_live: bool = False
    """Whether the execution has gone past what the journal held. It decides only which spans are sent."""
    _counts: Counter[str] = field(default_factory=Counter)

    def count(self, limit: Literal["turns", "tool_calls"]) -> None:
        """Counts one more model call or tool call. Raises `TaskFailed` if that is over the limit."""
        self._counts[limit] += 1
        if self._counts[limit] > (most := getattr(self.limits, limit)):
            message = (
                f"{self.context.claim.spec.agent} needs over {most} {limit.replace('_', ' ')}. "
                f"To allow more, raise Limits({limit}=...)."
            )
            raise TaskFailed(message, code=_CODES[limit])


current_run: ContextVar[AgentRun] = ContextVar("current_run")
"""It is set in the agent's own code, and not within a step."""
