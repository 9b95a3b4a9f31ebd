"""The agent loop that the Planner, Executor and Inspector share: pick the next step, do it, record it."""

from dataclasses import replace

from ...secrecy.masking import without_secrets
from ...tools.results import to_text
from ..context.exchanges import Exchanges
from ..context.session_history import SessionHistory, load_session_history
from ..context.task_config import Role, TaskConfig
from ..context.window import Window
from ..journal.conversation import Conversation
from ..limits import Limits
from ..output import UnusableReply
from ..schema import events as ev
from ..schema.commands import ClaimedTask, TaskResult
from ..schema.messages import Reply, ToolCall
from ..schema.runs import Failure
from ..store.store import Store
from .active_task import ActiveTask, TaskFailed
from .handoffs import agent_of_session, hand_off
from .model_caller import Connect, ModelCaller
from .standing_writes import with_standing_writes
from .steps import AskModel, CallTools, Fail, HandOff, Judge, next_step, renewed, task_timeout_failure
from .tool_caller import ToolCaller


class TaskLoop(ActiveTask):
    """Runs one claimed task, fresh or resumed, until it ends, is parked or is released."""

    def __init__(
        self, claim: ClaimedTask, store: Store, role: Role, connect: Connect, exchanges: Exchanges
    ) -> None:
        super().__init__(claim, store.work)
        self._store = store
        self._role = role
        self._connect = connect
        self._exchanges = exchanges
        self._ended_before_fork = False

    async def _work_on(self) -> TaskResult:
        return await self._inherit_from_fork() or await self._run_role()

    async def finish(self, result: TaskResult) -> None:
        is_broken_fork = result.error and result.error.code == "fork_broken"
        if self.claim.spec.depth and not (self._ended_before_fork or is_broken_fork):
            result = await with_standing_writes(result, self.claim, self._store)
        await super().finish(result)

    async def _run_role(self) -> TaskResult:
        config = await self._role(self.claim)
        if isinstance(config, TaskResult):
            return config
        config = self._with_edited_instructions(config) or await self._with_written_instructions(config)
        history = await self._join_session(config)
        if other := agent_of_session(self.claim, self.conversation, history, config):
            return hand_off(self.claim.spec, other)
        window = Window(self.claim.run_id, self.conversation, history, config)
        tool_caller = ToolCaller(self, config, window, self._store)
        limits = await self._limits(config)
        if config.call:
            return await self._run_planned_call(config.call, tool_caller, limits.timeout)
        model_caller = ModelCaller(self, config, window, self._store, self._connect)
        result, is_done, judge = None, config.prompt.is_done, config.prompt.judge
        try:
            while result is None:
                self._add_messages()
                if is_done and judge and is_done(self.conversation):
                    await self.record()
                    return await judge("")
                match next_step(self.conversation, config.agent, limits):
                    case AskModel(seconds_left):
                        await model_caller.ask(seconds_left)
                    case CallTools(calls, seconds_left):
                        result = await tool_caller.call(calls, seconds_left)
                    case Judge(reply):
                        result = await self._judge(config, reply)
                    case HandOff(agent):
                        result = hand_off(self.claim.spec, agent)
                    case Fail(error):
                        result = TaskResult(error=error)
        except TimeoutError:
            return TaskResult(error=task_timeout_failure(limits))
        return result

    def _with_edited_instructions(self, config: TaskConfig) -> TaskConfig | None:
        """Puts in the system prompt that a fork gives this task, if it gives one."""
        fork = self.claim.submission.fork
        if not fork or self.claim.task_id not in fork.instructions:
            return None
        return replace(
            config, prompt=replace(config.prompt, instructions=fork.instructions[self.claim.task_id])
        )

    async def _limits(self, config: TaskConfig) -> Limits:
        claim, fork = self.claim, self.claim.submission.fork
        if not (fork and fork.is_retry):
            return config.rules.limits
        prefix = await self._store.fork_prefixes.of(claim.run_id, fork)
        return renewed(config.rules.limits, Conversation(prefix.events_for(claim.spec)), config.agent)

    async def _with_written_instructions(self, config: TaskConfig) -> TaskConfig:
        """Adds the text of an instructions function. It is recorded, so that every turn has the same."""
        if not config.prompt.write:
            return config
        if self.conversation.instructions is None:
            seconds = config.rules.limits.timeout
            try:
                written = await self.run_with_timeout(seconds, config.prompt.write())
            except TimeoutError:
                message = f"The instructions of {config.agent.name} did not return within {seconds:g} s."
                raise TaskFailed(message, code="instructions_failed") from None
            self.taint(written.untrusted)
            self.add(ev.TaskInstructed(data={"text": written.text}))
            await self.record()
        return config.with_instructions(self.conversation.instructions or "")

    async def _run_planned_call(self, call: ToolCall, tool_caller: ToolCaller, timeout: float) -> TaskResult:
        """Runs a task that is one call and asks no model. The call meets every policy all the same."""
        if not self.conversation.turns:
            self.add(ev.CallPlanned(data={"tool": call.name, "args": call.arguments}))
        turn = self.conversation.turns[0]
        while calls := turn.unanswered:
            if result := await tool_caller.call(calls, timeout):
                return result
        [outcome] = turn.finished.values()
        if error := outcome.get("error"):
            return TaskResult(error=Failure.model_validate(error))
        return TaskResult(output=outcome.get("result"), answers=self.claim.spec.answers)

    async def _join_session(self, config: TaskConfig) -> SessionHistory:
        """Returns the session's history, and adds a fresh task's first message."""
        conversation, session, history = self.conversation, config.prompt.session, config.prompt.history
        if session:
            history = await load_session_history(
                self._exchanges, session, conversation.joined, self.claim.run_id
            )
            if conversation.joined is None:
                joined = history.joined
                self.add(ev.SessionJoined(data={"after": joined.after, "unfinished": joined.unfinished}))
            self.taint(history.untrusted)
        if not conversation.entries and not config.call:
            opening = ev.MessageAdded.Data(text=config.prompt.opening)
            if files := config.prompt.files.shown:
                opening["files"] = list(files)
            self.add(ev.MessageAdded(data=opening))
        return history

    def _add_messages(self) -> None:
        """Adds what the user has sent, or has resumed the run with, once no call lacks its result."""
        conversation = self.conversation
        if conversation.turns and conversation.turns[-1].unanswered:
            return
        for event in self.claim.messages:
            decision = event.data["decision"]
            if decision not in conversation.added_decisions:
                text = f"The user paused the work, and resumed it saying: {to_text(event.data.get('value'))}"
                self.add(ev.MessageAdded(data={"text": text, "decision": decision}))
        for sent in self.claim.sent if self.claim.spec.steering == "reads" else ():
            if sent.seq and sent.seq not in conversation.added_messages:
                self.add(ev.MessageAdded(data={"text": sent.data["text"], "sent": sent.seq}))

    async def _judge(self, config: TaskConfig, reply: Reply) -> TaskResult | None:
        """Turns a final reply into the task's result, or tells the model what is wrong and returns None."""
        try:
            if reply.cut_short:
                raise UnusableReply("It was cut off before its end.")
            if not reply.text.strip():
                raise UnusableReply("It is empty.")
            if config.prompt.judge is None:
                return TaskResult(output=reply.text, answers=self.claim.spec.answers)
            await self.record()  # a judge runs the user's code, and a crash there must not lose the reply
            return await self.run_with_timeout(config.rules.limits.timeout, config.prompt.judge(reply.text))
        except UnusableReply as fault:
            if self._ended_before_fork:  # a new plan would know nothing of the writes made under the old one
                message = f"This version cannot go on from the reply that {self.claim.task_id} gave. {fault}"
                return TaskResult(error=Failure(code="fork_broken", message=message))
            text = f"Your reply cannot be used. {without_secrets(str(fault))} Reply again."
            self.add(ev.MessageAdded(data={"text": text}))
            return None

    async def _inherit_from_fork(self) -> TaskResult | None:
        """Copies what the task had done in the original run, and returns its result if it had ended there.

        A finished plan, verdict or handoff returns None: it is made again, to create the tasks that follow.
        """
        claim, conversation, fork = self.claim, self.conversation, self.claim.submission.fork
        if not fork:
            return None
        prefix = await self._store.fork_prefixes.of(claim.run_id, fork)
        if not conversation.has_begun:
            if prefix.notes:
                await self._store.notes.inherit(claim.run_id, prefix.notes)
            for event in prefix.events_for(claim.spec):
                if not (isinstance(event, ev.TaskTainted) and conversation.untrusted):
                    self.add(event)
        ended = prefix.finished_task(claim.spec)
        self._ended_before_fork = ended is not None
        if ended and (ended.error or (ended.role == "execute" and not prefix.has_handed_off(ended.id))):
            answers = None if ended.error else ended.answers
            return TaskResult(output=ended.output, error=ended.error, answers=answers)
        return None
