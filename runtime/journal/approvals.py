"""Folds approval events, pairing each approver's answer with the call that they were shown."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from ...tools.results import to_text
from ..schema import events as ev


@dataclass(frozen=True)
class ApprovalAnswer:
    """The outcome of one approval request: approved, perhaps with edits, denied, expired or withdrawn."""

    call: str
    tool: str
    shown_args: dict[str, Any]
    signer: tuple[str | None, bool]
    """The scope that was needed to answer, and whether the run's own user was allowed to."""
    replaced: Sequence[str]
    sealed: str | None
    """The encrypted values that policies had put in place of the arguments named in `replaced`."""
    answer: str
    value: Any
    by: str | None

    @property
    def args(self) -> dict[str, Any]:
        """The call's arguments, with any changes that the approver made."""
        return self.shown_args | (self.value or {}) if self.answer == "approve" else self.shown_args

    @property
    def edited(self) -> set[str]:
        """The names of the arguments that the approver changed."""
        return {name for name, value in self.args.items() if (name, value) not in self.shown_args.items()}

    @property
    def denial(self) -> str | None:
        """The refusal that the model is shown, or None if the call was approved."""
        if self.answer == "approve":
            return None
        if self.answer != "deny":
            return "Nobody approved it in time."
        return f"A person denied it: {to_text(self.value)}" if self.value else "A person denied it."


@dataclass
class OpenApprovals:
    """The approvals that have been asked for and not yet answered, folded from a run's events."""

    _rewrites: dict[tuple[str | None, str], ev.CallRewritten.Data] = field(default_factory=dict)
    _open: dict[str, tuple[ev.DecisionOpened.Data, ev.CallRewritten.Data | None]] = field(
        default_factory=dict
    )

    def apply(self, event: ev.CallRewritten | ev.DecisionOpened | ev.DecisionClosed) -> ApprovalAnswer | None:
        """Returns the answer, if the event closes an approval."""
        match event:
            case ev.CallRewritten():
                self._rewrites[event.task, event.data["id"]] = event.data
            case ev.DecisionOpened() if event.data["kind"] == "approval":
                rewrite = self._rewrites.pop((event.task, event.data.get("call", "")), None)
                self._open[event.data["decision"]] = event.data, rewrite
            case ev.DecisionClosed() if event.data["decision"] in self._open:
                opened, rewrite = self._open.pop(event.data["decision"])
                return ApprovalAnswer(
                    call=opened.get("call", ""),
                    tool=opened.get("tool", ""),
                    shown_args=opened.get("args", {}),
                    signer=(opened.get("approver"), opened.get("self_approval", False)),
                    replaced=rewrite["replaced"] if rewrite else (),
                    sealed=rewrite["sealed"] if rewrite else None,
                    answer=event.data["answer"],
                    value=event.data.get("value"),
                    by=event.data.get("by"),
                )
        return None
