"""A run as Server-Sent Events."""

import json
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing, suppress
from typing import Any

from fastapi.responses import StreamingResponse
from starlette.types import Receive, Scope, Send

from ..errors import Forbidden
from ..runtime.schema.events import AnyEvent

KEEP_ALIVE = ":\n\n"


class EventStream(StreamingResponse):
    media_type = "text/event-stream"

    def __init__(self, frames: AsyncGenerator[str], if_cut: Callable[[], None] | None = None) -> None:
        """`if_cut` is called if the stream closes before its frames have ended."""
        self._frames = frames
        self._if_cut = if_cut
        super().__init__(self._to_the_end(), headers={"Cache-Control": "no-cache", "X-Accel-Buffering": "no"})

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            async with aclosing(self._frames):
                await super().__call__(scope, receive, send)
        finally:
            if self._if_cut:
                self._if_cut()

    async def _to_the_end(self) -> AsyncGenerator[str]:
        async for frame in self._frames:
            yield frame
        self._if_cut = None


def frame(data: Any) -> str:
    # ASCII, since some readers split lines at U+2028 and its like.
    return f"data: {json.dumps(data)}\n\n"


async def numbered_frames(batches: AsyncGenerator[list[AnyEvent]]) -> AsyncGenerator[str]:
    """It ends when the reader's credentials do. A client then connects again, and is told why."""
    with suppress(Forbidden):
        async with aclosing(batches):
            async for batch in batches:
                yield "".join(map(_numbered, batch)) or KEEP_ALIVE


def _numbered(event: AnyEvent) -> str:
    data = frame(event.model_dump(mode="json"))
    return f"id: {event.seq}\n{data}" if event.seq else data
