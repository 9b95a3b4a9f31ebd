"""Submits the goals that other services write to the app's Redis streams, each once."""

import asyncio
import json
from typing import Any

from pydantic import ValidationError

from ...control_plane.intake import Intake
from ...control_plane.requests import MAX_BODY, RunRequest
from ...control_plane.served_app import ServedApp
from ...control_plane.triggers import GoalStream
from ...errors import Overloaded, RequestError, Unavailable, explain
from ...runtime.store.redis.goal_streams import GoalStreams

_TEXT_FIELDS = ("goal", "entry", "session", "label", "webhook")
_PATIENCE = 30


class StreamReader:
    every = 0.2

    def __init__(self, streams: GoalStreams, app: ServedApp, intake: Intake) -> None:
        self._streams = streams
        self._app = app
        self._intake = intake

    async def tick(self) -> None:
        """A stream whose tenant's queue is full keeps its entries, and holds up no other stream."""
        streams = (await self._app.current()).catalogue.streams
        for fault in await asyncio.gather(*map(self._take_some, streams), return_exceptions=True):
            if fault and not isinstance(fault, Overloaded):
                raise fault

    async def _take_some(self, stream: GoalStream) -> None:
        try:
            async with asyncio.timeout(_PATIENCE):
                entries = await self._streams.read(stream.name)
        except TimeoutError:
            raise Unavailable(f"The Redis of the stream {stream.name} does not answer.") from None
        for id, fields in entries.items():  # in order, as a session needs
            await self._streams.answer(stream.name, id, await self._submit(stream, id, fields))

    async def _submit(self, stream: GoalStream, id: str, fields: dict[str, str]) -> dict[str, str]:
        origin = f"stream {stream.name}"
        key, traceparent = (
            fields.pop("idempotency_key", "") or f"{origin} {id}",
            fields.pop("traceparent", None),
        )
        try:
            request = _request_in(fields, stream)
            run = await self._intake.accept(
                stream.caller, request, key=key, traceparent=traceparent, origin=origin
            )
        except RequestError as error:
            return {"code": error.code, "detail": error.message}
        return {"run_id": run if isinstance(run, str) else run.id}


def _request_in(fields: dict[str, str], stream: GoalStream) -> RunRequest:
    if sum(map(len, fields.values())) > MAX_BODY:
        raise RequestError(f"The entry is over {MAX_BODY // 2**20} MiB.", code="too_large")
    given: dict[str, Any] = {"entry": stream.entry} | fields
    for name in (fields.keys() & RunRequest.model_fields.keys()).difference(_TEXT_FIELDS):
        try:
            given[name] = json.loads(fields[name])
        except (ValueError, RecursionError):
            raise RequestError(f"The field {name} must hold JSON.") from None
    try:
        return RunRequest.model_validate(given)
    except ValidationError as error:
        raise RequestError(explain(error)) from None
