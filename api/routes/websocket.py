"""A run's events over a WebSocket, which also takes a cancel and decisions."""

import asyncio
from contextlib import aclosing
from typing import Annotated, Any, Literal

from fastapi import FastAPI, Query, WebSocket, WebSocketDisconnect
from pydantic import BaseModel, Field, TypeAdapter, ValidationError
from starlette.status import WS_1008_POLICY_VIOLATION

from ...errors import Forbidden, RequestError, TrigaError, explain
from ...runtime.schema.runs import RunView
from .. import decisions
from ..auth.middleware import Served
from ..bodies import Answer
from ..service import Service

_PROTOCOL = "triga"


class _Cancel(BaseModel, extra="forbid"):
    type: Literal["cancel"]


class _Decide(Answer, extra="forbid"):
    type: Literal["decide"]
    decision: str


_ORDER: TypeAdapter[_Cancel | _Decide] = TypeAdapter(
    Annotated[_Cancel | _Decide, Field(discriminator="type")]
)


def add_socket_route(api: FastAPI) -> None:
    @api.websocket("/v1/runs/{run_id}/socket")
    async def follow_run(
        socket: WebSocket,
        service: Served,
        run_id: str,
        after: Annotated[int, Query(ge=0, lt=2**31)] = 0,
        deltas: bool = False,
        cancel_on_disconnect: bool = False,
    ) -> None:
        run = await service.get(run_id)
        await socket.accept(_PROTOCOL if _PROTOCOL in socket.scope.get("subprotocols", ()) else None)
        if not await _RunSocket(socket, service, run).hold(after, deltas) and cancel_on_disconnect:
            service.abandon(run_id)


class _RunSocket:
    def __init__(self, socket: WebSocket, service: Service, run: RunView) -> None:
        self._socket = socket
        self._service = service
        self._run = run
        self._obeying = asyncio.Lock()

    async def hold(self, after: int, deltas: bool) -> bool:
        """Returns whether the caller stayed until the service closed it."""
        try:
            async with asyncio.TaskGroup() as group:
                listening = group.create_task(self._listen())
                await self._tell(after, deltas)
                async with self._obeying:  # the order that ended the run is still owed its answer
                    listening.cancel()
            await self._socket.close()
        except* WebSocketDisconnect:
            has_lasted = False
        except* Forbidden:
            await self._socket.close(WS_1008_POLICY_VIOLATION, "The credentials no longer hold.")
            has_lasted = True
        else:
            has_lasted = True
        return has_lasted

    async def _tell(self, after: int, deltas: bool) -> None:
        async with aclosing(self._service.events(self._run, after, deltas=deltas)) as batches:
            async for batch in batches:
                for event in batch:
                    await self._socket.send_text(event.model_dump_json())

    async def _listen(self) -> None:
        """Each message gets one answer, in order."""
        while (message := await self._socket.receive())["type"] == "websocket.receive":
            async with self._obeying:
                answer: dict[str, Any] = {"type": "accepted"}
                try:
                    await self._obey(message.get("text") or message.get("bytes") or "")
                except TrigaError as error:
                    answer = {"type": "refused", "code": error.code, "detail": error.message}
                await self._socket.send_json(answer)
        raise WebSocketDisconnect

    async def _obey(self, message: str | bytes) -> None:
        try:
            order = _ORDER.validate_json(message)
        except ValidationError as error:
            raise RequestError(explain(error)) from None
        service = self._service
        await service.confirm_caller()
        if isinstance(order, _Cancel):
            await service.cancel(self._run.id)
        else:
            await decisions.decide(service, order.decision, order.answer, order.value)
