"""Gets a task its next reply: from a model, with its context cut to fit; else from a rule or a person."""

import base64
import hashlib
import logging
import time
from collections.abc import Awaitable, Callable
from dataclasses import replace
from typing import Any, TypeVar

from ...errors import ModelError
from ...tools.results import to_text
from ...utils.threads import consult
from ..context.task_config import TaskConfig
from ..context.window import Window
from ..models.chain import Rule, name_of
from ..models.prompt import Prompt, as_reply
from ..redaction.masking import Masker
from ..schema import events as ev
from ..schema.commands import NewCall, Outage
from ..schema.messages import ModelClient, ModelSource, Reply, Request, TextSink
from ..schema.questions import Question
from ..store.store import Store
from ..telemetry import spans
from .active_task import ActiveTask, ClaimLost, Interrupted
from .budget_meter import MeteredCall
from .compaction import Compactor
from .fallback import BeforeRetry, Fallback
from .outages import LONGEST_WAIT, is_outdated, outage_in
from .text_stream import TextStream

log = logging.getLogger(__name__)

T = TypeVar("T")
Connect = Callable[[ModelSource], ModelClient]

_STALLS = ("model_first_byte_timeout", "model_idle_timeout", "model_timeout")


class ModelCaller:
    def __init__(
        self, task: ActiveTask, config: TaskConfig, window: Window, store: Store, connect: Connect
    ) -> None:
        self._task = task
        self._config = config
        self._window = window
        self._store = store
        self._masker = None
        if config.rules.policies.redaction.towards_model:
            salt = store.secret("mask") + (config.prompt.session or task.claim.run_id).encode()
            self._masker = Masker(config.rules.policies.redaction, salt)
        self._connect = connect
        self._fallback = Fallback(task, store.breakers)
        self._compactor = Compactor(task, config, window, self._fallback, self._complete)
        self._deadline = 0.0

    async def ask(self, seconds_left: float) -> None:
        """Adds a reply to the conversation.

        Raises `TimeoutError` if the task's time runs out first, and `ClaimLost` if an outage parks it.
        """
        self._task.leave_if_asked()
        self._task.start_clock()
        self._deadline = time.monotonic() + seconds_left
        chain, conversation = self._config.models.chain, self._task.conversation
        stream = TextStream(self._store.work, self._task.claim, turn=len(conversation.turns) + 1)
        try:
            await self._fallback.first_answer(
                chain,
                conversation.model_index,
                lambda model_index, retry: self._ask_model(model_index, retry, stream),
            )
        except ModelError as error:
            if await self._ask_rules(stream):
                return None
            if chain.ends_with_person:
                return await self._ask_person(error)
            if outage := await self._outage_in(error):
                await self._task.postpone(outage)
                raise ClaimLost from None
            raise
        finally:
            stream.close()

    async def _outage_in(self, error: ModelError) -> Outage | None:
        """If an older version's model has been retired, a person can move the run to the current one."""
        chain, run_id = self._config.models.chain, self._task.claim.run_id
        if not await is_outdated(error, run_id, self._store):
            return await outage_in(error, chain, self._task.conversation, self._store.breakers)
        reason = (
            f"The run began under an older version of the app, whose model cannot be used. {error.message} "
            "With `continue` it goes on from its record with the current code."
        )
        await self._store.control.ask_version(run_id, reason)
        return Outage(chain.name, error.code, error.message[:2000], round(LONGEST_WAIT * 1000))

    async def _ask_model(self, model_index: int, retry: BeforeRetry | None, stream: TextStream) -> None:
        model = self._config.models.chain.models[model_index]
        await self._compactor.compact(model, retry)
        while True:
            try:
                reply = await self._complete(model, replace(self._request(), before_retry=retry), stream)
                return self._add_reply(reply, model_index)
            except (TimeoutError, Interrupted):
                if stream.text:  # readers have seen it, so it is kept
                    self._add_reply(Reply(model=model.name, text=stream.text, cut_short=True), model_index)
                raise
            except ModelError as error:
                await stream.retract()
                overflows = error.code == "model_context_overflow"
                if not (overflows and await self._compactor.compact(model, retry, forced=True)):
                    raise

    async def _complete(self, model: ModelSource, request: Request, sink: TextSink) -> Reply:
        """The one way to a model, for replies and summaries alike."""
        if masker := self._masker:
            masker.learn(self._window.lines())
            request = masker.mask(request)
        metered = MeteredCall(self._task, self._config, self._store, model)
        request = await metered.open(request, self._in_time)
        try:
            with spans.chat(self._task.claim, model.name) as note_reply:
                reply = await self._in_time(self._connect(model).complete(request, sink))
                note_reply(reply)
        except (TimeoutError, Interrupted):
            metered.break_off()
            raise
        except ModelError as error:
            metered.fail(error)
            if error.code in _STALLS:
                self._task.alert("stream_timeout", f"A reply of {model.name} timed out ({error.code}).")
            raise
        await metered.settle(reply.tokens)
        await self._store.breakers.note_answer(model.address)
        return masker.restore(reply, is_summary=request.role == "summarise") if masker else reply

    async def _in_time(self, step: Awaitable[T]) -> T:
        return await self._task.within(self._deadline - time.monotonic(), step)

    def _request(self) -> Request:
        spec = self._task.claim.spec
        messages, opening = self._window.messages()
        return Request(
            self._config.prompt.instructions,
            messages,
            self._window.tools(),
            self._config.prompt.reply_schema,
            role=spec.role,
            agent=spec.agent,
            task=spec.id,
            affinity=self._config.prompt.session or self._task.claim.item,
            turn=len(self._task.conversation.turns) + 1,
            opening=opening,
        )

    async def _ask_rules(self, stream: TextStream) -> bool:
        for rule in self._config.models.chain.rules:
            if (said := await self._in_time(self._consult(rule))) is not None:
                self._add_reply(as_reply(said, name_of(rule), stream), model_index=0)
                return True
        return False

    async def _consult(self, rule: Rule) -> Any:
        """A rule that raises has passed."""
        try:
            return await consult(rule, Prompt.of(self._request()))
        except Exception as error:
            log.warning("The %s raised (trace %s)", name_of(rule), self._task.claim.trace_id, exc_info=True)
            failure = ModelError(f"{type(error).__name__}: {error}", code="rule_failed")
            self._fallback.note_failure(name_of(rule), failure)
            return None

    async def _ask_person(self, error: ModelError) -> None:
        """The store parks the task, and its reply comes back as the task's next turn."""
        prompt, schema = Prompt.of(self._request()), self._config.prompt.reply_schema
        parts = [f"No model can answer ({error.code}). Please reply in its place.", prompt.text]
        parts += [f"The latest message: {prompt.last}"] if prompt.last != prompt.text else []
        parts += [f"The reply must be JSON that fits this schema: {to_text(schema)}"] if schema else []
        question = Question("ask_person", "\n\n".join(parts))
        call = NewCall(f"person{prompt.turn}", prompt.agent, {"question": question.text}, "", question, 0)
        await self._task.record([call])

    def _add_reply(self, reply: Reply, model_index: int) -> None:
        numbered = enumerate(reply.calls, len(self._task.conversation.calls) + 1)
        calls = [call.model_copy(update={"id": self._call_id(number)}) for number, call in numbered]
        data = reply.model_copy(update={"calls": calls}).model_dump(mode="json", exclude_defaults=True)
        more = {
            "link": model_index,
            "cost_usd": self._config.models.chain.models[model_index].cost_of(reply.tokens),
        }
        data |= {name: value for name, value in more.items() if value}
        self._task.add(ev.ModelReplied(data=ev.ModelReplied.Data(**data, ms=self._task.lap_ms())))

    def _call_id(self, number: int) -> str:
        """Nine letters and digits: the one form of ID that every provider takes back."""
        if not self._config.prompt.session:
            return f"call{number:05}"
        # Later runs show these calls beside their own, so each run has a prefix to itself.
        digest = hashlib.sha256(self._task.claim.run_id.encode()).digest()
        return f"{base64.b64encode(digest, b'xy').decode():.5}{number:04x}"
