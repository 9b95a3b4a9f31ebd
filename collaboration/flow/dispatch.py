"""Puts a workflow's calls, children and undos to the same policies as a model's calls."""

import hashlib
from dataclasses import replace
from typing import Any

from ...errors import ToolError
from ...runtime.context.task_config import TaskConfig
from ...runtime.journal.approvals import ApprovalAnswer
from ...runtime.journal.conversation import Conversation
from ...runtime.journal.ledger import Ledger
from ...runtime.loop.dispatch import CallAction, Dispatcher, visible_args
from ...runtime.policy.gate import PolicyRuling
from ...runtime.policy.repeats import RepeatCheck
from ...runtime.redaction.rewrites import Changes
from ...runtime.schema import events as ev
from ...runtime.schema.commands import NewCall
from ...runtime.schema.messages import ToolCall
from ...runtime.schema.questions import Question
from ...runtime.schema.runs import TaskSpec
from ...tools.approval import Approval, confirmation_of
from ...tools.definition import Tool
from ..task_context import TaskContext
from ..team import Team
from ..workflow import Workflow
from .execution import Execution
from .steps import Step, Undo

MAX_NESTING = 20


class StepDispatcher(Dispatcher):
    """Decides one step. It is given a conversation of that step alone, so its work does not grow."""

    def __init__(
        self, context: TaskContext, config: TaskConfig, step: Step, id: str, execution: Execution
    ) -> None:
        taint = [ev.TaskTainted(data={"source": step.untrusted})] if step.untrusted else []
        conversation = Conversation([*taint, step.planned_as(id), *step.approvals])
        super().__init__(context.claim, conversation, config, context.store)
        self.call, self.agent = conversation.calls[id], config.agent.name
        self._step, self._execution = step, execution
        self._failed = execution.failed.get(step.key, ())

    async def action(self) -> CallAction:
        action, claim = self._step.action, self._claim
        # A write may repeat one of a fork's original run, of a program's agent, or of a failed child.
        may_repeat = (
            claim.submission.fork
            or claim.spec.code
            or self._execution.has_failed_child
            or (claim.has_setbacks and claim.spec.parent)
        )
        is_write = isinstance(action, Tool) and action.options.effect != "read"
        ledger = await self._read_ledger().read() if is_write and may_repeat else None
        return await self.action_for(self.call, self._config.rules.limits.timeout, ledger)

    async def _check_repeat(
        self, call: ToolCall, callee: Any, ruling: PolicyRuling, ledger: Ledger | None
    ) -> RepeatCheck:
        """Also asks a person before the code retries a write that may have taken effect."""
        repeat = await super()._check_repeat(call, callee, ruling, ledger)
        if not self._failed or repeat.made or repeat.approval_reason:
            return repeat
        ledger = await self._read_ledger().read()
        writes = filter(None, (ledger.write_of(self._claim.task_id, id) for id in self._failed))
        doubt = next((write for write in writes if not write.is_known_to_have_failed), None)
        if doubt and doubt.effect == "write":
            reason = f"An equal call of {doubt.tool} failed or was given up, and may have taken effect."
            self._gate.require_approval(ruling, reason, confirmation_of(callee.options.approval))
            return repeat
        return RepeatCheck(idempotency_key=doubt and doubt.idempotency_key)

    def _callee(self, call: ToolCall) -> Any:
        return self._step.action

    def _skip_after_failed_write(self, callee: Any, ledger: Ledger | None) -> None:
        """Skips nothing, since the code sees each result before it goes on."""

    def _target(self, call: ToolCall, callee: Any, ruling: PolicyRuling) -> Tool | TaskSpec | Question:
        parent = self._claim.spec
        if isinstance(callee, Tool) or parent.code:
            return super()._target(call, callee, ruling)
        if parent.id.count(".") // 2 >= MAX_NESTING:
            raise ToolError(f"Workflows may lie only {MAX_NESTING} deep.", code="depth_limit")
        id, sent = self._child_id(call), visible_args(ruling)
        return TaskSpec(
            id=id,
            role="plan" if isinstance(callee, Team) else "execute",
            agent=callee.planner.name if isinstance(callee, Team) else callee.name,
            is_workflow=isinstance(callee, Workflow),
            entry=callee.name,
            instruction=str(sent["task"]),
            input=sent.get("input"),
            parent=parent.id,
            scope=id,
            data_scope=ruling.data_scope,
        )

    def _child_id(self, call: ToolCall) -> str:
        return f"{self._claim.spec.id}.{call.name}.{int(call.id.removeprefix('step'))}"

    def _idempotency_key(self, call: ToolCall) -> str:
        """The key covers the arguments, since after a restore the step of this ID may be another."""
        return hashlib.sha256(f"{self._claim.item}/{call.id} {self._step.key}".encode()).hexdigest()[:32]


class UndoDispatcher(StepDispatcher):
    """Decides the undo of a write. It gets the arguments and the data scope that policies gave the write."""

    def __init__(
        self, context: TaskContext, config: TaskConfig, step: Step, id: str, execution: Execution, undo: Undo
    ) -> None:
        super().__init__(context, replace(config, agent=undo.agent), step, id, execution)
        self._undo = undo
        self._data_scope = undo.write.request.get("data_scope", {})

    async def action(self) -> CallAction:
        action, write = await super().action(), self._undo.write
        undone = ev.Undone(write=write.id, result=write.result, idempotency_key=write.idempotency_key)
        return replace(action, undoes=undone) if isinstance(action, NewCall) else action

    def _callee(self, call: ToolCall) -> Any:
        return self._undo.tool

    async def _ruling_for(
        self, call: ToolCall, callee: Any, edit: ApprovalAnswer | None, changes: Changes
    ) -> PolicyRuling:
        sealed = self._undo.write.sealed
        rewritten = (await self._get_seal()).open(sealed) if sealed else {}
        if rewritten is None:
            message = f"The arguments of {self._undo.write.tool} cannot be read, since seal-key has changed."
            raise ToolError(message, code="policy_failed")
        return await super()._ruling_for(call, callee, edit, rewritten | changes)

    async def _check_repeat(
        self, call: ToolCall, callee: Any, ruling: PolicyRuling, ledger: Ledger | None
    ) -> RepeatCheck:
        """Compares nothing, since an undo names its write. Whoever had to approve that approves its undo."""
        write = self._undo.write
        if self._undo.doubt:
            self._gate.require_approval(ruling, self._undo.doubt, confirmation_of(None))
        for approver, may_be_self in (
            write.request.get("signed", ()) if self._claim.submission.undoing else ()
        ):
            if approver:
                terms = confirmation_of(Approval(approver=approver, self_approval=may_be_self))
                self._gate.require_approval(
                    ruling, f"{write.tool} needed approval, and so does its undo.", terms
                )
        return RepeatCheck()
