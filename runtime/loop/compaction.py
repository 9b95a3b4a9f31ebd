"""Cuts a task's context to fit its model, and has what is cut summarised."""

from collections.abc import Awaitable, Callable
from dataclasses import replace
from typing import Any

from ...errors import ModelError
from ..context.summaries import longest_summary, summary_request
from ..context.task_config import TaskConfig
from ..context.window import Cut, Window
from ..schema import events as ev
from ..schema.messages import ModelSource, Reply, Request, TextSink
from .active_task import ActiveTask
from .fallback import BeforeRetry, Fallback

Complete = Callable[[ModelSource, Request, TextSink], Awaitable[Reply]]


class _Unheard:
    def write(self, text: str) -> None: ...
    def reset(self) -> None: ...


class Compactor:
    def __init__(
        self, task: ActiveTask, config: TaskConfig, window: Window, fallback: Fallback, complete: Complete
    ) -> None:
        self._task = task
        self._strategy = config.agent.context
        self._summariser = config.models.summariser
        self._window = window
        self._fallback = fallback
        self._complete = complete

    async def compact(self, model: ModelSource, retry: BeforeRetry | None, *, forced: bool = False) -> bool:
        """Returns whether anything was cut. It is `forced` once the model has said that it overflows."""
        kind, size = self._strategy.kind, self._strategy.window_of(model.window)
        if kind == "full" or not (cut := self._window.cut(size, forced=forced)):
            return False
        data = {"strategy": kind, "window": size, "kept": cut.kept, "summary": self._window.summary or ""}
        if kind != "window":
            data |= await self._summarise(cut, model, retry)
        self._task.add(ev.ContextCompacted.model_validate({"data": data | {"ms": self._task.lap_ms()}}))
        await self._task.record()
        return True

    async def _summarise(self, cut: Cut, model: ModelSource, retry: BeforeRetry | None) -> dict[str, Any]:
        chain = self._summariser
        try:
            if chain is None:
                return await self._write(cut, model, cut.window, retry)
            return await self._fallback.first_answer(
                chain, 0, lambda model_index, retry: self._write(cut, chain.models[model_index], None, retry)
            )
        except ModelError as error:
            if chain is None and error.code != "model_context_overflow":
                raise  # the task's own model has failed, and the next one will write the summary
            # A cheaper model's failure must not end the task, so the messages go unsummarised.
            return {"error": {"code": error.code, "message": error.message}}

    async def _write(
        self, cut: Cut, writer: ModelSource, window: int | None, retry: BeforeRetry | None
    ) -> dict[str, Any]:
        kind, task_id = self._strategy.kind, self._task.claim.task_id
        request = summary_request(kind, self._window.summary, cut, window or writer.window, task_id)
        request = replace(request, affinity=self._task.claim.item, before_retry=retry)
        reply = await self._complete(writer, request, _Unheard())
        facts = {"model": writer.name, "tokens": dict(reply.tokens)}
        facts |= {"cost_usd": cost} if (cost := writer.cost_of(reply.tokens)) else {}
        # Twice its allowance at most, or an overlong one would undo the cut.
        summary = reply.text.strip()[: 2 * longest_summary(cut.window)]
        return facts | {"summary": summary} if summary else facts
