"""Calls the process that hosts a local model, and outlasts its death."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Callable
from typing import TYPE_CHECKING

from ....errors import ModelError
from ...schema.messages import Reply, Request, TextSink
from ..wire_json import mend
from .protocol import LONGEST_LINE, GenerateRequest, Step, line_of, socket_folder

if TYPE_CHECKING:
    from .model import LocalModel

_LOOK_EVERY = 0.1
_RETRY_AFTER = 0.5
_PROBE_TIMEOUT = 5.0


class LocalClient:
    """It takes no tools: `PromptedClient` turns them into instructions and a schema."""

    def __init__(self, model: "LocalModel") -> None:
        self._model = model
        self._sockets = socket_folder(model.key)

    async def complete(self, request: Request, sink: TextSink) -> Reply:
        model = self._model
        generation = GenerateRequest(
            turns=turns_of(request),
            output_schema=mend(request.output_schema),
            max_tokens=request.max_tokens or model.max_tokens,
            temperature=model.temperature,
            window=model.window,
        )
        try:
            async with asyncio.timeout(model.timeout):
                return await self._with_retries(generation, request, sink)
        except TimeoutError:
            said = f"did not finish in {model.timeout:g} s. Raise Model(timeout=), or use a smaller model."
            raise self._error("model_timeout", said, retryable=True) from None

    async def probe(self) -> None:
        """The host answers this at once, even in the middle of a reply."""
        try:
            async with asyncio.timeout(_PROBE_TIMEOUT):
                await self._exchange(GenerateRequest(), lambda text: None, patience=0)
        except TimeoutError:
            raise self._error("model_unreachable", "has a host that is silent.", retryable=True) from None

    async def aclose(self) -> None:
        """No connection outlives its call."""

    async def _with_retries(self, generation: GenerateRequest, request: Request, sink: TextSink) -> Reply:
        retries = self._model.retries
        while True:
            try:
                return await self._exchange(generation, sink.write, patience=self._model.idle_timeout)
            except ModelError as error:
                sink.reset()
                if error.code != "model_incomplete_reply" or not retries:
                    raise
                if request.before_retry is None:
                    await asyncio.sleep(_RETRY_AFTER)
                elif not await request.before_retry(error, _RETRY_AFTER):
                    raise
            retries -= 1
            if request.latest_cap:
                generation = generation.model_copy(update={"max_tokens": request.latest_cap()})

    async def _exchange(
        self, generation: GenerateRequest, on_text: Callable[[str], None], *, patience: float
    ) -> Reply:
        reader, writer = await self._connect(patience)
        try:
            writer.write(line_of(generation))
            pieces: list[str] = []
            async for step in self._steps(reader):
                if step.error:
                    raise self._error(*step.error, retryable=step.error[0] == "model_unavailable")
                if step.text:
                    pieces.append(step.text)
                    on_text(step.text)
                if step.tokens:
                    text = "".join(pieces)
                    return Reply(
                        model=self._model.name, text=text, tokens=step.tokens, cut_short=step.cut_short
                    )
        finally:
            writer.transport.abort()
        said = "lost its host in the middle of a call. If that recurs, the machine may be short of memory."
        raise self._error("model_incomplete_reply", said, retryable=True)

    async def _steps(self, reader: asyncio.StreamReader) -> AsyncIterator[Step]:
        patience = None  # waiting for its turn is not silence
        while True:
            try:
                async with asyncio.timeout(patience):
                    line = await reader.readuntil()
            except TimeoutError:
                said = f"fell silent for {patience:g} s. If it is only slow, raise Model(idle_timeout=)."
                raise self._error("model_idle_timeout", said, retryable=True) from None
            except (asyncio.IncompleteReadError, OSError):
                return
            patience = self._model.idle_timeout
            yield Step.model_validate_json(line)

    async def _connect(self, patience: float) -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
        """Waits for a successor if the host has died. The newest is tried first."""
        now = asyncio.get_running_loop().time
        give_up = now() + patience
        while True:
            for path in sorted(self._sockets.glob("*"), reverse=True):
                with contextlib.suppress(OSError):
                    return await asyncio.open_unix_connection(path, limit=LONGEST_LINE)
            if now() >= give_up:
                said = "has no host running. The stack's log says why. If it only loads slowly, wait."
                raise self._error("model_unreachable", said, retryable=True)
            await asyncio.sleep(_LOOK_EVERY)

    def _error(self, code: str, said: str, *, retryable: bool) -> ModelError:
        return ModelError(f"{self._model.name} {said}", code=code, retryable=retryable)


def turns_of(request: Request) -> list[dict[str, str]]:
    """Merges neighbours of one role, since many chat templates demand alternation."""
    turns = [{"role": "system", "content": request.instructions}] if request.instructions else []
    for message in request.messages:
        role = "assistant" if isinstance(message, Reply) else "user"
        if turns and turns[-1]["role"] == role:
            turns[-1]["content"] += f"\n\n{message.text}"
        elif message.text or role == "user":
            turns.append({"role": role, "content": message.text})
    return mend(turns)
