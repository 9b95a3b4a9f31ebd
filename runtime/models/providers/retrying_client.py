"""Makes a model call over HTTP on any API, with key rotation and retries."""

import asyncio
import logging
import math
import random
import re
from collections.abc import Awaitable, Callable
from dataclasses import replace
from typing import TypeVar

from ....errors import ModelError
from ...schema.messages import Reply, Request, TextSink, Tokens
from ..endpoint import Endpoint
from ..history import FRESH_START, KEY_NUMBER, last_key_number, without_reasoning
from ..keys import COOLDOWNS, Key, KeyRing, KeyUnavailable, WeightedKeys
from ..wire_json import encode, fix_surrogates
from ..wrappers import update_sink
from .dialect import Dialect
from .failures import failure, refusal_of_files
from .transport import PROBE_TIMEOUT, Transport

logger = logging.getLogger(__name__)

T = TypeVar("T")

FIRST_BACKOFF = 0.5
MAX_BACKOFF = 8.0
# If it is asked to wait longer than this, the client gives up at once, so that a fallback model can answer.
MAX_RETRY_AFTER = 60.0
_BYTES_PER_TOKEN = 4
_RATE_POLL_INTERVAL = 2.0  # a rate limit may be raised while a call waits for it
# Encrypted reasoning is refused if it comes from another account, or if its history has since changed.
_REASONING_REFUSED = re.compile(
    r"signature|encrypted.content|thinking\W+block|of type 'reasoning'|'reasoning' item|item with id",
    re.IGNORECASE,
)
_CAP_TOO_HIGH = re.compile(
    r"(?=.*(max|output|completion).{0,12}tokens)"
    r".*(too (large|high|big)|at most|range|exceed|less than|maximum|above|between|limit|<=|\d > \d)",
    re.IGNORECASE,
)
_TOKEN_COUNT = re.compile(r"(?<![\w.-])\d{4,7}(?![\w-])")  # not a status, nor a date in a model's name


class _Throttled(Exception):
    """The key has reached the rate limit that the app or an operator set."""

    def __init__(self, seconds: float) -> None:
        self.seconds = seconds


class HttpClient:
    def __init__(self, endpoint: Endpoint, dialect: Dialect, keys: WeightedKeys) -> None:
        self._endpoint = endpoint
        self._dialect = dialect
        self._keys = KeyRing(keys)
        self._transport = Transport(endpoint, dialect)
        self._max_output = math.inf  # the model's own maximum, once an error has revealed it

    async def complete(self, request: Request, sink: TextSink) -> Reply:
        now, name = asyncio.get_running_loop().time, self._endpoint.name
        deadline = now() + self._endpoint.timeout
        prepared = _Prepared(self._endpoint, self._dialect, request)
        prepared.check_size()
        preferred = last_key_number(request, name)
        retries = 0
        while True:
            if request.latest_cap:
                prepared.lower_cap(min(request.latest_cap(), self._max_output))
            try:
                reply, key = await self._with_any_key(
                    lambda value: self._attempt(prepared, value, sink, deadline), preferred, deadline
                )
            except _Throttled as throttled:
                if now() + throttled.seconds >= deadline:
                    message = f"{name} is at its rate for longer than its timeout. Raise either."
                    raise ModelError(message, code="rate_limited") from None
                await asyncio.sleep(min(throttled.seconds, _RATE_POLL_INTERVAL) + random.uniform(0, 0.05))
                continue
            except ModelError as error:
                if self._relax_cap(prepared, error):
                    continue
                if error.code == "model_bad_request" and prepared.amend(str(error)):
                    logger.info("Asking again in a plainer form: %s", error)
                    continue
                if prepared.files and (refusal := refusal_of_files(self._endpoint, error)):
                    raise refusal from None
                wait = _wait_before_retry(error, retries)
                if wait is None or retries >= self._endpoint.retries or now() + wait >= deadline:
                    raise
                logger.info("Retrying in %.1f s: %s", wait, error)
                if request.before_retry is None:
                    await asyncio.sleep(wait)
                elif not await request.before_retry(error, wait):
                    raise
            else:
                if len(self._keys) > 1:
                    reply.provider_data[KEY_NUMBER] = key.number
                return reply
            retries += 1

    async def probe(self) -> None:
        deadline = asyncio.get_running_loop().time() + PROBE_TIMEOUT
        await self._with_any_key(lambda key: self._transport.probe(key, deadline), None, deadline)

    async def aclose(self) -> None:
        await self._transport.aclose()

    def _relax_cap(self, prepared: "_Prepared", error: ModelError) -> bool:
        """Lowers or drops a budget's token cap if the server refused it, and returns whether it did."""
        cap, error_text = prepared.request.max_tokens, str(error).removeprefix(self._endpoint.label)
        if not (cap and prepared.request.latest_cap) or self._endpoint.max_tokens:
            return False
        is_too_high = error.code == "model_bad_request" and _CAP_TOO_HIGH.match(error_text)
        if not is_too_high and error.code != "model_context_overflow":
            return False
        limits = [int(number) for number in _TOKEN_COUNT.findall(error_text) if int(number) < cap]
        # A limit that comes from the context window differs between requests, so it is not remembered.
        if is_too_high and limits and "context" not in error_text:
            self._max_output = max(limits)
        else:  # the server's own limit is the lower one, so the budget holds without a cap
            prepared.set_cap(None)
        return True

    async def _attempt(self, prepared: "_Prepared", key: str, sink: TextSink, deadline: float) -> Reply:
        seconds = await prepared.request.throttle(key) if prepared.request.throttle else 0
        if seconds:
            raise _Throttled(seconds)
        content, relay = encode(self._dialect.with_options(prepared.body)), _TextRelay(sink)
        reader = self._dialect.reader(self._endpoint, prepared.request, prepared.body)
        try:
            reply = await self._transport.exchange(content, key, reader, relay.write, deadline)
        except ModelError:
            relay.finish("")
            raise
        relay.finish(reply.text)
        if prepared.dropped_reasoning:
            reply.provider_data[FRESH_START] = True
        return _with_tokens(reply, prepared.tokens_in(content))

    async def _with_any_key(
        self, send: Callable[[str], Awaitable[T]], preferred: int | None, deadline: float
    ) -> tuple[T, Key]:
        """Tries each key in turn without waiting. Moving to the next key does not count as a retry."""
        errors: list[ModelError] = []
        waits: list[float] = []
        for key in self._keys.candidates(preferred):
            try:
                result = await self._with_key(send, key, deadline)
            except _Throttled as throttled:
                waits.append(throttled.seconds)
            except ModelError as error:
                if error.code not in COOLDOWNS and error.code != "model_key_unavailable":
                    raise
                key.start_cooldown(error)
                errors.append(error)
            else:
                key.cooldown_ends = 0
                return result, key
        if waits:
            raise _Throttled(min(waits))
        # A retryable error is preferred, since one key that is only throttled justifies a retry.
        raise min(errors, key=lambda error: (not error.retryable, error.retry_after or 0))

    async def _with_key(self, send: Callable[[str], Awaitable[T]], key: Key, deadline: float) -> T:
        """Sends with one key, and once more if it is refused and its function then returns a new value."""
        value = await self._value_of(key, deadline)
        try:
            return await send(value)
        except ModelError as error:
            if error.code not in ("model_key_refused", "model_quota_spent"):
                raise
            renewed = await self._value_of(key, deadline, rejected=value)
            if renewed == value:
                raise
        return await send(renewed)

    async def _value_of(self, key: Key, deadline: float, rejected: str | None = None) -> str:
        try:
            return await key.value(deadline, rejected=rejected)
        except KeyUnavailable as error:
            raise failure(self._endpoint, "model_key_unavailable", str(error)) from None


class _Prepared:
    """A request and its body, with the changes made so far for a server that refused it."""

    def __init__(self, endpoint: Endpoint, dialect: Dialect, request: Request) -> None:
        self._endpoint = endpoint
        self._dialect = dialect
        self.request = request
        self.body = dialect.body(request)
        self.dropped_reasoning = False
        self.files = [each for message in request.messages for each in message.attachments if each.base64]

    def tokens_in(self, content: bytes) -> int:
        """Estimates the tokens of an encoded body. Those of a file do not follow from its bytes."""
        text = len(content) - sum(len(each.base64) for each in self.files)
        return text // _BYTES_PER_TOKEN + sum(each.tokens for each in self.files)

    def lower_cap(self, limit: float) -> None:
        if self.request.max_tokens and limit < self.request.max_tokens:
            self.set_cap(int(limit))

    def set_cap(self, cap: int | None) -> None:
        self.request = replace(self.request, max_tokens=cap)
        self.body = self._dialect.body(self.request)

    def check_size(self) -> None:
        endpoint = self._endpoint
        if fault := endpoint.tool_count_fault(len(self.request.tools)):
            raise ModelError(fault, code="model_tools_unsupported")
        if not endpoint.provider.truncates_silently:
            return
        tokens = self.tokens_in(encode(self.body))
        if tokens > endpoint.window:
            detail = (
                f"about {tokens} tokens, where the server would silently keep {endpoint.window}; if its "
                "context is set larger, say so with Model(context_window=)"
            )
            raise failure(endpoint, "model_context_overflow", detail)

    def amend(self, error_text: str) -> bool:
        """Changes the body to avoid the server's error, and returns whether any change applied."""
        error_text = error_text.removeprefix(self._endpoint.label)
        if amended := self._dialect.amend(self.body, error_text):
            self.body = amended
            return True
        if not _REASONING_REFUSED.search(error_text):
            return False
        if request := without_reasoning(self.request, self._endpoint.name):
            self.request, self.body, self.dropped_reasoning = request, self._dialect.body(request), True
        return request is not None


def _wait_before_retry(error: ModelError, retries: int) -> float | None:
    requested = error.retry_after or 0.0
    if not error.retryable or requested > MAX_RETRY_AFTER or error.code == "model_timeout":
        return None
    backoff = min(FIRST_BACKOFF * 2 ** min(retries, 16), MAX_BACKOFF)
    # Jitter is added to the requested wait, or all the refused callers would retry at the same moment.
    return max(requested, backoff / 2) + random.uniform(0, backoff / 2)


def _with_tokens(reply: Reply, request_tokens: int) -> Reply:
    """Estimates the counts where the server gave none, so that token limits still hold."""
    if not (reply.tokens.input or reply.tokens.output):
        size = len(encode([reply.text, reply.provider_data, [(c.name, c.arguments) for c in reply.calls]]))
        reply.tokens = Tokens(input=request_tokens, output=size // _BYTES_PER_TOKEN)
    return reply


class _TextRelay:
    """Passes one attempt's text to the sink, holding back half a surrogate pair until the rest comes."""

    def __init__(self, sink: TextSink) -> None:
        self._sink = sink
        self._held = ""
        self._written: list[str] = []

    def write(self, text: str) -> None:
        if not text:
            return
        text, self._held = self._held + text, ""
        if "\ud800" <= text[-1] <= "\udbff":
            text, self._held = text[:-1], text[-1]
        if text:
            self._written.append(fix_surrogates(text))
            self._sink.write(self._written[-1])

    def finish(self, text: str) -> None:
        """Leaves the sink holding `text`, which may differ from the sum of the deltas."""
        update_sink(self._sink, "".join(self._written), text)
