"""The answer to a submit. Its headers name the run at once, and its body may wait for the run's end."""

import contextlib

from fastapi import Response
from starlette.types import Receive, Scope, Send

from ...errors import TrigaError
from ...runtime.schema.runs import RunView
from ..service import Service


class Accepted(Response):
    def __init__(self, service: Service, run: RunView, wait: float) -> None:
        super().__init__(status_code=202)
        self._service, self._run, self._wait = service, run, wait

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        run = self._run
        location = f"{scope.get('root_path', '')}/v1/runs/{run.id}"
        headers = [(b"content-type", b"application/json"), (b"location", location.encode())]
        await send({"type": "http.response.start", "status": self.status_code, "headers": headers})
        if self._wait:
            with contextlib.suppress(TrigaError):  # too late to say so: the run is given as accepted
                run = await self._service.get(run.id, self._wait)
        await send({"type": "http.response.body", "body": run.model_dump_json().encode()})
