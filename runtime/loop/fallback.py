"""Tries a chain's models in turn, passing over those whose breakers are open."""

import asyncio
import functools
from collections.abc import Awaitable, Callable
from typing import TypeVar

from ...errors import ModelError
from ..models.chain import Chain
from ..schema import events as ev
from ..schema.messages import ModelSource
from ..store.redis.breakers import Breakers
from .active_task import ActiveTask
from .outages import may_pass

T = TypeVar("T")
BeforeRetry = Callable[[ModelError, float], Awaitable[bool]]

# These are faults of one request, and say nothing of the endpoint's health.
_OF_THE_REQUEST = (
    *("model_bad_request", "model_context_overflow", "model_declined", "model_tools_unsupported"),
    *("rate_limited", "script_ended"),
)
# To sit through these again would spend the time that the next model needs, or all of the task's.
_SLOW = ("model_first_byte_timeout", "model_idle_timeout")


class Fallback:
    def __init__(self, task: ActiveTask, breakers: Breakers) -> None:
        self._task = task
        self._breakers = breakers
        self._tenant = task.claim.submission.tenant

    async def first_answer(
        self, chain: Chain, start: int, attempt: Callable[[int, BeforeRetry | None], Awaitable[T]]
    ) -> T:
        """Begins with the model at `start`. Raises `ModelError` if none answers."""
        if not chain.has_fallback:
            return await attempt(0, functools.partial(self._before_lone_retry, chain.models[0]))
        model_indexes = sorted(range(len(chain.models)), key=lambda model_index: model_index != start)
        tripped = await self._breakers.open_among(self._tenant, [model.address for model in chain.models])
        has_last_resort = chain.rules or chain.ends_with_person
        if not has_last_resort and all(model.address in tripped for model in chain.models):
            tripped = set()  # with nothing to fall back on, a doubtful model is better than none
        errors: list[ModelError] = []
        for model_index in model_indexes:
            model = chain.models[model_index]
            try:
                if model.address in tripped:
                    message = f"{model.name} keeps failing, and is passed over until it passes a probe."
                    raise ModelError(message, code="breaker_open", retryable=True)
                return await self._watched(
                    model, lambda retry, model_index=model_index: attempt(model_index, retry)
                )
            except ModelError as error:
                errors.append(error)
                self.note_failure(model.name, error)
        message = " Then: ".join(error.message for error in errors)
        passing = list(filter(may_pass, errors))
        soonest = min((error.retry_after or 0 for error in passing), default=0)
        raise ModelError(
            message, code=(passing or errors)[-1].code, retryable=bool(passing), retry_after=soonest
        )

    def note_failure(self, name: str, error: ModelError) -> None:
        failure = ev.Error(code=error.code, message=error.message)
        self._task.add(ev.ModelFailed(data={"model": name, "error": failure, "ms": self._task.lap_ms()}))

    async def _before_lone_retry(self, model: ModelSource, error: ModelError, wait: float) -> bool:
        """A model that has answered before and now hangs is waited out as an outage."""
        if error.code in _SLOW and await self._breakers.has_answered([model.address]):
            return False
        await asyncio.sleep(wait)
        return True

    async def _watched(self, model: ModelSource, attempt: Callable[[BeforeRetry], Awaitable[T]]) -> T:
        """Each failed attempt counts, and retries stop as soon as any worker has opened the breaker."""
        counted: list[ModelError] = []

        async def count(error: ModelError) -> bool:
            if error.code in _OF_THE_REQUEST or error in counted:
                return False
            counted.append(error)
            return await self._breakers.note(self._tenant, model.address, "failed", self._task.claim)

        async def before_retry(error: ModelError, wait: float) -> bool:
            if await count(error) or error.code in _SLOW:
                return False
            await asyncio.sleep(wait)
            return not await self._breakers.open_among(self._tenant, [model.address])

        try:
            answer = await attempt(before_retry)
        except ModelError as error:
            await count(error)
            raise
        await self._breakers.note(self._tenant, model.address, "served")
        return answer
