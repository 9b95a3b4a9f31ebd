"""The routes by which something is sent to a run that has begun: a workflow's signal, or a user's message."""

import hashlib
import json
from typing import Annotated

from fastapi import FastAPI, Path

from ...errors import Conflict, Forbidden
from ...runtime import access
from ...runtime.schema import events as ev
from ...runtime.schema.runs import SIGNAL_NAME, RunView
from ...runtime.store.redis.run_control import fingerprint_of
from ..auth.middleware import Served
from ..bodies import IdempotencyKey, Message, Signal
from ..service import Service

_ENDED = "run_ended", "{} has ended or is ending, so nothing was delivered."
_SIGNAL_REFUSALS = {
    "gone": _ENDED,
    "ended": _ENDED,
    "no_workflow": ("not_a_workflow", "{} is no workflow's run, so it takes no signal. Send it a message."),
    "full": ("too_many_signals", "{} has had 100,000 signals, which is the limit."),
    "conflict": ("idempotency_key_reused", "{} has had another value under that key. Use a new key."),
}
_MESSAGE_REFUSALS = {
    "gone": _ENDED,
    "ended": _ENDED,
    "no_reader": ("not_steerable", "{} has no agent or Planner that could read a message."),
    "full": ("too_many_messages", "{} has had 1,000 messages, which is the limit."),
}


def add_routes(api: FastAPI) -> None:
    @api.post("/v1/runs/{run_id}/signals/{name}", tags=["runs"])
    async def send_signal(
        service: Served,
        run_id: str,
        name: Annotated[str, Path(pattern=SIGNAL_NAME)],
        body: Signal | None = None,
        idempotency_key: IdempotencyKey = None,
    ) -> RunView:
        """Sends a workflow a signal, which is kept until it is waited for. One key counts once for a name."""
        run = await service.find(run_id, access.SEND_SIGNAL)
        signal = ev.SignalReceived.Data(name=name, value=body and body.value, by=service.caller.user)
        if idempotency_key:
            signal["key"] = hashlib.sha256(json.dumps([name, idempotency_key]).encode()).hexdigest()[:32]
        await service.audit("run.signal", {"name": name}, run_id=run_id, tenant=run.tenant)
        answer = await service.call_store(service.store.control.signal(run_id, signal))
        if answer == "gone" and idempotency_key:
            answer = await service.call_store(_answer_from_archive(service, run_id, signal), is_slow=True)
        _refuse(run_id, _SIGNAL_REFUSALS.get(answer))
        return await service.get(run_id)

    @api.post("/v1/runs/{run_id}/messages", tags=["runs"])
    async def send_message(service: Served, run_id: str, body: Message) -> RunView:
        """Passes a text to the run's agent before its next model call, or to its team's Planner.

        If the run ends before a model has read it, the run lists it in `unread_messages`.
        """
        run = await service.find(run_id)
        if not access.SEND_MESSAGE.allows(service.caller, run):
            raise Forbidden("A message is sent only by the run's own user, since it is read as theirs.")
        await service.audit("run.send", run_id=run_id, tenant=run.tenant)
        _refuse(
            run_id,
            _MESSAGE_REFUSALS.get(await service.call_store(service.store.control.send(run_id, body.text))),
        )
        return await service.get(run_id)


async def _answer_from_archive(service: Service, run_id: str, signal: ev.SignalReceived.Data) -> str:
    """A retry must succeed even though its first try has let the run end."""
    async for event in service.store.reader.each_event(run_id):
        if isinstance(event, ev.SignalReceived) and event.data.get("key") == signal.get("key"):
            return "done" if fingerprint_of(event.data) == fingerprint_of(signal) else "conflict"
    return "gone"


def _refuse(run_id: str, refusal: tuple[str, str] | None) -> None:
    if refusal:
        code, message = refusal
        raise Conflict(message.format(run_id), code=code)
