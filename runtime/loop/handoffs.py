"""Handoffs: an agent's task ends, and another agent's task goes on with its conversation."""

from ...errors import ToolError
from ..agent import reachable_from
from ..context.session_history import SessionHistory
from ..context.task_config import TaskConfig
from ..journal.conversation import Conversation
from ..schema.commands import ClaimedTask, NewTask, TaskResult
from ..schema.runs import TaskSpec

MAX_HANDOFFS = 10


def check_handoff(conversation: Conversation) -> None:
    """Raises `ToolError` if the turn has handed off already, or agents keep passing the conversation on."""
    if other := conversation.turns[-1].handoff:
        raise ToolError(f"The conversation is already being passed to {other}.", code="skipped")
    if len(conversation.handoffs) >= MAX_HANDOFFS:
        message = f"The conversation has been passed on {MAX_HANDOFFS} times. Answer it yourself."
        raise ToolError(message, code="depth_limit")


def hand_off(spec: TaskSpec, agent: str) -> TaskResult:
    """Returns the end of a task whose successor answers in its place, to its caller or for the run."""
    kept = spec.model_dump(include={"round", "parent", "depth", "answers", "data_scope", "scope"})
    successor = TaskSpec(id=f"{spec.id}.{agent}", agent=agent, continues=spec.id, **kept)
    return TaskResult(tasks=[NewTask(successor, vital=True)])


def agent_of_session(
    claim: ClaimedTask, conversation: Conversation, history: SessionHistory, config: TaskConfig
) -> str | None:
    """Returns the agent that the session has stayed with, if an entry's fresh task is to pass it on."""
    entry = config.agent
    if conversation.turns or claim.spec.continues or not history.agents or history.agents[0] != entry.name:
        return None
    others = reachable_from(entry, by_handoff=True)[1:]
    allowed = {each.name for each in others if config.rules.caller.has(each.requires)}
    return history.agents[-1] if history.agents[-1] in allowed else None
