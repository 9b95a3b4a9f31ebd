"""Holds a call against its run's ledger, so that no write is made twice and nobody is asked twice."""

from collections.abc import Mapping
from dataclasses import dataclass

from ...errors import ToolError
from ...tools.definition import Tool
from ..agent import Agent
from ..journal.ledger import Ledger, Write
from ..redaction.rewrites import Seal, meaning_of
from ..schema.commands import ClaimedTask
from ..schema.messages import ToolCall
from ..store.runs.ledgers import Ledgers
from .gate import PolicyRuling


@dataclass(frozen=True)
class RepeatCheck:
    """What the run's past means for a call. With no field set, the call is new."""

    made: Write | None = None
    """The write whose recorded result answers the call, which is then not run."""
    question: str | None = None
    """Why a person must approve the call."""
    idempotency_key: str | None = None
    """The key of the call that this one is another attempt at."""


class RepeatGuard:
    def __init__(self, claim: ClaimedTask, ledgers: Ledgers, agents: Mapping[str, Agent]) -> None:
        self._claim = claim
        self._ledgers = ledgers
        self._agents = agents

    async def check(
        self, ledger: Ledger, call: ToolCall, tool: Tool, ruling: PolicyRuling, seal: Seal | None
    ) -> RepeatCheck:
        """Raises `ToolError` if a person has denied the call."""
        spec, spellings = self._claim.spec, [call.arguments, ruling.args]
        if ruling.changes:  # an earlier Triga recorded the arguments as they were sent
            spellings += meaning_of(ruling.args, ruling.changes), ruling.sent
        equal = ledger.equal_writes(tool, spellings, seal)
        repeat = await self._of_writes(ledger, call, tool, equal)
        would_ask = bool(ruling.questions or repeat.question)
        if not repeat.made and (denial := ledger.denial_of(spec, tool, spellings, seal, would_ask)):
            message = f"{tool.name} was not run, and nobody is asked about it again. {denial.reason}"
            raise ToolError(message, code="approval_denied")
        return repeat

    async def _of_writes(self, ledger: Ledger, call: ToolCall, tool: Tool, equal: list[Write]) -> RepeatCheck:
        if (
            tool.options.effect == "read" or tool.keeps_taints
        ):  # Triga's own notes and facts are safe to set again
            return RepeatCheck()
        spec, name, is_fork = self._claim.spec, tool.name, bool(self._claim.submission.fork)
        made = [write for write in equal if write.was_made and ledger.is_of_earlier_attempt(write, spec)]
        root = ledger.root_of(spec)
        attempt = root.parent or spec.id  # the items of a map share what the earlier map made
        is_idempotent = tool.options.effect == "idempotent"
        stands_for = [
            write
            for write in made
            if self._may_stand_for(write, tool) and (is_idempotent or not ledger.is_overtaken(write, spec))
        ]
        earlier = await self._ledgers.claim(f"{self._claim.item}/{call.id}", attempt, stands_for)
        if earlier and (is_fork or not is_idempotent):
            return RepeatCheck(made=earlier)
        question = f"This run is a fork, and the first run made no such call of {name}." if is_fork else None
        doubt = ledger.doubt_about(spec, tool, equal)
        if is_idempotent:
            same = earlier or next((write for write in equal if write is doubt), None)
            return RepeatCheck(question=question, idempotency_key=same and same.idempotency_key)
        if doubt:
            question = (
                f"An earlier call of {name} may have taken effect before it failed: {doubt.error['message']}"
            )
        elif made:
            question = (
                f"Task {made[-1].task.id} has made this very call of {name}, and this would make it again."
            )
        timed_out = (w for w in equal if w.task.id == spec.id and w.error["code"] == "tool_timeout")
        return RepeatCheck(
            question=question, idempotency_key=next((w.idempotency_key for w in timed_out), None)
        )

    def _may_stand_for(self, write: Write, tool: Tool) -> bool:
        """Where that is not sure, a person is asked."""
        spec, agent = self._claim.spec, self._agents.get(write.task.agent)
        theirs = agent and agent.tools.get(tool.name)
        if not isinstance(theirs, Tool) or (theirs.source or theirs.function) != (
            tool.source or tool.function
        ):
            return False  # two agents may have different tools of one name
        # A planned call that is tried again has no model to say that its neighbour's write is not its own.
        return not (spec.tool and spec.supersedes) or _name_of(write.root.id) in map(
            _name_of, spec.supersedes
        )


def _name_of(task_id: str) -> str:
    return task_id.partition("~")[0]
