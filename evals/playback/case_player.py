"""One performance of a case: it speaks for model, tools and people, and notes what it is shown."""

import asyncio
from collections import defaultdict
from dataclasses import astuple, dataclass, field, replace
from typing import Any

from ...control_plane.versions.blueprint import Blueprint
from ...errors import ModelError
from ...runtime.context.window import lines_of, tokens_in
from ...runtime.redaction.rewrites import Changes, Seal, secrets_added
from ...runtime.schema.commands import ClaimedCall
from ...runtime.schema.messages import ModelSource, Reply, Request, TextSink, Tokens, ToolCall
from ...runtime.schema.runs import Decision
from ...secrecy.masking import hide
from ...tools.results import to_text
from ..cases.case import NO_RECORDING, Approval, Call, Case, Task
from ..cases.history import history_in
from .matching import Recordings, identity_of

_OF_THE_MODEL = ("model_", "rate_limited", "breaker_open", "script_ended", "task_timeout")
_WAIT_FOR_STOP = 10  # seconds


class CasePlayer:
    def __init__(self, case: Case, blueprint: Blueprint, seal: Seal) -> None:
        self.case = case
        self._seal = seal
        calls = (call for task in case.tasks.values() for call in task.calls)
        self.reveal = None if any(call.replaced for call in calls) else self._revealed
        """A case that names no replaced argument is held against what its tools are really sent."""
        self.history = history_in(case)
        self.requests: defaultdict[str, dict[int, Request]] = defaultdict(dict)
        """What the model was sent, by task and turn."""
        self.prompt_tokens = 0
        self._blueprint = blueprint
        self._results = Recordings[Call]()
        self._approvals = Recordings[Approval]()
        for id, task in case.tasks.items():
            for call in task.calls:
                if not call.refusal:
                    self._results.add(id, self._identity(task.agent, call.tool, call.final_args), call)
                own = call.args
                for approval in call.approvals:
                    shown = call.args if approval.args is None else approval.args
                    for identity in {self._identity(task.agent, call.tool, args) for args in (shown, own)}:
                        self._approvals.add(id, identity, approval)
                    if isinstance(own, dict) and isinstance(approval.value, dict):
                        own = own | approval.value

    def outcome_of(self, claim: ClaimedCall) -> Call | None:
        args = claim.args | (self.reveal(claim.sealed) if self.reveal and claim.sealed else {})
        return self._results.take(claim.task_id, self._identity(claim.agent, claim.tool, args))

    def answer_to(self, decision: Decision) -> tuple[str, Any]:
        task = decision.task or ""
        identity = self._identity(decision.agent or "", decision.tool or "", decision.args)
        if decision.kind == "question":
            asked = self._results.take(task, identity)
            return "reply", asked.result if asked else "The case has no recorded reply to this question."
        if decision.kind != "approval":
            return "fail", None
        given = self._approvals.take(task, identity)
        return (given.answer, given.value) if given else ("deny", "The case has no recorded approval of it.")

    async def reply_to(self, request: Request, model: str) -> Reply:
        fixed = to_text([request.instructions, request.output_schema, list(map(astuple, request.tools))])
        self.prompt_tokens += sum(map(tokens_in, [fixed, *lines_of(request.messages)]))
        task = self.case.tasks.get(request.task) or Task(agent=request.agent)
        if request.role == "summarise":
            so_far = task.turns[: len(self.requests[request.task]) + 1]
            summaries = [self.case.summary, *(turn.summary for turn in so_far)]
            return Reply(model=model, text=next(filter(None, reversed(summaries)), "(None was recorded.)"))
        self.requests[request.task][request.turn] = request
        if request.turn > len(task.turns):
            raise await _why_there_is_no_reply(task, request)
        turn = task.turns[request.turn - 1]
        calls = [ToolCall(name=call.tool, arguments=call.args) for call in turn.calls]
        tokens = Tokens(**dict(turn.tokens))
        return Reply(model=model, text=turn.text, calls=calls, tokens=tokens, cut_short=turn.cut_short)

    def _revealed(self, sealed: str) -> Changes:
        """They may be quoted in a report, so they lose each secret that the case does not hold itself."""
        secrets = secrets_added(self.case.to_dict(), changes := self._seal.open(sealed) or {})
        return hide(changes, secrets)

    def _identity(self, agent: str, tool: str, args: Any) -> str:
        return identity_of(self._blueprint, agent, tool, args)


async def _why_there_is_no_reply(task: Task, request: Request) -> ModelError:
    if task.error and task.error.code.startswith(_OF_THE_MODEL):
        return ModelError(task.error.message, code=task.error.code)
    if task.error and task.error.code == "cancelled":  # another task stopped the run, and should again
        await asyncio.sleep(_WAIT_FOR_STOP)
    told = request.messages[-1].text
    return ModelError(
        f"The case has no reply {request.turn}. It was last told: {told:.300}", code=NO_RECORDING
    )


@dataclass(frozen=True, eq=False)
class RecordedModel:
    """Has the window and the prices of the model that it stands for, and needs neither key nor server."""

    take: CasePlayer = field(repr=False)
    like: ModelSource
    address: str
    """Its own for each task, so that no recorded failure opens a breaker for another."""
    rates = None, None

    @property
    def name(self) -> str:
        return self.like.name

    @property
    def window(self) -> int:
        return self.like.window

    @property
    def instructions(self) -> str:
        return self.like.instructions

    @property
    def max_tokens(self) -> int | None:
        return self.like.max_tokens

    def cost_of(self, tokens: Tokens) -> float | None:
        return self.like.cost_of(tokens)

    def check(self) -> None:
        """It needs no key."""

    def connect(self) -> "RecordedModel":
        return self

    async def probe(self) -> None:
        """It is always well."""

    async def aclose(self) -> None:
        """It holds no connection."""

    async def complete(self, request: Request, sink: TextSink) -> Reply:
        if self.instructions:
            request = replace(request, instructions=f"{request.instructions}\n\n{self.instructions}".lstrip())
        return await self.take.reply_to(request, self.name)
