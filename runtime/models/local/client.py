"""Calls the process that hosts a local model, and retries if that process dies."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Callable
from typing import TYPE_CHECKING

from ....errors import ModelError
from ...schema.messages import Reply, Request, TextSink
from ..history import inlined
from ..wire_json import fix_surrogates
from .model import LocalModel
from .protocol import MAX_LINE_BYTES, GenerateRequest, Step, encode_line, socket_folder

if TYPE_CHECKING:
    from ..model import Model

_POLL_INTERVAL = 0.1
_RETRY_AFTER = 0.5
_PROBE_TIMEOUT = 5.0


class LocalClient:
    """A client without tool support. `PromptedClient` turns tools into instructions and a schema for it."""

    def __init__(self, model: "Model") -> None:
        self._model = model
        self._sockets = socket_folder(LocalModel(model.name).key)

    async def complete(self, request: Request, sink: TextSink) -> Reply:
        model = self._model
        generation = GenerateRequest(
            turns=_chat_turns(request),
            output_schema=fix_surrogates(request.output_schema),
            max_tokens=request.max_tokens or model.max_tokens,
            temperature=model.temperature,
            window=model.window,
        )
        try:
            async with asyncio.timeout(model.timeout):
                return await self._with_retries(generation, request, sink)
        except TimeoutError:
            message = f"did not finish in {model.timeout:g} s. Raise Model(timeout=), or use a smaller model."
            raise self._error("model_timeout", message) from None

    async def probe(self) -> None:
        """Sends an empty request, which the host answers at once, even in the middle of a reply."""
        try:
            async with asyncio.timeout(_PROBE_TIMEOUT):
                await self._exchange(GenerateRequest(), lambda text: None, timeout=0)
        except TimeoutError:
            raise self._error("model_unreachable", "has a host that is silent.") from None

    async def aclose(self) -> None:
        """Does nothing, since each call closes its own connection."""

    async def _with_retries(self, generation: GenerateRequest, request: Request, sink: TextSink) -> Reply:
        retries = self._model.retries
        while True:
            try:
                return await self._exchange(generation, sink.write, timeout=self._model.idle_timeout)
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
        self, generation: GenerateRequest, on_text: Callable[[str], None], *, timeout: float
    ) -> Reply:
        reader, writer = await self._connect(timeout)
        try:
            writer.write(encode_line(generation))
            pieces: list[str] = []
            async for step in self._steps(reader):
                if step.error:
                    raise self._error(*step.error, retryable=step.error[0] == "model_unavailable")
                if step.text:
                    pieces.append(step.text)
                    on_text(step.text)
                if step.tokens:
                    name, text = self._model.name, "".join(pieces)
                    return Reply(model=name, text=text, tokens=step.tokens, cut_short=step.cut_short)
        finally:
            writer.transport.abort()
        message = "lost its host in the middle of a call. If that recurs, the machine may be short of memory."
        raise self._error("model_incomplete_reply", message)

    async def _steps(self, reader: asyncio.StreamReader) -> AsyncIterator[Step]:
        timeout = None  # time spent queued behind other calls does not count as idle
        while True:
            try:
                async with asyncio.timeout(timeout):
                    line = await reader.readuntil()
            except TimeoutError:
                message = f"fell silent for {timeout:g} s. If it is only slow, raise Model(idle_timeout=)."
                raise self._error("model_idle_timeout", message) from None
            except (asyncio.IncompleteReadError, OSError):
                return
            timeout = self._model.idle_timeout
            yield Step.model_validate_json(line)

    async def _connect(self, timeout: float) -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
        """Connects to the newest host that answers, waiting for a replacement if the host has died."""
        now = asyncio.get_running_loop().time
        deadline = now() + timeout
        while True:
            for path in sorted(self._sockets.glob("*"), reverse=True):
                with contextlib.suppress(OSError):
                    return await asyncio.open_unix_connection(path, limit=MAX_LINE_BYTES)
            if now() >= deadline:
                message = "has no host running. The stack's log says why. If it only loads slowly, wait."
                raise self._error("model_unreachable", message)
            await asyncio.sleep(_POLL_INTERVAL)

    def _error(self, code: str, message: str, *, retryable: bool = True) -> ModelError:
        return ModelError(f"{self._model.name} {message}", code=code, retryable=retryable)


def _chat_turns(request: Request) -> list[dict[str, str]]:
    """Returns the chat turns, with consecutive ones of a role merged, since many templates require that."""
    turns = [{"role": "system", "content": request.instructions}] if request.instructions else []
    for message in (each if isinstance(each, Reply) else inlined(each) for each in request.messages):
        role = "assistant" if isinstance(message, Reply) else "user"
        if turns and turns[-1]["role"] == role:
            turns[-1]["content"] += f"\n\n{message.text}"
        elif message.text or role == "user":
            turns.append({"role": role, "content": message.text})
    return fix_surrogates(turns)
