"""The changes that workers make to tasks and calls."""

import json
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any, Literal

from ....tools.approval import Confirmation
from ....tools.context import Usage
from ....tools.identity import Identity
from ...redaction.provider_keys import without_keys
from ...schema import events as ev
from ...schema.commands import (
    Budgets,
    CallGrant,
    Claim,
    ClaimBatch,
    ClaimedCall,
    ClaimedTask,
    FanOut,
    NewApproval,
    NewCall,
    NewTask,
    Outage,
    Progress,
    Reservation,
    Submission,
    TaskResult,
)
from ...schema.questions import Question
from ...schema.runs import Failure, TaskSpec
from ..payloads import Payloads
from .connection import RedisConnection
from .keys import key

_AT_ONCE = 50
_SUBMISSIONS_KEPT = 8
_LONGEST_ERROR = 4000


async def pack_task(payloads: Payloads, run_id: str, task: NewTask) -> dict[str, Any]:
    spec = task.spec
    flags = {"optional": spec.optional, "always": task.always, "vital": task.vital}
    packed = await payloads.pack(run_id, spec.model_dump(exclude_defaults=True) | {"role": spec.role})
    return {"id": spec.id, "queue": spec.role, "needs": task.after, "spec": packed} | {
        name: True for name, is_set in flags.items() if is_set
    }


class WorkQueue:
    def __init__(self, connection: RedisConnection, payloads: Payloads) -> None:
        self._connection = connection
        self._payloads = payloads
        self._submissions: dict[str, Submission] = {}

    async def claim_tasks(self, worker: str, number: int, room: int) -> ClaimBatch[ClaimedTask]:
        batch = await self._connection.run("claim_tasks", worker=worker, number=number, room=room)
        claims = []
        for found in batch["claims"]:
            submission, fan = await self._submission(found.pop("submitted")), found.pop("fan", None)
            created, *conversation = await self._payloads.events(reversed(found.pop("conversation")))
            found["messages"] = await self._payloads.events(found["messages"])
            found |= {"spec": TaskSpec.model_validate(created.data), "fan_out": fan and FanOut(**fan)}
            claims.append(ClaimedTask(**found, submission=submission, conversation=conversation))
        return ClaimBatch(claims, batch["backlog"])

    async def record_step(
        self,
        claim: Claim,
        progress: Progress,
        calls: Sequence[NewCall | NewApproval] = (),
        *,
        release: bool = False,
        outage: Outage | None = None,
    ) -> bool:
        """Returns whether the task is still this worker's."""
        answer = await self._connection.run(
            "record_step",
            **await self._pack_progress(claim, progress),
            calls=[await self._pack_call(claim.run_id, call) for call in calls],
            release=release,
            outage=outage and asdict(outage),
        )
        return answer == "held"

    async def finish_task(self, claim: Claim, progress: Progress, ending: TaskResult) -> None:
        await self._connection.run(
            "finish_task",
            **await self._pack_progress(claim, progress),
            output=None if ending.error else await self._payloads.pack(claim.run_id, ending.output),
            error=_config(ending.error),
            answers=ending.answers,
            tasks=[await pack_task(self._payloads, claim.run_id, task) for task in ending.tasks],
            run_error=_config(ending.run_error),
            stops_run=ending.stops_run,
        )

    async def reserve(self, claim: Claim, call: Reservation, budgets: Budgets) -> int | None:
        """The cap on the reply; 0 if the call must wait; or None if the task is no longer this worker's."""
        answer = await self._connection.run(
            "reserve_budget", item=claim.item, fence=claim.fence, call=asdict(call), budgets=budgets
        )
        return None if answer == "gone" else answer

    async def fan_out(self, claim: Claim, fan: dict[str, Any], items: Sequence[TaskSpec]) -> None:
        """Afterwards the task is no longer this worker's."""
        for start in range(0, len(items), _AT_ONCE):
            packed = [
                await pack_task(self._payloads, claim.run_id, NewTask(s))
                for s in items[start : start + _AT_ONCE]
            ]
            specs = [task["spec"] for task in packed]
            if (
                await self._connection.run(
                    "fan_out", item=claim.item, fence=claim.fence, fan=fan, specs=specs
                )
                != "held"
            ):
                return

    async def read_task_results(self, run_id: str, task_ids: Sequence[str]) -> list[ev.TaskFinished]:
        events: list[ev.TaskFinished] = []
        for start in range(0, len(task_ids), _AT_ONCE):
            texts = await self._connection.run(
                "read_task_results", run=run_id, tasks=task_ids[start : start + _AT_ONCE]
            )
            events += [await self._payloads.event_of(ev.TaskFinished, text) for text in texts]
        return events

    async def publish_text(self, run_id: str, event: ev.TextDelta) -> bool:
        """Returns whether anyone was listening."""
        text = without_keys(json.dumps(event.model_dump(mode="json")))
        return await self._connection.send("PUBLISH", key("text", run_id), text) > 0

    async def start_calls(
        self, worker: str, number: int, room: int, *, pool: str, concurrency: int
    ) -> ClaimBatch[ClaimedCall]:
        batch = await self._connection.run(
            "start_calls", worker=worker, number=number, room=room, pool=pool, concurrency=concurrency
        )
        claims = []
        for found in batch["claims"]:
            request = (await self._payloads.event_of(ev.ToolRequested, found["request"])).data
            submission = found.get("submitted") and await self._submission(found["submitted"])
            signed = [(approver, may_be_self) for approver, may_be_self in request.get("signed", ())]
            claim = ClaimedCall(
                item=found["item"],
                fence=found["fence"],
                trace_id=found["trace_id"],
                call_id=request["call"],
                agent=request["agent"],
                tool=request["tool"],
                args=request["args"],
                idempotency_key=request.get("idempotency_key", ""),
                file_ids=json.loads(found["files"]),
                usage=Usage(**found["usage"]),
                caller=Identity(**found["caller"] | {"scopes": found["caller"]["scopes"].split()}),
                grant=CallGrant(request.get("untrusted"), request.get("data_scope", {}), signed),
                submission=submission,
                reconciling=found.get("reconciling", False),
                sealed=request.get("sealed"),
            )
            claims.append(claim)
        return ClaimBatch(claims, batch["backlog"])

    async def finish_call(
        self,
        claim: Claim,
        ending: Literal["returned", "lost", "not_happened"],
        result: Any = None,
        error: Failure | None = None,
        untrusted: str | None = None,
        *,
        may_have_happened: bool = False,
    ) -> None:
        reason = _config(error)
        await self._connection.run(
            "finish_call",
            item=claim.item,
            fence=claim.fence,
            ending=ending,
            result=None if error else await self._payloads.pack(claim.run_id, result),
            error=reason | {"may_have_happened": True} if reason and may_have_happened else reason,
            untrusted=untrusted,
        )

    async def report_progress(self, claim: Claim, message: str) -> None:
        await self._connection.run("report_progress", item=claim.item, fence=claim.fence, message=message)

    async def _submission(self, text: str) -> Submission:
        """The last few are kept, or each of a run's thousands of tasks would read its large input again."""
        if not (found := self._submissions.pop(text, None)):
            found = Submission(**(await self._payloads.event_of(ev.RunSubmitted, text)).data)
        self._submissions[text] = found
        if len(self._submissions) > _SUBMISSIONS_KEPT:
            del self._submissions[next(iter(self._submissions))]
        return found

    async def _pack_progress(self, claim: Claim, progress: Progress) -> dict[str, Any]:
        events = [
            {"type": event.type, "data": await self._payloads.pack(claim.run_id, event.data)}
            # Lua decodes no payload, so the two kinds that it acts on are given to it a second time.
            | ({"facts": event.data} if isinstance(event, ev.TaskTainted | ev.AlertRaised) else {})
            for event in progress.events
        ]
        answered = [
            {"id": request["call"], "tool": request["tool"][:200], "ms": 0}
            | {"request": await self._payloads.pack(claim.run_id, request)}
            | ({"error": _config(error)} if error else {})
            for request, error in progress.answered
        ]
        spends = list(map(vars, progress.spends))
        return {
            "item": claim.item,
            "fence": claim.fence,
            "events": events,
            "spends": spends,
            "answered": answered,
        }

    async def _pack_approval(self, run_id: str, asked: NewApproval) -> dict[str, Any]:
        terms = asked.approval
        approval = {
            "agent": asked.agent,
            "args": await self._payloads.pack(run_id, asked.args),
            "reason": asked.reason[:4000],
            "approver": terms.approver,
            "self_approval": terms.self_approval,
            "editable": not isinstance(terms, Confirmation),
            "patience": terms.expiry and max(1, round(terms.expiry * 1000)),
        }
        given = {name: value for name, value in approval.items() if value is not None}
        return {"id": asked.id, "tool": asked.tool, "approval": given}

    async def _pack_call(self, run_id: str, call: NewCall | NewApproval) -> dict[str, Any]:
        if isinstance(call, NewApproval):
            return await self._pack_approval(run_id, call)
        if isinstance(call.callee, TaskSpec):
            name = call.callee.agent
            how = {"effect": "read", "child": await pack_task(self._payloads, run_id, NewTask(call.callee))}
        elif isinstance(call.callee, Question):
            name, how = call.callee.tool, {"effect": "read", "question": call.callee.text[:4000]}
        else:
            name, options = call.callee.name, call.callee.options
            how = {
                "effect": options.effect,
                "pool": options.pool,
                "timeout": max(1, round(call.timeout * 1000)),
                "reconcilable": options.reconcile is not None,
            }
            extras = {
                "rate": call.callee.rate and asdict(call.callee.rate),
                "core": options.core,
                "untrusted": call.callee.untrusted_source,
                "guarded": call.is_guarded,
                "approver": next((signer for signer in call.grant.signed if signer[0]), None),
            }
            how |= {name: value for name, value in extras.items() if value}
        request = {"call": call.id, "agent": call.agent, "tool": name, "args": call.args}
        request["idempotency_key"] = call.idempotency_key
        request |= {"effect": how["effect"]} if how["effect"] != "read" else {}
        request |= {name: value for name, value in vars(call.grant).items() if value}
        request |= asdict(call.rewrite) if call.rewrite else {}
        return {"id": call.id, "tool": name, "request": await self._payloads.pack(run_id, request)} | how


def _config(failure: Failure | None) -> dict[str, Any] | None:
    """Errors live in records, which must stay small. The end of a long one often holds its point."""
    if failure is None:
        return None
    message, half = failure.message, _LONGEST_ERROR // 2
    if len(message) > _LONGEST_ERROR:
        message = (
            f"{message[: half - 50]} [{len(message) - 2 * half + 50} characters left out] {message[-half:]}"
        )
    return {"code": failure.code, "message": message}
