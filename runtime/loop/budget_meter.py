"""Enforces token and cost budgets and rate limits on model calls, and records what each call spends."""

import asyncio
import hashlib
from collections.abc import Awaitable, Callable
from dataclasses import astuple, replace

from ...errors import ModelError
from ...tools.results import to_text
from ...utils import system
from ..context.task_config import TaskConfig
from ..context.window import lines_of, tokens_in
from ..schema.commands import Reservation, Spend
from ..schema.messages import ModelSource, Reply, Request, Tokens
from ..store.store import Store
from .active_task import ActiveTask, ClaimLost

_USUAL_REPLY = 4096  # a call waits for other calls to settle, rather than accept a cap below this
_SHORTEST_REPLY = 256
_TEMPLATE_TOKENS = 600  # tokens that a provider or prompted mode may add to a request
_TOKENS_PER_LINE = 16
# Models count a picture in different ways, and some charge for a whole tile however small it is.
_PICTURE_MARGIN, _TOKENS_PER_PICTURE = 2, 1200
# After these errors the provider may have done the work, and will bill it.
_MAY_BE_BILLED = (
    *("model_first_byte_timeout", "model_idle_timeout", "model_timeout"),
    *("model_incomplete_reply", "model_bad_reply", "model_reply_too_long", "model_declined"),
)

Wait = Callable[[Awaitable[None]], Awaitable[None]]


class MeteredCall:
    """Meters one model call. If its reservation is never settled, the store charges the worst case."""

    def __init__(self, task: ActiveTask, config: TaskConfig, store: Store, model: ModelSource) -> None:
        self._task = task
        self._config = config
        self._store = store
        self._model = model
        self._request: Request | None = None
        self._rate_estimate: tuple[str, int] | None = None

    async def open(self, request: Request, wait: Wait) -> Request:
        """Reserves budget, and returns the request with its token cap and its rate limit.

        Raises `ClaimLost` if a budget is spent, which ends the run.
        """
        if await self._store.rates.apply_to(self._model):
            tokens = _estimated_input_tokens(request)
            request = replace(request, throttle=lambda key: self._take_rates(key, tokens))
        self._request, reservation, cap = request, None, 0

        async def before_retry(error: ModelError, seconds: float) -> bool:
            nonlocal cap
            if request.before_retry is None:
                await asyncio.sleep(seconds)
            elif not await request.before_retry(error, seconds):
                return False
            if error.code in _MAY_BE_BILLED:
                self.charge_unreported()
                if reservation:
                    cap = await self._reserve(replace(reservation, output=cap), lambda pause: pause)
            return True

        if not self._config.rules.budgets:
            return replace(request, before_retry=before_retry)
        await self._task.record_spends()
        reservation = self._reservation(request)
        cap = await self._reserve(reservation, wait)
        return replace(request, max_tokens=cap, latest_cap=lambda: cap, before_retry=before_retry)

    async def settle(self, tokens: Tokens) -> None:
        """Records the tokens that the provider reported, and corrects the rate limit's estimate."""
        self._spend(tokens)
        if self._rate_estimate:
            key, estimate = self._rate_estimate
            excess = tokens.input + tokens.output - estimate
            if excess > 0:
                await self._store.rates.add_tokens(self._model, key, excess, self._task.claim.run_id)

    def fail(self, error: ModelError) -> None:
        if error.code in _MAY_BE_BILLED:
            self.charge_unreported()
        elif self._config.rules.budgets:
            self._task.spend(Spend(self._config.agent.name, self._model.name, calls=0))

    def charge_unreported(self) -> None:
        """Charges an attempt with no reported usage: an estimate, or under a budget its reservation."""
        if self._request and not self._config.rules.budgets:
            self._spend(Tokens(input=_estimated_input_tokens(self._request)), estimated=True)

    def _spend(self, tokens: Tokens, *, estimated: bool = False) -> None:
        cost = self._model.cost_of(tokens)
        spend = Spend(self._config.agent.name, self._model.name, tokens.input, tokens.output, cost or 0)
        self._task.spend(replace(spend, estimated=estimated, unpriced=cost is None))

    async def _take_rates(self, key: str, tokens: int) -> float:
        key = hashlib.sha256(key.encode()).hexdigest()[:8]
        self._rate_estimate = key, tokens
        return await self._store.rates.take(self._model, key, tokens, self._task.claim.run_id)

    def _reservation(self, request: Request) -> Reservation:
        model, input = self._model, _max_input_tokens(request, self._model)
        cap = model.max_tokens or max(
            model.window - _estimated_input_tokens(request) - _TEMPLATE_TOKENS, model.window // 4
        )
        usual = model.max_tokens or _USUAL_REPLY
        # After a reply that was cut off, a cap of the same size would only be spent in vain again.
        own = request.messages[request.opening :]
        cut_off = [each.tokens.output for each in own if isinstance(each, Reply) and each.cut_short]

        def cost(**tokens: int) -> float:
            return self._model.cost_of(Tokens(input=input, **tokens)) or 0

        return Reservation(
            agent=self._config.agent.name,
            model=model.name,
            input=input,
            output=cap,
            least=min(cap, _SHORTEST_REPLY),
            enough=max(usual, 8 * max(cut_off, default=0)),
            usual=usual,
            input_cost=max(cost(), cost(cache_written=input)),
            output_price=(cost(output=cap) - cost()) / cap,
        )

    async def _reserve(self, reservation: Reservation, wait: Wait) -> int:
        """Returns the output tokens granted, waiting while other tasks' calls hold what this one needs."""
        claim, budgets, pause = self._task.claim, self._config.rules.budgets, 0.02
        while (cap := await self._store.work.reserve(claim, reservation, budgets)) == 0:
            await wait(asyncio.sleep(system.uniform(pause, 2 * pause)))
            pause = min(2 * pause, 0.5)
        if cap is None:
            raise ClaimLost
        return cap


def _estimated_input_tokens(request: Request) -> int:
    pictures = sum(each.tokens for message in request.messages for each in message.attachments)
    return sum(map(tokens_in, [request.instructions, *lines_of(request.messages)])) + pictures


def _max_input_tokens(request: Request, model: ModelSource) -> int:
    """Returns an upper bound on input tokens: one per byte, except where the model has counted them."""

    def size(*texts: str) -> int:
        return sum(len(text.encode(errors="replace")) + _TOKENS_PER_LINE for text in texts)

    fixed = to_text([request.output_schema, list(map(astuple, request.tools))])
    replies = [(n, m) for n, m in enumerate(request.messages) if isinstance(m, Reply)]
    bound = size(request.instructions, model.instructions, fixed, *lines_of(request.messages))
    bound += sum(reply.tokens.output for _, reply in replies if reply.provider_data)  # its reasoning
    attachments = [each for message in request.messages for each in message.attachments]
    pictures = sum(
        max(_PICTURE_MARGIN * each.tokens, _TOKENS_PER_PICTURE) for each in attachments if each.base64
    )
    for position, reply in replies[-1:]:
        if position > request.opening and reply.model == model.name and reply.tokens.input:
            since = size(*lines_of(request.messages[position + 1 :]))
            # An earlier file may have been left out of the request that was counted.
            since += size(
                *(each.text for message in request.messages[:position] for each in message.attachments)
            )
            bound = min(bound, reply.tokens.input + reply.tokens.output + since)
    return bound + pictures + _TEMPLATE_TOKENS
