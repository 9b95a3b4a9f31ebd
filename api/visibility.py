"""Applies the access table to decisions, and shows a run to someone who is not its user. It has no I/O."""

from typing import Any, TypeVar

from pydantic import BaseModel

from ..runtime import access
from ..runtime.access import Action
from ..runtime.redaction.redaction import Redaction
from ..runtime.schema.runs import Decision, RunView
from ..tools.identity import Identity

M = TypeVar("M", bound=BaseModel)

# The fields that a user, a model or a tool writes.
_CONTENT = {
    *("title", "output", "untrusted", "message", "data", "instruction", "expects", "data_scope"),
    *("args", "reason", "result", "progress", "tool", "task", "id", "needs", "parent", "supersedes"),
}


def is_asked(caller: Identity, decision: Decision) -> bool:
    """Whether the decision is addressed to the caller, who then sees it unredacted."""
    if decision.is_in_models_place:
        return access.GIVE_RESULT.allows(caller, decision) and access.READ_UNREDACTED.allows(caller, decision)
    if access.owns(caller, decision) and not decision.self_approval:
        return False
    return caller.has(decision.approver) and access.ANSWER.allows(caller, decision, decision.approver)


def may_answer(caller: Identity, decision: Decision, answer: str | None = None) -> bool:
    """An operator may also clear what is stuck, but never spend another's approval again."""
    is_stuck = decision.kind in ("unknown_outcome", "paused", "version") or decision.is_in_models_place
    spends_approval = answer == "retry" and decision.approver
    return is_asked(caller, decision) or (
        is_stuck and not spends_approval and access.SETTLE.allows(caller, decision)
    )


def action_for_value(decision: Decision, answer: str) -> Action | None:
    """Returns the action that it takes, beyond answering, to give a value with this answer."""
    if answer == "happened" or decision.is_in_models_place:
        return access.GIVE_RESULT
    if answer == "resume":  # the model takes the text for its user's
        return access.SUBMIT
    if answer == "approve" and not decision.editable:  # its user would choose a call, as by a plan
        return access.GIVE_PLAN
    return None


def may_see(caller: Identity, decision: Decision) -> bool:
    return access.owns(caller, decision) or may_answer(caller, decision)


def for_approver(caller: Identity, run: RunView) -> RunView:
    """An approver learns how the run stands, and nothing of what it holds."""
    waiting_on = [decision for decision in run.waiting_on if is_asked(caller, decision)]
    hidden = {"title": "", "output": None, "error": None, "session": None, "untrusted": None}
    return run.model_copy(update=hidden | {"waiting_on": waiting_on})


def redacted(view: M, redaction: Redaction, known: set[str]) -> M:
    """For an operator, who is not its owner."""

    def shown(name: str, value: Any) -> Any:
        if isinstance(value, BaseModel):
            return redacted(value, redaction, known)
        if name in _CONTENT:
            return redaction.value(value, known)
        return [shown(name, item) for item in value] if isinstance(value, list) else value

    return view.model_copy(update={name: shown(name, value) for name, value in view})
