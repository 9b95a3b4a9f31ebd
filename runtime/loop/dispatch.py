"""Turns a call that a model asked for into an order for the store: to make it, or to ask a person."""

import functools
import hashlib
from collections.abc import Sequence

from ...errors import ToolError
from ...secrecy.masking import forms_of, hide
from ...tools.approval import confirmation_of
from ...tools.definition import Tool
from ..agent import Agent, only_reads, tool_specs
from ..context.task_config import TaskConfig
from ..journal.approvals import ApprovalAnswer
from ..journal.conversation import Conversation
from ..journal.ledger import Ledger, Write
from ..policy.gate import Gate, PolicyRuling, Signer
from ..policy.repeats import RepeatCheck, RepeatGuard
from ..redaction.rewrites import Changes, Seal, meaning_of, secrets_added, without_credentials
from ..schema.commands import CallGrant, ClaimedTask, NewApproval, NewCall, Rewrite
from ..schema.messages import ToolCall
from ..schema.questions import Question, ask_user
from ..schema.runs import Failure, TaskSpec
from ..store.store import Store
from .steps import broken_premise


class WrongEdit(Exception):
    """An approver changed a call's arguments to ones that its tool does not take."""


CallAction = NewCall | NewApproval | Write | Failure
"""A `Write` is one that the run has made already, and whose result answers the call."""


class Dispatcher:
    def __init__(
        self, claim: ClaimedTask, conversation: Conversation, config: TaskConfig, store: Store
    ) -> None:
        self._claim = claim
        self._conversation = conversation
        self._config = config
        self._gate = Gate(config.rules.policies.interceptors, store.files, claim.submission, claim)
        self._repeats = RepeatGuard(claim, store.ledgers, config.rules.agents)
        self._secret = store.secret
        self._seal: Seal | None = None
        self._read_ledger = functools.cache(lambda: store.ledgers.of(claim))

    @property
    def quotable(self) -> str | None:
        """What untrusted file the refusal of the last call may quote."""
        return self._gate.quotable.source

    async def ledger(self, calls: Sequence[ToolCall]) -> Ledger | None:
        """Returns the run's ledger, unless nothing in it can bear on the calls, as in most runs."""
        claim, conversation, tools = self._claim, self._conversation, self._config.agent.tools
        spec = claim.spec
        has_setbacks = any(code for _, _, code in conversation.outcomes)
        has_setbacks = has_setbacks or (claim.has_setbacks and not (spec.is_item and spec.tool))
        has_delegated = any(
            isinstance(tools.get(result.call.name), Agent) for _, result, _ in conversation.outcomes
        )
        follows_others = spec.follows_others or has_delegated or claim.submission.fork
        would_write = any(not only_reads(tools[call.name]) for call in calls if call.name in tools)
        return await self._read_ledger().read() if has_setbacks or (follows_others and would_write) else None

    async def action_for(self, call: ToolCall, seconds_left: float, ledger: Ledger | None) -> CallAction:
        """A call that has waited for a person comes here again, and so meets every policy again."""
        try:
            callee, agent = self._callee(call), self._config.agent
            ruling, signed = await self._rule(call, callee)
            self._check_premise(callee, ledger)
            repeat = await self._check_repeat(call, callee, ruling, ledger)
            if repeat.made:
                return repeat.made
            rewrite = await self._rewrite(ruling.changes)
            if question := ruling.unapproved(signed):
                replaced = rewrite and f"A policy replaces these arguments: {', '.join(rewrite.replaced)}."
                reason = " ".join(filter(None, [question[0], replaced, self._conversation.why_voided]))
                return NewApproval(
                    call.id, agent.name, callee.name, ruling.args, reason, question[1], rewrite
                )
            needed = [signer for signer in signed if ruling.unapproved(set(signed) - {signer})]
            grant = CallGrant(ruling.untrusted, ruling.data_scope, needed)
            is_guarded = bool(self._config.rules.policies.interceptors)
            target, timeout = self._target(call, callee, ruling), seconds_left
            if isinstance(target, Tool):
                timeout = min(target.options.timeout or seconds_left, seconds_left)
            key = repeat.idempotency_key or self._idempotency_key(call)
            return NewCall(call.id, agent.name, ruling.args, key, target, timeout, grant, is_guarded, rewrite)
        except ToolError as refusal:
            return Failure(code=refusal.code, message=refusal.message)

    def _check_premise(self, callee: Tool | Agent, ledger: Ledger | None) -> None:
        """The model asked for a write believing that those before it in its turn would be made."""

        def is_upset(call: ToolCall) -> bool:
            return ledger is not None and self._child_id(call) in ledger.upset

        turn = self._conversation.turns[-1]
        why = not only_reads(callee) and broken_premise(turn, self._config.agent, is_upset)
        if why:
            message = f"{callee.name} was not run, because {why}. Call it again if it is still right."
            raise ToolError(message, code="skipped")

    async def _check_repeat(
        self, call: ToolCall, callee: Tool | Agent, ruling: PolicyRuling, ledger: Ledger | None
    ) -> RepeatCheck:
        """Adds to the ruling any approval that the run's past calls for."""
        if not isinstance(callee, Tool) or not (ledger or ruling.questions):
            return RepeatCheck()
        # Before a person is asked, the ledger is always read, since another task may just have asked them.
        ledger = ledger or await self._read_ledger().read()
        seal = await self._get_seal() if self._config.rules.policies.interceptors else None
        repeat = await self._repeats.check(ledger, call, callee, ruling, seal)
        if repeat.question:
            self._gate.add_question(ruling, repeat.question, confirmation_of(callee.options.approval))
        return repeat

    def _callee(self, call: ToolCall) -> Tool | Agent:
        if callee := self._config.agent.tools.get(call.name):
            return callee
        offered = (
            ", ".join(spec.name for spec in tool_specs(self._config.agent, self._config.rules.caller))
            or "none"
        )
        raise ToolError(f"There is no tool {call.name!r:.80}. You have: {offered}.", code="unknown_tool")

    async def _rule(self, call: ToolCall, callee: Tool | Agent) -> tuple[PolicyRuling, list[Signer]]:
        """Also returns who has approved exactly the arguments that would be sent."""
        if not isinstance(call.arguments, dict):
            raise _bad_arguments("They must be one JSON object.")
        answers = self._conversation.approvals.get(call.id, [])
        if answers and (denial := answers[-1].denial):
            raise ToolError(f"{call.name} was not run. {denial}", code="approval_denied")
        edit = next((answer for answer in reversed(answers) if answer.edited), None)
        ruling = await self._consult(call, callee, edit, {})
        signed = await self._signers(answers, edit, ruling)
        if edit and not signed and (kept := without_credentials(await self._changes_in(edit) or {})):
            # An edit is of the call as it was rewritten, so it stands if the policies leave that as it is.
            as_edited = await self._consult(call, callee, edit, kept)
            if signed := await self._signers(answers, edit, as_edited):
                return as_edited, signed
        return ruling, signed

    async def _consult(
        self, call: ToolCall, callee: Tool | Agent, edit: ApprovalAnswer | None, changes: Changes
    ) -> PolicyRuling:
        assert isinstance(call.arguments, dict)
        proposed, untrusted = edit.args if edit else call.arguments, self._conversation.turns[-1].untrusted
        ruling = PolicyRuling(proposed, self._claim.spec.data_scope, untrusted, changes)
        try:
            await self._gate.rule(self._config.agent, callee, ruling)
        except ToolError as refusal:
            if edit and refusal.code == "bad_arguments":
                raise WrongEdit(refusal.message) from None
            raise
        return ruling

    async def _signers(
        self, answers: list[ApprovalAnswer], edit: ApprovalAnswer | None, ruling: PolicyRuling
    ) -> list[Signer]:
        """An approval outlasts a new credential, and no other change to what the tool is sent."""
        stands = []
        for answer in answers:
            if (changes := await self._changes_in(answer)) is None:
                continue
            # An edit may have been repaired since, as a model's arguments would be.
            approved = (ruling.args if answer is edit else answer.args) | changes
            added = {name: approved[name] for name in ruling.changes if name in approved}
            if meaning_of(approved, added) == meaning_of(ruling.args, ruling.changes):
                stands.append(answer)
        # Another person's approval counts also where the run's user may not give one.
        by_others = [(a.signer[0], False) for a in stands if a.by != self._claim.submission.user]
        return list(dict.fromkeys([*(answer.signer for answer in stands), *by_others]))

    async def _changes_in(self, answer: ApprovalAnswer) -> Changes | None:
        """Returns those that the approver let stand, or None if they can no longer be read."""
        changes = (await self._get_seal()).open(answer.sealed) if answer.sealed else {}
        return changes and {name: value for name, value in changes.items() if name not in answer.edited}

    async def _rewrite(self, changes: Changes) -> Rewrite | None:
        return Rewrite(sorted(changes), (await self._get_seal()).close(changes)) if changes else None

    async def _get_seal(self) -> Seal:
        self._seal = self._seal or await Seal.under(self._secret)
        return self._seal

    def _target(
        self, call: ToolCall, callee: Tool | Agent, ruling: PolicyRuling
    ) -> Tool | TaskSpec | Question:
        if isinstance(callee, Tool):
            if callee.function is ask_user:
                return Question(callee.name, _text(ruling, "question", "what you want to know"))
            return callee
        parent, instruction = self._claim.spec, _text(ruling, "task", "what is to be done")
        if parent.depth >= (depth := self._config.rules.limits.depth):
            message = f"Sub-agents may lie only {depth} deep, so {callee.name} was not asked. Do without."
            raise ToolError(message, code="depth_limit")
        return TaskSpec(
            id=self._child_id(call),
            agent=callee.name,
            instruction=instruction,
            round=parent.round,
            parent=parent.id,
            depth=parent.depth + 1,
            data_scope=ruling.data_scope,
        )

    def _child_id(self, call: ToolCall) -> str:
        return f"{self._claim.spec.id}.{call.name}.{list(self._conversation.calls).index(call.id) + 1}"

    def _idempotency_key(self, call: ToolCall) -> str:
        """A model that repeats a timed-out call is retrying it, so the retry carries the same key."""
        timed_out = (result.call for _, result, code in self._conversation.outcomes if code == "tool_timeout")
        same = (old for old in timed_out if (old.name, old.arguments) == (call.name, call.arguments))
        return hashlib.sha256(f"{self._claim.item}/{next(same, call).id}".encode()).hexdigest()[:32]


def _text(ruling: PolicyRuling, name: str, meaning: str) -> str:
    """Its reader is a person or a model, who gets it as rewritten, but with no credential."""
    if isinstance(text := ruling.sent.get(name), str) and text.strip():
        secrets = secrets_added(ruling.args, ruling.changes)
        return hide(text, (form for secret in secrets for form in forms_of(secret)))
    raise _bad_arguments(f"{name}: say, as a string, {meaning}.")


def _bad_arguments(fault: str) -> ToolError:
    return ToolError(f"The tool was not run, because its arguments are wrong. {fault}", code="bad_arguments")
