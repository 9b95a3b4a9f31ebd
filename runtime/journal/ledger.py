"""The ledger: a run's writes, denials and tool failures across all its tasks. It has no I/O.

It keeps a replan, a sub-agent or a fork from repeating a write or asking for a denied approval again. It is
folded from the journal, so it needs no record of its own, and works for a run of any age.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar, assert_never

from ...errors import ToolError
from ...tools.definition import Tool
from ..redaction.rewrites import Seal, comparable_args
from ..schema import events as ev
from ..schema.events import AnyEvent
from ..schema.runs import DENIALS, REFUSALS, TaskSpec
from .approvals import ApprovalAnswer, OpenApprovals
from .call_identity import identity_of, identity_without_prose
from .conversation import PLANNED_CALL

# A healthy tool may give many items in a row the same error, such as "already cancelled".
_ITEM_FEEDBACK_WEIGHT = 0.1
_WORD = re.compile(r"\w+")


@dataclass
class RecordedCall:
    task: TaskSpec
    root: TaskSpec
    """The planned task or the item that `task` works for. It is `task` itself, unless that is a sub-agent."""
    tool: str
    args: dict[str, Any]
    asked: Any
    """The arguments as the model gave them, before a repair or an approver changed them."""
    replaced: Sequence[str] = field(default=(), kw_only=True)
    sealed: str | None = field(default=None, kw_only=True)
    """The encrypted values that policies put in place of the arguments named in `replaced`."""


@dataclass
class Denial(RecordedCall):
    """A call whose approval was denied, or expired."""

    reason: str


@dataclass
class Write(RecordedCall):
    """A `write` or `idempotent` call that was handed to its pool."""

    id: str
    effect: str
    idempotency_key: str
    is_edited: bool
    """Whether an approver changed the arguments."""
    is_inherited: bool = False
    """Whether the write was made by a run that this one was forked from."""
    is_after_fork: bool = False
    is_reused_by_fork: bool = False
    """Whether the write came after the fork point, and a call of the fork has reused its result."""
    outcome: ev.CallOutcome | None = None
    """The data of its `tool.finished` or `tool.settled` event."""
    untrusted: str | None = None
    request: ev.ToolRequested.Data = field(kw_only=True)
    has_started: bool = False
    is_settled: bool = False
    """Whether it has ended since its task was told that it was stopped."""
    ended_at: int = 0
    """The number of the event that holds `outcome`."""
    undo: "Write | None" = None
    """The latest undo of it that may have taken effect."""

    def is_in_scope(self, scope: str) -> bool:
        """Returns whether a workflow's task, or a child of it at any depth, made the write."""
        return f"{self.task.scope}.".startswith(f"{scope}.")

    def is_made_under(self, spec: TaskSpec) -> bool:
        """Returns whether the given task of this run, or one of its sub-agents, made the write."""
        return f"{self.task.id}.".startswith(f"{spec.id}.") and not self.is_inherited

    @property
    def was_made(self) -> bool:
        return self.outcome is not None and not self.outcome.get("error")

    @property
    def is_part_of_the_run(self) -> bool:
        """Whether this run may have had the effect. A write after the fork point counts once reused."""
        return (self.was_made or self.is_in_doubt) and (self.is_reused_by_fork or not self.is_after_fork)

    @property
    def result(self) -> Any:
        return self.outcome.get("result") if self.outcome else None

    @property
    def error(self) -> ev.Error:
        """The write's error, whose code is empty if it has not failed."""
        return (self.outcome and self.outcome.get("error")) or {"code": "", "message": ""}

    @property
    def is_in_doubt(self) -> bool:
        """Whether the write failed in a way that may have come after its effect."""
        # A `write` that timed out is given this error only once it is known not to have happened.
        timed_out = self.effect == "idempotent" and self.error["code"] == "tool_timeout"
        return timed_out or self.error.get("may_have_happened", False)

    @property
    def may_have_happened(self) -> bool:
        """Whether it is in doubt, or was cut off and nobody has found out what became of it."""
        is_stopped = self.effect == "idempotent" and self.error["code"] == "cancelled" and self.has_started
        return self.is_in_doubt or is_stopped or self.error["code"] == "unknown_outcome"

    @property
    def is_known_to_have_failed(self) -> bool:
        may_run_on = self.error["code"] == "cancelled" and self.has_started and not self.is_settled
        return bool(self.error["code"]) and not (self.may_have_happened or may_run_on)


@dataclass
class _Streak:
    """The consecutive failures of one tool since its last success."""

    count: float = 0
    message: str = ""
    round: int = 0

    def in_round(self, round: int, limit: int) -> int:
        """Returns the count, capped after a replan so that the new plan gets one trial call."""
        return int(self.count if round <= self.round else min(self.count, limit - 1))


C = TypeVar("C", bound=RecordedCall)


@dataclass
class _CallIndex(Generic[C]):
    """The recorded calls of one tool. They are indexed lazily, since that needs the tool's schema."""

    all: list[C] = field(default_factory=list)
    _indexes: dict[Any, tuple[int, defaultdict[str, list[C]]]] = field(default_factory=dict)

    def matching(
        self, tool: Tool, spellings: list[Any], seal: Seal | None, identify: Callable[..., str] = identity_of
    ) -> list[C]:
        """Returns the calls whose arguments have the same identity as any of `spellings`."""
        indexed, index = self._indexes.get((tool.signature, identify), (0, defaultdict(list)))
        for call in self.all[indexed:]:
            changes = seal.open(call.sealed) if seal and call.sealed else None
            sent = comparable_args(call.args, changes or {})
            for identity in {identify(tool, args) for args in (call.args, call.asked, sent)}:
                index[identity].append(call)
        self._indexes[tool.signature, identify] = len(self.all), index
        found = (call for args in spellings for call in index.get(identify(tool, args), ()))
        return list({id(call): call for call in found}.values())


class Ledger:
    def __init__(self) -> None:
        self.through = 0
        """The number of the last event that has been folded in."""
        self.writes: list[Write] = []
        self.denials: list[Denial] = []
        self.denied_in: defaultdict[str | None, set[int]] = defaultdict(set)
        """By scope, the rounds in which a call was not made for want of an approval."""
        self.deviated: set[str] = set()
        """The IDs of tasks in or under which a call was denied, or a write failed or was edited."""
        self._by_item: defaultdict[str | None, list[RecordedCall]] = defaultdict(list)
        self._by_root: defaultdict[str, list[Write]] = defaultdict(list)
        self._specs: dict[str, TaskSpec] = {}
        self._taints: dict[str, str] = {}
        self._asked: dict[tuple[str, str], Any] = {}
        self._requested: dict[tuple[str, str], Write] = {}
        self._children: dict[tuple[str, str], str] = {}
        self._last_request = "", ""
        self._failed_scopes: set[str] = set()
        self._failed_programs: set[str] = set()
        self._by_id: dict[str, Write] = {}
        self._inherited: dict[str, Write] = {}
        self._edited: set[tuple[str, str]] = set()
        self._open_approvals = OpenApprovals()
        self._writes: defaultdict[str, _CallIndex[Write]] = defaultdict(_CallIndex[Write])
        self._denials: defaultdict[str, _CallIndex[Denial]] = defaultdict(_CallIndex[Denial])
        self._doubts: defaultdict[str, dict[str, Write]] = defaultdict(dict)
        self._streaks: dict[tuple[str, str], _Streak] = {}

    def inherit(self, original: "Ledger", run_id: str, at: int) -> None:
        """Adds the writes of the original run, from which this one was forked at event `at`."""
        for write in original.writes:
            if not write.is_inherited:
                write.is_inherited, write.is_after_fork = True, int(write.id) > at
                write.id = f"{run_id}/{write.id}"
            self._by_item[write.root.item].append(write)
        self.writes += original.writes
        self._inherited = {write.id: write for write in original.writes}
        # A fork continues from `at`, so among equal writes it should first reuse those that came later.
        for write in sorted(original.writes, key=lambda write: not write.is_after_fork):
            if not write.undo:  # its result no longer holds
                self._writes[write.tool].all.append(write)

    def add_undos(self, undoing: "Ledger") -> None:
        """Takes note of the undos that another run has made of this run's writes."""
        for undo in undoing.writes:
            self._link_undo(undo)

    def apply(self, event: AnyEvent) -> None:
        self.through, task = event.seq or self.through, event.task or ""
        match event:
            case ev.TaskCreated():
                self._specs[task] = TaskSpec(**event.data)
                if "entry" in event.data:  # a workflow's child is created right after its call is requested
                    self._children[self._last_request] = task
            case ev.TaskFinished():
                if event.data["status"] != "succeeded" and task in self._specs and self._specs[task].code:
                    self._failed_programs.add(task)
            case ev.TaskTainted():
                self._taints[task] = event.data["source"]
            case ev.ModelReplied():
                self._asked |= {(task, call["id"]): call["arguments"] for call in event.data.get("calls", ())}
            case ev.CallPlanned():
                self._asked[task, event.data.get("call", PLANNED_CALL)] = event.data["args"]
            case ev.ToolRequested():
                self._last_request = task, event.data["call"]
                self._add_request(task, event.data)
            case ev.ToolStarted():
                if write := self._requested.get((task, event.data["call"])):
                    write.has_started = True
            case ev.ToolFinished() | ev.ToolSettled():
                self._add_outcome(task, event.data)
            case ev.CallRewritten() | ev.DecisionOpened() | ev.DecisionClosed():
                if answer := self._open_approvals.apply(event):
                    self._add_answer(task, answer)
            case (
                ev.SignalReceived() | ev.MessageSent()
                | ev.RunSubmitted() | ev.FilesAdded() | ev.RunFinished() | ev.TaskQueued() | ev.TaskStarted()
                | ev.TaskParked() | ev.TaskPostponed() | ev.TaskFannedOut()
                | ev.SessionJoined() | ev.MessageAdded() | ev.TextDelta() | ev.ModelFailed()
                | ev.TaskInstructed()
                | ev.ContextCompacted() | ev.ContextErased() | ev.ToolReconciling()
                | ev.ToolProgressed() | ev.ApprovalVoided() | ev.AlertRaised() | ev.Unknown()
            ):  # fmt: skip
                pass
            case _:
                assert_never(event)

    def write_of(self, task: str, call: str) -> Write | None:
        return self._requested.get((task, call))

    def root_of(self, spec: TaskSpec) -> TaskSpec:
        """Returns the planned task or the item that a sub-agent works for, or else the task itself."""
        while spec.parent and not spec.is_item and self._specs[spec.parent].scope == spec.scope:
            spec = self._specs[spec.parent]
        return spec

    def is_own(self, call: RecordedCall, spec: TaskSpec) -> bool:
        """Returns whether the task made the call. An agent is one with each program that has not failed."""
        return self._author_of(call.task) == self._author_of(spec)

    def is_of_earlier_attempt(self, call: RecordedCall, spec: TaskSpec) -> bool:
        """Returns whether the call belongs to an earlier attempt at this task's work.

        Tasks and items of one plan are separate work. A task and its sub-agents share theirs.
        """
        if self._comes_before(call, spec) or (isinstance(call, Write) and call.is_inherited):
            return True
        return not self.is_own(call, spec) and call.root.id == self.root_of(spec).id

    def earlier_calls(self, spec: TaskSpec) -> list[RecordedCall]:
        """Returns the writes and denials of earlier attempts. An item is not given other items' calls."""
        item = self.root_of(spec).item
        if item is None:
            calls = [*self.writes, *self.denials]
        else:
            calls = [*self._by_item[None], *self._by_item[item]]
        return [c for c in calls if c.task.scope == spec.scope and self.is_of_earlier_attempt(c, spec)]

    def equal_writes(self, tool: Tool, spellings: list[Any], seal: Seal | None) -> list[Write]:
        """Returns the writes whose arguments, as asked for or as sent, equal one of `spellings`."""
        return self._writes[tool.name].matching(tool, spellings, seal)

    def is_overtaken(self, write: Write, spec: TaskSpec) -> bool:
        """Returns whether this work has made another write since, so that a repeat may be intended."""
        root = self.root_of(spec)
        return not write.is_inherited and any(
            later.root.item == root.item
            and (later.effect, later.task.round) == ("write", spec.round)
            and (later.was_made and not later.is_inherited and later.task.id != write.task.id)
            and int(later.id) > int(write.id)
            for id in (root.id, *root.needs)
            for later in self._by_root.get(id, ())
        )

    def write_in_doubt(self, spec: TaskSpec, tool: Tool, equal: list[Write]) -> Write | None:
        """Returns a write that may have happened, and that a call of `tool` by this task might repeat."""
        own = [w for w in equal if self.is_own(w, spec) or self.is_of_earlier_attempt(w, spec)]
        if settled := [write for write in own if write.was_made or write.is_in_doubt]:
            return settled[-1] if settled[-1].is_in_doubt else None
        if spec.is_workflow and not spec.code:  # unlike a model, a workflow does not reword its retries
            return None
        root, doubts = self.root_of(spec), self._doubts[tool.name]
        if root.id in doubts or root.is_item:  # one item in doubt must not hold up a thousand others
            return doubts.get(root.id)
        return next((write for write in doubts.values() if self._comes_before(write, spec)), None)

    def left_by_failed_child(self, spec: TaskSpec, equal: list[Write]) -> Write | None:
        """Returns the latest of the equal writes, if it may stand and a workflow's child failed after it."""
        last = next((write for write in reversed(equal) if not write.is_known_to_have_failed), None)
        if not last or last.task.scope in (None, spec.scope) or (last.undo and last.undo.was_made):
            return None
        parts = (last.task.scope or "").split(".")
        scopes = (".".join(parts[:length]) for length in range(1, len(parts) + 1))
        return last if not self._failed_scopes.isdisjoint(scopes) else None

    def denial_of(
        self, spec: TaskSpec, tool: Tool, spellings: list[Any], seal: Seal | None, would_ask: bool
    ) -> Denial | None:
        """Returns the latest denial that covers this call, if there is one.

        The task that was told the reason may reword its call and ask again. For any other attempt, a call
        that differs only in free text is the same call.
        """
        denials = self._denials[tool.name]
        reworded = denials.matching(tool, spellings, seal, identity_without_prose) if would_ask else []
        found = denials.matching(tool, spellings, seal)
        found = found or [denial for denial in reworded if self.is_of_earlier_attempt(denial, spec)]
        return found[-1] if found else None

    def failures_of(self, spec: TaskSpec, tool: str, limit: int) -> int:
        """Returns how often the tool has failed in a row, as far as that counts against this task."""
        streaks = (self._streaks.get((scope, tool)) for scope in _fuse_scopes(self.root_of(spec)))
        return max((streak.in_round(spec.round, limit) for streak in streaks if streak), default=0)

    def _author_of(self, spec: TaskSpec) -> str | None:
        return spec.parent if spec.code and spec.id not in self._failed_programs else spec.id

    def _comes_before(self, call: RecordedCall, spec: TaskSpec) -> bool:
        """Returns whether an earlier plan made the call, or an earlier step, which may have run ahead."""
        is_of_earlier_step = call.root.is_step and call.root.id in self.root_of(spec).needs
        return call.task.scope == spec.scope and (call.task.round < spec.round or is_of_earlier_step)

    def _common_fields(self, task: str, call: str, tool: str, args: Any) -> dict[str, Any]:
        """Returns the fields that every `RecordedCall` has."""
        spec, asked = self._specs[task], self._asked.get((task, call), args)
        return {"task": spec, "root": self.root_of(spec), "tool": tool, "args": args, "asked": asked}

    def _add_request(self, task: str, data: ev.ToolRequested.Data) -> None:
        if "effect" not in data or "inherited" in data:
            return
        write = Write(
            **self._common_fields(task, data["call"], data["tool"], data["args"]),
            replaced=data.get("replaced", ()),
            sealed=data.get("sealed"),
            id=str(self.through),
            effect=data["effect"],
            idempotency_key=data.get("idempotency_key", ""),
            is_edited=(task, data["call"]) in self._edited,
            request=data,
        )
        self._requested[task, data["call"]] = self._by_id[write.id] = write
        self.writes.append(write)
        self._by_root[write.root.id].append(write)
        self._by_item[write.root.item].append(write)
        self._writes[write.tool].all.append(write)

    def _add_answer(self, task: str, answer: ApprovalAnswer) -> None:
        if answer.edited:
            self._edited.add((task, answer.call))
        if answer.denial and answer.answer != "withdrawn":
            recorded = self._common_fields(task, answer.call, answer.tool, answer.shown_args)
            denial = Denial(**recorded, replaced=answer.replaced, sealed=answer.sealed, reason=answer.denial)
            self.denials.append(denial)
            self._denials[denial.tool].all.append(denial)
            self._by_item[denial.root.item].append(denial)

    def _add_outcome(self, task: str, data: ev.CallOutcome) -> None:
        spec, tool, error = self._specs[task], data["tool"], data.get("error")
        code = error["code"] if error else None
        asked = self._asked.pop((task, data["call"]), None)
        write = self._requested.get((task, data["call"]))
        if (child := self._children.pop((task, data["call"]), None)) and error:
            self._failed_scopes.add(child)
        if code in DENIALS or (write and (error or write.is_edited)):
            self._add_deviation(spec)
        if write:
            write.is_settled = write.outcome is not None
            write.outcome, write.untrusted, write.ended_at = data, self._taints.get(task), self.through
            if write.task.parent:  # an undo that is a run of its own is for another run's writes
                self._link_undo(write)
            if write.is_in_doubt:
                self._doubts[tool][write.root.id] = write
            elif write.was_made:  # whoever let it through has looked into what was in doubt
                self._clear_doubts(write)
        if "forked" in data and data["forked"] in self._inherited:
            self._inherited[data["forked"]].is_reused_by_fork = True
        if code == "approval_denied":
            self.denied_in[spec.scope].add(spec.round)
        if code not in REFUSALS and "reused" not in data:
            self._update_streaks(self.root_of(spec), tool, error, asked)

    def _link_undo(self, undo: Write) -> None:
        if (undone := undo.request.get("undoes")) and (undo.was_made or undo.may_have_happened):
            self._by_id[undone["write"]].undo = undo

    def _add_deviation(self, spec: TaskSpec) -> None:
        self.deviated.add(spec.id)
        if above := spec.continues or (not spec.is_item and spec.parent):
            self._add_deviation(self._specs[above])

    def _clear_doubts(self, write: Write) -> None:
        doubts = self._doubts[write.tool]
        doubts.pop(write.root.id, None)
        if not write.root.is_item:
            for root in [root for root, doubt in doubts.items() if self._comes_before(doubt, write.task)]:
                del doubts[root]

    def _update_streaks(self, root: TaskSpec, tool: str, error: ev.Error | None, args: Any) -> None:
        """Extends the tool's failure streaks, which the fuses read, or ends them on a success."""
        for scope in _fuse_scopes(root):
            streak = self._streaks.pop((scope, tool), _Streak())
            if not error:
                continue
            # An error that changes with the call is the tool's feedback, or one item's own, and no outage.
            is_feedback, is_across_items = error["code"] == ToolError.code, root.is_item and scope != root.id
            message = _without_serials(error["message"], args)
            is_new = (is_feedback or is_across_items) and message != streak.message
            weight = _ITEM_FEEDBACK_WEIGHT if is_feedback and is_across_items else 1
            count = round(weight + (0 if is_new else streak.count), 1)
            self._streaks[scope, tool] = _Streak(count, message, max(root.round, streak.round))


def _without_serials(message: str, args: Any) -> str:
    """Strips numbers that the call did not supply, such as a request ID, so that errors compare equal."""
    given = set(_WORD.findall(str(args)))
    return _WORD.sub(lambda m: "" if re.search(r"\d", m[0]) and m[0] not in given else m[0], message)


def _fuse_scopes(root: TaskSpec) -> tuple[str, ...]:
    """Returns where failures count: in the task, and in its whole run or its scope under a workflow.

    A map of plain calls uses `tolerate` instead.
    """
    return (root.id,) if root.is_item and root.tool else (root.id, f"/{root.scope}")
