"""Plays back a case's recorded model replies, tool results and human decisions for one run."""

import asyncio
import functools
from collections import defaultdict
from dataclasses import astuple, replace
from typing import Any

from ...control_plane.versions.blueprint import Blueprint
from ...errors import ModelError
from ...runtime.context.window import lines_of, tokens_in
from ...runtime.redaction.rewrites import Changes, Seal, secrets_added
from ...runtime.schema.commands import ClaimedCall
from ...runtime.schema.messages import ModelSource, Reply, Request, Sight, TextSink, Tokens, ToolCall
from ...runtime.schema.runs import Decision
from ...secrecy.masking import hide
from ...tools.results import to_text
from ..cases.case import NO_RECORDING, Approval, Call, Case, Task
from ..cases.history import history_in
from .matching import Recordings, identity_of
from .step_player import StepPlayer

_MODEL_ERROR_CODES = ("model_", "rate_limited", "breaker_open", "script_ended", "task_timeout")
_WAIT_FOR_STOP = 10  # seconds


class CasePlayer:
    """Answers one run's requests from its case, and records what the model is sent."""

    def __init__(self, case: Case, blueprint: Blueprint, seal: Seal, steps: StepPlayer | None) -> None:
        self.case = case
        self.steps = steps
        """Is set if the case has a workflow or a program."""
        self._seal = seal
        calls = (call for task in case.tasks.values() for call in task.calls)
        self.reveal = None if any(call.replaced for call in calls) else self._revealed
        """Set if the case names no replaced argument, and so is compared with what tools really receive."""
        self.history = history_in(case)
        self.requests: defaultdict[str, dict[int, Request]] = defaultdict(dict)
        """The requests to the model, by task and turn."""
        self.prompt_tokens = 0
        self._identity = functools.partial(identity_of, blueprint)
        self._results = Recordings[Call]()
        self._approvals = Recordings[Approval]()
        for id, task in case.tasks.items():
            for call in task.calls:
                if not call.refusal:
                    self._results.add(id, self._identity(task.agent, call.tool, call.final_args), call)
                edited = call.args
                for approval in call.approvals:
                    shown = call.args if approval.args is None else approval.args
                    for identity in {self._identity(task.agent, call.tool, args) for args in (shown, edited)}:
                        self._approvals.add(id, identity, approval)
                    if isinstance(edited, dict) and isinstance(approval.value, dict):
                        edited = edited | approval.value

    def id_of(self, task: str) -> str:
        """Returns the ID under which the case has a task of the run."""
        return self.steps.ids.of(task) if self.steps else task

    def outcome_of(self, claim: ClaimedCall) -> Call | None:
        args = claim.args | (self.reveal(claim.sealed) if self.reveal and claim.sealed else {})
        return self._results.take(self.id_of(claim.task_id), self._identity(claim.agent, claim.tool, args))

    def answer_to(self, decision: Decision) -> tuple[str, Any]:
        task = self.id_of(decision.task or "")
        identity = self._identity(decision.agent or "", decision.tool or "", decision.args)
        if decision.kind == "question":
            call = self._results.take(task, identity)
            return "reply", call.result if call else "The case has no recorded reply to this question."
        if decision.kind != "approval":
            return "fail", None
        given = self._approvals.take(task, identity)
        return (given.answer, given.value) if given else ("deny", "The case has no recorded approval of it.")

    async def reply_to(self, request: Request, model: str) -> Reply:
        request = replace(request, task=self.id_of(request.task))
        fixed = to_text([request.instructions, request.output_schema, list(map(astuple, request.tools))])
        self.prompt_tokens += sum(map(tokens_in, [fixed, *lines_of(request.messages)]))
        task = self.case.tasks.get(request.task) or Task(agent=request.agent)
        if request.role == "summarise":
            so_far = task.turns[: len(self.requests[request.task]) + 1]
            summaries = [self.case.summary, *(turn.summary for turn in so_far)]
            return Reply(model=model, text=next(filter(None, reversed(summaries)), "(None was recorded.)"))
        self.requests[request.task][request.turn] = request
        if request.turn > len(task.turns):
            raise await _missing_reply_error(task, request)
        turn = task.turns[request.turn - 1]
        calls = [ToolCall(name=call.tool, arguments=call.args) for call in turn.calls]
        tokens = Tokens(**dict(turn.tokens))
        return Reply(model=model, text=turn.text, calls=calls, tokens=tokens, cut_short=turn.cut_short)

    def _revealed(self, sealed: str) -> Changes:
        """Opens sealed arguments for a report, hiding each secret that the case does not already hold."""
        changes = self._seal.open(sealed) or {}
        return hide(changes, secrets_added(self.case.to_dict(), changes))


async def _missing_reply_error(task: Task, request: Request) -> ModelError:
    if task.error and task.error.code.startswith(_MODEL_ERROR_CODES):
        return ModelError(task.error.message, code=task.error.code)
    if task.error and task.error.code == "cancelled":  # wait for another task to stop the run again
        await asyncio.sleep(_WAIT_FOR_STOP)
    last = request.messages[-1].text
    message = f"The case has no reply {request.turn}. It was last told: {last:.300}"
    return ModelError(message, code=NO_RECORDING)


class RecordedModel:
    """Replies from a case, with the window and prices of the real model. It needs no key or server."""

    rates = None, None

    def __init__(self, player: CasePlayer, real: ModelSource, address: str) -> None:
        self._player, self._real = player, real
        self.name, self.instructions, self.max_tokens = real.name, real.instructions, real.max_tokens
        self.address = address
        """Unique to the task, so that a recorded failure cannot open another task's circuit breaker."""

    @property
    def window(self) -> int:
        return self._real.window

    @property
    def sight(self) -> Sight:
        return self._real.sight

    def cost_of(self, tokens: Tokens) -> float | None:
        return self._real.cost_of(tokens)

    def check(self) -> None: ...

    def connect(self) -> "RecordedModel":
        return self

    async def probe(self) -> None: ...

    async def aclose(self) -> None: ...

    async def complete(self, request: Request, sink: TextSink) -> Reply:
        if self.instructions:
            request = replace(request, instructions=f"{request.instructions}\n\n{self.instructions}".lstrip())
        return await self._player.reply_to(request, self.name)
