"""Who may see a run, and who may answer a decision. It has no I/O."""

from typing import Any, TypeVar

from pydantic import BaseModel

from ..runtime.policy.redaction import Redaction
from ..runtime.views import Decision, RunSummary, RunView
from ..tools.identity import EVERY_SCOPE, OPERATOR, Identity

M = TypeVar("M", bound=BaseModel)

# The fields that a user, a model or a tool writes.
_CONTENT = {
    *("title", "output", "untrusted", "message", "data", "instruction", "expects", "data_scope"),
    *("args", "reason", "result", "progress", "tool", "task", "id", "needs", "parent", "supersedes"),
}


def owns(caller: Identity, thing: RunSummary | Decision) -> bool:
    return (caller.tenant, caller.user) == (thing.tenant, thing.user)


def sees_whole(caller: Identity, thing: RunSummary | Decision) -> bool:
    return owns(caller, thing) or caller.has(EVERY_SCOPE)


def is_asked(caller: Identity, decision: Decision) -> bool:
    """Whether the decision is addressed to the caller."""
    if owns(caller, decision) and not decision.self_approval:
        return False
    if decision.approver and caller.tenant == decision.tenant:
        return caller.has(decision.approver)
    return caller.has(EVERY_SCOPE) or (not decision.approver and owns(caller, decision))


def may_answer(caller: Identity, decision: Decision, answer: str | None = None) -> bool:
    """An operator may also clear what is stuck, but never spend another's approval again."""
    is_stuck = decision.kind in ("unknown_outcome", "paused", "version")
    spends_approval = answer == "retry" and decision.approver
    return is_asked(caller, decision) or (caller.has(OPERATOR) and is_stuck and not spends_approval)


def may_see(caller: Identity, decision: Decision) -> bool:
    return owns(caller, decision) or may_answer(caller, decision)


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
