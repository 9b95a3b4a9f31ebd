"""Puts one call to every policy. It fails closed: a policy that raises or hangs has denied the call."""

import asyncio
import logging
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from ...errors import ToolError
from ...secrecy.masking import hiding, without_secrets
from ...tools.approval import Approval, confirmation_of
from ...tools.checks import place_of
from ...tools.definition import Tool
from ...tools.files import FileStore
from ...tools.identity import EVERY_SCOPE
from ...tools.taint import Taint
from ...utils.threads import consult, in_thread
from ..agent import Agent
from ..redaction.logs import at_hand
from ..redaction.rewrites import Changes, secrets_added
from ..schema.commands import Claim, Submission
from .verdicts import Call, DataScope, Interceptor, Verdict, narrowed

log = logging.getLogger(__name__)

PATIENCE = 10.0

Signer = tuple[str | None, bool]
"""Who must approve: a scope or the run's user, and whether that user may do so with the scope."""


@dataclass
class PolicyRuling:
    args: dict[str, Any]
    """As the model or an approver gave them. Only these are recorded and shown."""
    data_scope: DataScope
    untrusted: str | None
    changes: Changes = field(default_factory=dict)
    questions: list[tuple[str, Approval]] = field(default_factory=list)

    @property
    def sent(self) -> dict[str, Any]:
        return self.args | self.changes

    def unapproved(self, signed: Collection[Signer]) -> tuple[str, Approval] | None:
        """The next approval that is needed, with every reason for which its approver is asked."""
        if not (open := [each for each in self.questions if signer_of(each[1]) not in signed]):
            return None
        reasons = (reason for reason, approval in open if signer_of(approval) == signer_of(open[0][1]))
        return " ".join(reasons), open[0][1]


def signer_of(approval: Approval) -> Signer:
    return approval.approver, bool(approval.self_approval)


class Gate:
    def __init__(
        self, interceptors: Sequence[Interceptor], files: FileStore, submission: Submission, claim: Claim
    ) -> None:
        self._interceptors = interceptors
        self._files = files
        self._submission = submission
        self._claim = claim
        self.quotable = Taint()
        """What untrusted file the last call's validators and policies had, and its refusal may quote."""

    async def rule(
        self, agent: Agent, callee: Tool | Agent, ruling: PolicyRuling, *, is_final: bool = False
    ) -> None:
        """Completes `ruling`, or raises `ToolError` to refuse. A call that `is_final` is not rewritten."""
        self.quotable = Taint()
        if not self._submission.has(scope := callee.requires):
            message = f"{callee.name} was not run: it needs the scope {scope!r}, which the user lacks."
            raise ToolError(message, code="forbidden")
        approval = callee.options.approval if isinstance(callee, Tool) else None
        # A call that acts is always bound, since only that finds a marked file however its ID is spelled.
        if not (self._interceptors or approval or _acts(callee)):
            return
        before = at_hand.set(ruling.sent)
        try:
            await self._consult_all(agent, callee, ruling, is_final)
        finally:
            at_hand.reset(before)

    def add_question(self, ruling: PolicyRuling, reason: str, approval: Approval) -> None:
        """Where an approver is named, only the local user approves their own call unless the app says so."""
        if approval.self_approval is None:
            is_allowed = approval.approver is None or self._submission.has(EVERY_SCOPE)
            approval = replace(approval, self_approval=is_allowed)
        ruling.questions.append((reason, approval))

    async def _consult_all(
        self, agent: Agent, callee: Tool | Agent, ruling: PolicyRuling, is_final: bool
    ) -> None:
        call, verdicts, is_rewritten = await self._describe(agent, callee, ruling), [], False
        for interceptor in self._interceptors:
            verdicts.append(verdict := await self._ask(interceptor, call, ruling, _as_verdict))
            if verdict.denial is not None:
                raise ToolError(f"{callee.name} was not run. {_told(verdict.denial, ruling)}", code="denied")
            if not is_final and (changed := ruling.sent | verdict.changes) != ruling.sent:
                ruling.changes, is_rewritten = _differing(changed, ruling.args), True
                call = await self._describe(agent, callee, ruling)
        if is_rewritten:  # what was said of other arguments counts for nothing
            return await self._consult_all(agent, callee, ruling, is_final=True)
        for verdict in verdicts:
            if verdict.question:
                self.add_question(ruling, _told(verdict.question[0], ruling), verdict.question[1])
            ruling.data_scope = narrowed(ruling.data_scope, verdict.data_scope)
        is_vouched_for = any(verdict.despite_untrusted for verdict in verdicts)
        approval = callee.options.approval if isinstance(callee, Tool) else None
        if approval and (approval.when is None or await self._ask(approval.when, call, ruling, bool)):
            self.add_question(ruling, f"{callee.name} needs approval.", approval)
        if ruling.untrusted and _acts(callee) and not is_vouched_for:
            reason = (
                f"{callee.name} was asked for after the model read untrusted content: {ruling.untrusted}."
            )
            self.add_question(ruling, reason, confirmation_of(approval))
        return None

    async def _describe(self, agent: Agent, callee: Tool | Agent, ruling: PolicyRuling) -> Call:
        """Policies see what the tool would, so that no spelling of an argument gets past them."""
        values, submission = ruling.sent, self._submission
        if isinstance(callee, Tool):
            taint = Taint(ruling.untrusted)
            files = self._files.of(submission, taint, uploads=self.quotable)
            try:
                values = await in_thread(_repair, callee, ruling, files)
            finally:
                self.quotable.add(taint.source)
            ruling.untrusted = taint.source
        return Call(
            tool=callee.name,
            args=values,
            effect=callee.options.effect if isinstance(callee, Tool) else "delegate",
            agent=agent.name,
            user=submission.user,
            tenant=submission.tenant,
            scopes=submission.scopes,
            goal=submission.goal,
            run_id=self._claim.run_id,
            trace_id=self._claim.trace_id,
            untrusted=ruling.untrusted,
        )

    async def _ask(
        self, policy: Interceptor, call: Call, ruling: PolicyRuling, read: Callable[[Any], Any]
    ) -> Any:
        at_hand.set(ruling.sent)
        with hiding(secrets_added(ruling.args, ruling.changes)):
            try:
                async with asyncio.timeout(PATIENCE):
                    return read(await consult(policy, call))
            except (Exception, SystemExit):
                place = place_of(policy)
                log.warning("The policy at %s failed (trace %s)", place, call.trace_id, exc_info=True)
                message = f"{call.tool} was not run, because a policy gave no verdict on it."
                raise ToolError(message, code="policy_failed") from None


def _told(reason: str, ruling: PolicyRuling) -> str:
    """A policy's reason may quote an exception, or the arguments as another policy has rewritten them."""
    with hiding(secrets_added(ruling.args, ruling.changes)):
        return without_secrets(reason)


def _acts(callee: Tool | Agent) -> bool:
    """A sub-agent inherits the mark, and Triga's own memory keeps it, so neither needs a person."""
    return isinstance(callee, Tool) and callee.options.effect != "read" and not callee.keeps_taints


def _repair(tool: Tool, ruling: PolicyRuling, files: FileStore) -> dict[str, Any]:
    """Mends the ruling's arguments or its changes, and returns the values that the tool would get."""
    if not ruling.changes:
        ruling.args, values = bind(tool, ruling.args, files)
        return values
    try:
        sent, values = bind(tool, ruling.sent, files)
    except ToolError:  # its text quotes the values
        message = (
            f"{tool.name} was not run: it does not take its arguments as a policy has rewritten them "
            f"({', '.join(ruling.changes)}). Correct the interceptor."
        )
        raise ToolError(message, code="bad_arguments") from None
    ruling.changes = _differing(dict.fromkeys(ruling.args) | sent, ruling.args)
    return values


def _differing(sent: dict[str, Any], args: dict[str, Any]) -> Changes:
    return {name: value for name, value in sent.items() if name not in args or args[name] != value}


def bind(tool: Tool, args: dict[str, Any], files: FileStore) -> tuple[dict[str, Any], dict[str, Any]]:
    try:
        return tool.signature.repair_and_bind(args, files)
    except ToolError:
        raise
    except Exception as error:  # from a validator of the user's own
        message = f"{tool.name} was not run, because checking its arguments raised {type(error).__name__}."
        raise ToolError(message, code="bad_arguments") from None


def _as_verdict(said: Any) -> Verdict:
    if not isinstance(said, Verdict | None):
        raise TypeError(f"An interceptor returns a Verdict or None, not {type(said).__name__}")
    return said or Verdict()
