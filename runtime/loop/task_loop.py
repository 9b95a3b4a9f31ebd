"""The one loop of all three roles: pick the next step, do it, record it."""

import functools
import logging
from collections.abc import Awaitable, Callable
from dataclasses import asdict, replace
from typing import Any

from ...errors import DefinitionError, ModelError, ToolError, Unavailable
from ...secrecy.masking import without_secrets
from ...tools.results import to_text
from .. import large_results
from ..context.session_history import recall
from ..context.task_config import Role, TaskConfig
from ..context.window import Window
from ..journal.ledger import Write
from ..output import UnusableReply
from ..policy.fuses import Fuses
from ..schema import events as ev
from ..schema.commands import ClaimedTask, NewApproval, TaskResult
from ..schema.messages import Reply, ToolCall
from ..schema.runs import FUSE_CODES, Failure
from ..store.store import Store
from .active_task import ActiveTask, ClaimLost, Interrupted, TaskFailed
from .dispatch import Dispatcher, WrongEdit
from .model_caller import Connect, ModelCaller
from .steps import AskModel, CallTools, Fail, Judge, next_step, timed_out

log = logging.getLogger(__name__)


class TaskLoop(ActiveTask):
    def __init__(self, claim: ClaimedTask, store: Store, role: Role, connect: Connect) -> None:
        super().__init__(claim, store.work)
        self._store = store
        self._role = role
        self._connect = connect
        self._had_ended = False

    async def run(self) -> None:
        try:
            config = await self._inherit() or await self._role(self.claim)
            task_result = config if isinstance(config, TaskResult) else await self._work_through(config)
        except ClaimLost:
            return None
        except Interrupted:
            return await self.give_back()
        except (ModelError, DefinitionError, Unavailable, TaskFailed) as error:
            task_result = TaskResult(error=Failure(code=error.code, message=error.message))
        except Exception as error:
            log.exception("Task %s failed (trace %s)", self.claim.item, self.claim.trace_id)
            task_result = TaskResult(
                error=Failure(code="internal_error", message=f"{type(error).__name__}: {error}")
            )
        self._taint(task_result.untrusted)
        return await self.finish(await self._with_writes(task_result))

    async def _with_writes(self, task_result: TaskResult) -> TaskResult:
        """A sub-agent that fails gives its caller no account of what it did, so its error does."""
        spec, error = self.claim.spec, task_result.error
        if not (error and spec.depth) or self._had_ended or error.code == "fork_broken":
            return task_result
        own = [w for w in (await self._store.ledgers.of(self.claim).read()).writes if w.is_beneath(spec)]
        made = [
            f"{write.tool}({to_text(write.args)})" + (" (perhaps)" if write.is_in_doubt else "")
            for write in own
            if write.was_made or write.is_in_doubt
        ]
        message = (
            f"{error.message} Before it failed, it had made these writes, which stand: {'; '.join(made)}"
        )
        return replace(task_result, error=Failure(code=error.code, message=message)) if made else task_result

    async def _inherit(self) -> TaskResult | None:
        """Takes over what the task had done, in a fork. A plan or a verdict is judged anew, for its tasks."""
        claim, conversation = self.claim, self.conversation
        if not (fork := claim.submission.fork):
            return None
        fork_prefix = await self._store.fork_prefixes.of(claim.run_id, fork)
        if not (conversation.entries or conversation.joined):
            if notes := fork_prefix.notes:
                await self._store.notes.inherit(claim.run_id, notes)
            for event in fork_prefix.events_for(claim.spec):
                if not (isinstance(event, ev.TaskTainted) and conversation.untrusted):
                    self.add(event)
        if not (ended := fork_prefix.finished_task(claim.spec)):
            return None
        self._had_ended = True
        if ended.error or ended.role == "execute":
            return TaskResult(
                output=ended.output, error=ended.error, answers=None if ended.error else ended.answers
            )
        return None

    async def _work_through(self, config: TaskConfig) -> TaskResult:
        window = await self._open(config)
        fuses = Fuses(self.conversation, config.agent, config.rules.limits)
        dispatcher = Dispatcher(self.claim, self.conversation, config, self._store)
        call_tools = functools.partial(self._call_tools, config, window, fuses, dispatcher)
        if config.call:
            return await self._only_call(config, config.call, call_tools)
        model_caller = ModelCaller(self, config, window, self._store, self._connect)
        try:
            while True:
                self._add_user_messages()
                match next_step(self.conversation, config.agent, config.rules.limits):
                    case AskModel(seconds_left):
                        await model_caller.ask(seconds_left)
                    case CallTools() as step:
                        if task_result := await call_tools(step):
                            return task_result
                    case Judge(reply):
                        if task_result := await self._judge(config, reply):
                            return task_result
                    case Fail(error):
                        return TaskResult(error=error)
        except TimeoutError:
            return TaskResult(error=timed_out(config.rules.limits))

    async def _only_call(
        self,
        config: TaskConfig,
        call: ToolCall,
        call_tools: Callable[[CallTools], Awaitable[TaskResult | None]],
    ) -> TaskResult:
        """It meets every policy, as a model's call would."""
        if not self.conversation.turns:
            self.add(ev.CallPlanned(data={"tool": call.name, "args": call.arguments}))
        turn = self.conversation.turns[0]
        while calls := turn.unanswered:
            if task_result := await call_tools(CallTools(calls, config.rules.limits.timeout)):
                return task_result
        [outcome] = turn.finished.values()
        if error := outcome.get("error"):
            return TaskResult(error=Failure.model_validate(error))
        return TaskResult(output=outcome.get("result"), answers=self.claim.spec.answers)

    async def _open(self, config: TaskConfig) -> Window:
        conversation, history = self.conversation, config.prompt.history
        if config.prompt.session:
            history = await recall(
                self._store.reader, config.prompt.session, conversation.joined, self.claim.run_id
            )
            if conversation.joined is None:
                self.add(
                    ev.SessionJoined(
                        data={"after": history.joined.after, "unfinished": history.joined.unfinished}
                    )
                )
            self._taint(history.untrusted)
        if not conversation.entries and not config.call:
            self.add(ev.MessageAdded(data={"text": config.prompt.opening}))
        return Window(self.claim.run_id, conversation, history, config)

    def _add_user_messages(self) -> None:
        """Adds what the run was resumed with, at a point where no call lacks its result."""
        conversation = self.conversation
        if conversation.turns and conversation.turns[-1].unanswered:
            return
        for event in self.claim.messages:
            if (decision := event.data["decision"]) not in conversation.heard:
                text = f"The user paused the work, and resumed it saying: {to_text(event.data.get('value'))}"
                self.add(ev.MessageAdded(data={"text": text, "decision": decision}))

    async def _call_tools(
        self, config: TaskConfig, window: Window, fuses: Fuses, dispatcher: Dispatcher, step: CallTools
    ) -> TaskResult | None:
        """Returns an ending if the model has gone too far."""
        agent, spec = config.agent.name, self.claim.spec
        ledger = await dispatcher.ledger(step.calls)
        calls, blown = fuses.sort(
            step.calls,
            lambda tool: ledger.failures_of(spec, tool, config.rules.limits.failures) if ledger else 0,
        )
        if task_result := self._refuse(agent, blown, fuses):
            return task_result
        for call in calls:
            if call.name == large_results.READ_RESULT.name:
                self._read_result(agent, call, window)
        actions = []
        for call in (call for call in calls if call.name != large_results.READ_RESULT.name):
            try:
                action = await dispatcher.action_for(call, step.seconds_left, ledger)
            except WrongEdit as fault:
                self.add(
                    ev.ApprovalVoided(data={"call": call.id, "reason": f"The last edit was wrong. {fault}"})
                )
                continue
            if isinstance(action, Write):
                self._reuse(agent, call, action)
            elif isinstance(action, Failure):
                self._taint(dispatcher.quotable)
                self.answer(call, agent, error=action)
                if action.code == "unknown_tool" and config.rules.policies.strict:
                    return TaskResult(error=action, stops_run=True)
            else:
                if isinstance(action, NewApproval) and action.rewrite:
                    self.add(
                        ev.CallRewritten(data=ev.CallRewritten.Data(id=call.id, **asdict(action.rewrite)))
                    )
                actions.append(action)
        await self.record(actions)
        await self.await_results(actions)
        return None

    def _taint(self, source: str | None) -> None:
        if source and not self.conversation.untrusted:
            self.add(ev.TaskTainted(data={"source": source}))

    def _reuse(self, agent: str, call: ToolCall, write: Write) -> None:
        self._taint(write.untrusted)
        # A fork is to see what the first run saw, so its model is told nothing more.
        facts: dict[str, Any] = {"forked": write.id} if write.is_after_fork else {}
        facts |= {"edited_args": write.args} if write.is_edited else {}
        self.answer(call, agent, write.result, reused=write.task.id, **facts)

    def _refuse(self, agent: str, blown: list[tuple[ToolCall, Failure]], fuses: Fuses) -> TaskResult | None:
        for call, failure in blown:
            self.answer(call, agent, error=failure)
        if not blown:
            return None
        name, code = blown[0][0].name, blown[0][1].code
        if not fuses.is_ignored:
            self.alert("fuse", f"A fuse ({code}) stopped the calls of {agent} to {name}.")
        has_tried = any(
            result.call.name == name and c not in FUSE_CODES for _, result, c in self.conversation.outcomes
        )
        if code == "tool_cut_off" and self.claim.spec.is_item and not has_tried:
            # Its work is undone through no fault of its own, which the map must not pass off as done.
            return TaskResult(
                error=Failure(code=code, message=f"{name} keeps failing, and was not called for this item.")
            )
        if not fuses.is_ignored:
            return None
        message = f"The model went on calling {name} after a fuse ({code}) had stopped it twice."
        return TaskResult(error=Failure(code="fuse_ignored", message=message))

    def _read_result(self, agent: str, call: ToolCall, window: Window) -> None:
        try:
            arguments = call.arguments if isinstance(call.arguments, dict) else {}
            self.answer(call, agent, large_results.read(window.readable(), arguments, window.result_limit))
        except ToolError as error:
            self.answer(call, agent, error=Failure(code="bad_arguments", message=error.message))

    async def _judge(self, config: TaskConfig, reply: Reply) -> TaskResult | None:
        try:
            if reply.cut_short:
                raise UnusableReply("It was cut off before its end.")
            if not reply.text.strip():
                raise UnusableReply("It is empty.")
            if config.prompt.judge is None:
                return TaskResult(output=reply.text, answers=self.claim.spec.answers)
            await self.record()  # a judge runs the user's code, which must not be able to cost the reply
            return await self.within(config.rules.limits.timeout, config.prompt.judge(reply.text))
        except UnusableReply as fault:
            if self._had_ended:  # a new plan would know nothing of the writes that were made under the old
                message = f"This version cannot go on from the reply that {self.claim.task_id} gave. {fault}"
                return TaskResult(error=Failure(code="fork_broken", message=message))
            text = f"Your reply cannot be used. {without_secrets(str(fault))} Reply again."
            self.add(ev.MessageAdded(data={"text": text}))
            return None
