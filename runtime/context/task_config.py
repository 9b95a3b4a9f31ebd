"""`TaskConfig`: how a role (Planner, Executor or Inspector) sets up the shared loop for one task."""

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

from ...tools.identity import Identity
from ..agent import Agent
from ..journal.conversation import Conversation
from ..limits import Limits
from ..models.chain import Chain
from ..policy.policies import Policies
from ..schema.commands import Budgets, ClaimedTask, TaskResult
from ..schema.messages import ToolCall
from .session_history import SessionHistory


@dataclass(frozen=True)
class TaskModels:
    """The models that a task asks."""

    chain: Chain
    summariser: Chain | None = None
    """The model that writes summaries. None means the task's own model."""


class Written(NamedTuple):
    """The result of an agent's instructions function."""

    text: str
    untrusted: str | None


@dataclass(frozen=True)
class TaskFiles:
    """The images and PDFs that go with a task's first message, by their IDs."""

    shown: tuple[str, ...] = ()
    given: tuple[str, ...] = ()
    """Those of them that the user gave to the run."""
    must_be_seen: bool = False
    """Nothing else could use the given files, so an answer without them would be a guess."""


@dataclass(frozen=True)
class TaskPrompt:
    """What a task's model is told, and how its answer is read."""

    instructions: str
    opening: str
    """The task's first message."""
    sources: Mapping[str, str]
    """The full text of everything that `opening` truncates, by its name for `read_result`."""
    session: str | None
    """The key of the session whose earlier messages the model is shown."""
    history: SessionHistory
    """The earlier messages that the caller sent along, for a run that has no session."""
    reply_schema: dict[str, Any] | None
    judge: Callable[[str], Awaitable[TaskResult]] | None
    """Parses the final reply, or raises `UnusableReply`. With None, any text is the task's output."""
    write: Callable[[], Awaitable[Written]] | None = None
    """Writes the rest of `instructions`, for an agent that has them as a function."""
    files: TaskFiles = field(default_factory=TaskFiles)
    is_done: Callable[[Conversation], bool] | None = None
    """Whether the task ends here, without a final reply. `judge` is then given no text."""


@dataclass(frozen=True)
class TaskRules:
    """What a task may do and spend."""

    caller: Identity
    limits: Limits
    budgets: Budgets
    policies: Policies
    agents: Mapping[str, Agent]
    """Every agent of the app, by name, so that a call can be compared with those that others have made."""


@dataclass(frozen=True)
class TaskConfig:
    """All that the loop needs to run one task, and all that sets one role's task apart from another's."""

    agent: Agent
    models: TaskModels
    prompt: TaskPrompt
    rules: TaskRules
    call: ToolCall | None = None
    """If this is set, the task is that one call, and asks no model."""
    recorded_step: Callable[[str, dict[str, Any]], Awaitable[Any]] | None = None
    """In a golden case, gives the result of a workflow's own step by its name and arguments, or its error."""

    def with_instructions(self, text: str) -> Self:
        instructions = f"{self.prompt.instructions}\n\n{text}" if text else self.prompt.instructions
        return replace(self, prompt=replace(self.prompt, instructions=instructions))


Role = Callable[[ClaimedTask], Awaitable[TaskConfig | TaskResult]]
"""Configures a claimed task for the loop, or gives its result at once where that takes no model."""
