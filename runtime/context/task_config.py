"""What a role tells the loop about one task."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from ...tools.identity import Identity
from ..agent import Agent
from ..limits import Limits
from ..models.chain import Chain
from ..policy.policies import Policies
from ..schema.commands import Budgets, ClaimedTask, TaskResult
from ..schema.messages import ToolCall
from ..schema.runs import Said
from .session_history import SessionHistory


@dataclass(frozen=True)
class TaskConfig:
    """All that sets one role's task apart from another's."""

    agent: Agent
    chain: Chain
    limits: Limits
    policies: Policies
    caller: Identity
    budgets: Budgets
    instructions: str
    opening: str
    reply_schema: dict[str, Any] | None = None
    judge: Callable[[str], Awaitable[TaskResult]] | None = None
    """Reads an answer, or raises `Unfit`. Without one, any text is the task's output."""
    summariser: Chain | None = None
    """If not the model that the task is on."""
    session: str | None = None
    """The key of the session whose earlier messages the task is shown."""
    history: Sequence[Said] = ()
    past: SessionHistory | None = None
    """In place of `history`, earlier messages that hold tool calls too."""
    call: ToolCall | None = None
    """If set, the task is this call and nothing else."""
    sources: Mapping[str, str] = field(default_factory=dict)
    """The whole of each text that `opening` shows in part, by the name under which the model can read it."""
    agents: Mapping[str, Agent] = field(default_factory=dict)
    """All of the app's, by name."""


Role = Callable[[ClaimedTask], Awaitable[TaskConfig | TaskResult]]
"""Briefs a task, or ends it where that takes no model."""
