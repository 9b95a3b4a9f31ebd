"""An OpenAI-compatible Chat Completions API, in which each entry of the app is a model."""

import asyncio
import math
from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import Annotated, Any

from fastapi import FastAPI, Header, Request, Response
from fastapi.responses import JSONResponse

from ...control_plane.catalogue import EntryInfo
from ...control_plane.requests import RunRequest
from ...errors import NotFound, RequestError, RunError, TrigaError
from ...runtime.access import USE_DATA
from ...runtime.schema.runs import ENDED, RunView
from ...runtime.store.redis.attempts import Attempt
from ...tools.identity import Identity, own_key
from ..auth.middleware import Served
from ..bodies import IdempotencyKey
from ..service import Service
from ..sse import KEEP_ALIVE, EventStream, frame
from . import run_answers
from .chat_bodies import ChatRequest
from .chat_files import ChatFiles, store_files
from .chat_text import ChatTextStream


def add_routes(api: FastAPI) -> None:
    @api.get("/v1/models", tags=["chat"])
    async def list_models(service: Served) -> dict[str, Any]:
        """Lists the entries that the caller may use, as models."""
        return {"object": "list", "data": [_as_model(entry) for entry in await service.entries()]}

    @api.get("/v1/models/{name}", tags=["chat"])
    async def get_model(service: Served, name: str) -> dict[str, Any]:
        return _as_model(await _entry(service, name))

    @api.post(
        "/v1/chat/completions", tags=["chat"], responses={200: {"content": {EventStream.media_type: {}}}}
    )
    async def complete_chat(
        service: Served,
        request: Request,
        body: ChatRequest,
        idempotency_key: IdempotencyKey = None,
        traceparent: Annotated[str | None, Header()] = None,
        retries: Annotated[int | None, Header(alias="X-Stainless-Retry-Count", ge=0, le=10**6)] = None,
    ) -> Response:
        """Runs the last message as a goal. Without an `Idempotency-Key`, a disconnect cancels the run.

        A request that is marked as a retry, as OpenAI's clients mark theirs, joins its first attempt's run.
        """
        entry = await _entry(service, body.model)
        body.check_last_message()
        before = next(filter(str.strip, (message.text for message in reversed(body.messages[:-1]))), "")
        decision = run_answers.decision_named_in(before)
        files = await _store_files(service, body, is_waiting=bool(decision))
        run_request = body.as_run_request(files.ids)
        attempt = None if idempotency_key else await _begin_attempt(service, run_request, files, retries or 0)
        if decision:
            run = await run_answers.rejoin(service, decision, run_request.goal)
        else:
            key = attempt.key if attempt else idempotency_key
            run = await service.submit(run_request, key=key, traceparent=traceparent, origin="chat")
        # A client that counts retries stops retrying once it has the headers, which a stream sends at once.
        retriable = attempt if retries is not None and not body.stream else None
        on_disconnect = None if idempotency_key else lambda: service.abandon(run.id, retriable)
        if body.stream:
            is_agent = not entry.team and entry.parameters is None
            speaker = entry.name if is_agent and entry.answers_in_text else None
            narration = ChatTextStream(speaker, after_decision=decision)
            chunks = _chunks(service, run, narration, bool(body.stream_options.include_usage))
            return EventStream(chunks, on_disconnect)
        if ended := await _wait_unless_disconnected(request, service, run):
            return JSONResponse(_completion(ended, service.caller))
        if on_disconnect:
            on_disconnect()
        return Response(status_code=499)  # the client has gone, so nobody reads this


async def _store_files(service: Service, body: ChatRequest, *, is_waiting: bool) -> ChatFiles:
    if any(part.is_file for part in body.messages[-1].parts):
        if is_waiting:
            raise RequestError("This chat's run is waiting, and takes only text. Send the file afterwards.")
        await service.require(USE_DATA, "send files in a chat")
    has_files = any(part.is_file for message in body.messages for part in message.parts)
    if is_waiting or not (has_files and USE_DATA.reach(service.caller)):
        return ChatFiles()
    return await asyncio.to_thread(store_files, body.messages, service.store.files.of(service.caller))


async def _begin_attempt(service: Service, run_request: RunRequest, files: ChatFiles, number: int) -> Attempt:
    request = own_key(
        service.caller, run_request.model_copy(update={"files": files.digests}).model_dump_json()
    )
    return await service.call_store(service.store.attempts.begin(request, number))


async def _entry(service: Service, name: str) -> EntryInfo:
    entries = {entry.name: entry for entry in await service.entries()}
    if name not in entries:
        raise NotFound(
            f"There is no model {name!r:.80}. There are: {', '.join(entries)}.", code="unknown_entry"
        )
    return entries[name]


def _as_model(entry: EntryInfo) -> dict[str, Any]:
    return {"id": entry.name, "object": "model", "created": 0, "owned_by": "triga"}


async def _wait_unless_disconnected(request: Request, service: Service, run: RunView) -> RunView | None:
    waiting = asyncio.create_task(service.get(run.id, wait=math.inf))
    disconnect = asyncio.ensure_future(request.receive())
    try:
        await asyncio.wait([waiting, disconnect], return_when=asyncio.FIRST_COMPLETED)
        return waiting.result() if waiting.done() else None
    finally:
        waiting.cancel()
        disconnect.cancel()


def _completion(run: RunView, caller: Identity) -> dict[str, Any]:
    message = {"role": "assistant", "content": _answer(run, caller), "refusal": None}
    choice = {"index": 0, "message": message, "finish_reason": "stop", "logprobs": None}
    return _envelope(run, "chat.completion") | {"choices": [choice], "usage": _usage(run)}


async def _chunks(
    service: Service, run: RunView, narration: ChatTextStream, with_usage: bool
) -> AsyncGenerator[str]:
    envelope = _envelope(run, "chat.completion.chunk")

    def chunk(finish_reason: str | None = None, **delta: str) -> str:
        return frame(envelope | {"choices": [{"index": 0, "delta": delta, "finish_reason": finish_reason}]})

    yield chunk(role="assistant", content="")
    try:
        async with aclosing(run_answers.follow(service, run, deltas=True)) as batches:
            async for batch in batches:
                text = "".join(map(narration.feed, batch))
                batch.clear()  # or a client that stops reading would hold its tool results
                yield chunk(content=text) if text else KEEP_ALIVE
        run = await service.get(run.id, wait=math.inf)
        last = chunk(content=narration.close(_answer(run, service.caller))) + chunk("stop")
    except TrigaError as error:
        last = frame({"error": {"message": error.message, "type": error.code, "code": error.code}})
    usage = frame(envelope | {"choices": [], "usage": _usage(run)}) if with_usage else ""
    yield f"{last}{usage}data: [DONE]\n\n"


def _answer(run: RunView, caller: Identity) -> str:
    if run.status in ENDED and run.error:
        raise RunError(f"Run {run.id} {run.status}: {run.error.message}", code=run.error.code)
    return run_answers.answer_of(run, caller)


def _envelope(run: RunView, kind: str) -> dict[str, Any]:
    return {"id": run.id, "object": kind, "created": int(run.created_at.timestamp()), "model": run.entry}


def _usage(run: RunView) -> dict[str, int]:
    prompt, completion = run.usage.input_tokens, run.usage.output_tokens
    return {"prompt_tokens": prompt, "completion_tokens": completion, "total_tokens": prompt + completion}
