"""A model call with its keys and retries, in any dialect."""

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
from ..history import KEY_NUMBER, fresh_start, last_key, without_reasoning
from ..keys import RESTS, Key, KeyRing, KeyUnavailable, WeightedKeys
from ..wire_json import encode, mend
from .dialect import Dialect
from .failures import failure
from .transport import PROBE_TIMEOUT, Transport

logger = logging.getLogger(__name__)

T = TypeVar("T")

FIRST_BACKOFF = 0.5
LONGEST_BACKOFF = 8.0
# Asked to wait longer than this, the client gives up at once, so that a fallback model can answer.
LONGEST_RETRY_AFTER = 60.0
_BYTES_PER_TOKEN = 4
_LOOK_AGAIN = 2.0  # at a rate, which may have been raised meanwhile
# Sealed reasoning is refused if it is of another account, or bound to a history that has since changed.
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


class _HeldBack(Exception):
    """The key is at the rate that the app or an operator has set."""

    def __init__(self, seconds: float) -> None:
        self.seconds = seconds


class HttpClient:
    def __init__(self, endpoint: Endpoint, dialect: Dialect, keys: WeightedKeys) -> None:
        self._endpoint = endpoint
        self._dialect = dialect
        self._keys = KeyRing(keys)
        self._transport = Transport(endpoint, dialect)
        self._longest_reply = math.inf  # the model's own maximum, once its server has named it

    async def complete(self, request: Request, sink: TextSink) -> Reply:
        now = asyncio.get_running_loop().time
        deadline = now() + self._endpoint.timeout
        draft = _Draft(self._endpoint, self._dialect, request)
        draft.check_size()
        preferred = last_key(request, self._endpoint.name)
        retries = 0
        while True:
            if request.latest_cap:
                draft.lower_cap(min(request.latest_cap(), self._longest_reply))
            try:
                reply, key = await self._with_a_key(
                    lambda value: self._attempt(draft, value, sink, deadline), preferred, deadline
                )
            except _HeldBack as held:
                if now() + held.seconds >= deadline:
                    message = (
                        f"{self._endpoint.name} is at its rate for longer than its timeout. Raise either."
                    )
                    raise ModelError(message, code="rate_limited") from None
                await asyncio.sleep(min(held.seconds, _LOOK_AGAIN) + random.uniform(0, 0.05))
                continue
            except ModelError as error:
                if self._gives_way_on_cap(draft, error):
                    continue
                if error.code == "model_bad_request" and draft.amend(str(error)):
                    logger.info("Asking again in a plainer form: %s", error)
                    continue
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
        await self._with_a_key(lambda key: self._transport.probe(key, deadline), None, deadline)

    async def aclose(self) -> None:
        await self._transport.aclose()

    def _gives_way_on_cap(self, draft: "_Draft", error: ModelError) -> bool:
        """A budget may allow a longer reply than the model can write, and the server then refuses the cap."""
        cap, complaint = draft.request.max_tokens, str(error).removeprefix(self._endpoint.label)
        if not (cap and draft.request.latest_cap) or self._endpoint.max_tokens:
            return False
        is_too_high = error.code == "model_bad_request" and _CAP_TOO_HIGH.match(complaint)
        if not is_too_high and error.code != "model_context_overflow":
            return False
        named = [int(number) for number in _TOKEN_COUNT.findall(complaint) if int(number) < cap]
        # Where the context is what is short, the room differs from one request to the next.
        if is_too_high and named and "context" not in complaint:
            self._longest_reply = max(named)
        else:  # the server's own limit is the lower one, so the budget holds without a cap
            draft.set_cap(None)
        return True

    async def _attempt(self, draft: "_Draft", key: str, sink: TextSink, deadline: float) -> Reply:
        if draft.request.throttle and (seconds := await draft.request.throttle(key)):
            raise _HeldBack(seconds)
        content, relay = encode(draft.body), _Relay(sink)
        reader = self._dialect.reader(draft.request, draft.body)
        try:
            reply = await self._transport.exchange(content, key, reader, relay.write, deadline)
        except ModelError:
            relay.show("")
            raise
        relay.show(reply.text)
        if draft.lost_reasoning:
            reply.provider_data = fresh_start(reply.provider_data)
        return _with_tokens(reply, len(content))

    async def _with_a_key(
        self, send: Callable[[str], Awaitable[T]], preferred: int | None, deadline: float
    ) -> tuple[T, Key]:
        """Moves on to the next key at once, which counts as no retry."""
        errors: list[ModelError] = []
        waits: list[float] = []
        for key in self._keys.in_turn(preferred):
            try:
                result = await self._with_key(send, key, deadline)
            except _HeldBack as held:
                waits.append(held.seconds)
            except ModelError as error:
                if error.code not in RESTS and error.code != "model_key_unavailable":
                    raise
                key.rest_after(error)
                errors.append(error)
            else:
                key.rests_until = 0
                return result, key
        if waits:
            raise _HeldBack(min(waits))
        # One key that is only throttled is reason enough to try again.
        raise min(errors, key=lambda error: (not error.retryable, error.retry_after or 0))

    async def _with_key(self, send: Callable[[str], Awaitable[T]], key: Key, deadline: float) -> T:
        value = await self._value_of(key, deadline)
        try:
            return await send(value)
        except ModelError as error:
            if error.code not in ("model_key_refused", "model_quota_spent"):
                raise
            renewed = await self._value_of(key, deadline, instead_of=value)
            if renewed == value:
                raise
        return await send(renewed)

    async def _value_of(self, key: Key, deadline: float, instead_of: str | None = None) -> str:
        try:
            return await key.value(deadline, instead_of=instead_of)
        except KeyUnavailable as error:
            raise failure(self._endpoint, "model_key_unavailable", str(error)) from None


class _Draft:
    """A request's body, and the concessions made so far to a server that refused it."""

    def __init__(self, endpoint: Endpoint, dialect: Dialect, request: Request) -> None:
        self._endpoint = endpoint
        self._dialect = dialect
        self.request = request
        self.body = dialect.body(request)
        self.lost_reasoning = False

    def lower_cap(self, most: float) -> None:
        if self.request.max_tokens and most < self.request.max_tokens:
            self.set_cap(int(most))

    def set_cap(self, cap: int | None) -> None:
        self.request = replace(self.request, max_tokens=cap)
        self.body = self._dialect.body(self.request)

    def check_size(self) -> None:
        endpoint = self._endpoint
        if not endpoint.provider.cuts_silently:
            return
        tokens = len(encode(self.body)) // _BYTES_PER_TOKEN
        if tokens > endpoint.window:
            detail = (
                f"about {tokens} tokens, where the server would silently keep {endpoint.window}; if its "
                "context is set larger, say so with Model(context_window=)"
            )
            raise failure(endpoint, "model_context_overflow", detail)

    def amend(self, complaint: str) -> bool:
        """Whether the complaint was of something that the request can do without."""
        complaint = complaint.removeprefix(self._endpoint.label)
        if plain := self._dialect.plainer(self.body, complaint):
            self.body = plain
            return True
        if _REASONING_REFUSED.search(complaint) and (
            request := without_reasoning(self.request, self._endpoint.name)
        ):
            self.request, self.body, self.lost_reasoning = request, self._dialect.body(request), True
            return True
        return False


def _wait_before_retry(error: ModelError, retries: int) -> float | None:
    asked = error.retry_after or 0.0
    if not error.retryable or asked > LONGEST_RETRY_AFTER or error.code == "model_timeout":
        return None
    backoff = min(FIRST_BACKOFF * 2 ** min(retries, 16), LONGEST_BACKOFF)
    # The jitter comes on top of the wait asked for, or all who were refused would return together.
    return max(asked, backoff / 2) + random.uniform(0, backoff / 2)


def _with_tokens(reply: Reply, request_size: int) -> Reply:
    """Estimates the counts where the server gave none, so that token limits still hold."""
    if not (reply.tokens.input or reply.tokens.output):
        size = len(encode([reply.text, reply.provider_data, [(c.name, c.arguments) for c in reply.calls]]))
        reply.tokens = Tokens(input=request_size // _BYTES_PER_TOKEN, output=size // _BYTES_PER_TOKEN)
    return reply


class _Relay:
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
            self._written.append(mend(text))
            self._sink.write(self._written[-1])

    def show(self, text: str) -> None:
        """Ends by bringing the sink to `text`, which the deltas may not have added up to."""
        written = "".join(self._written)
        if not text.startswith(written):
            self._sink.reset()
            written = ""
        if len(text) > len(written):
            self._sink.write(text[len(written) :])
