"""The loop's `CallTools` step: fuses first, then policies and approvals, then the wait for results."""

from collections.abc import Sequence

from ...errors import ToolError
from .. import large_results
from ..context.task_config import TaskConfig
from ..context.window import Window
from ..policy.fuses import Fuses
from ..schema.commands import TaskResult
from ..schema.messages import ToolCall
from ..schema.runs import FUSE_CODES, Failure
from ..store.store import Store
from .active_task import ActiveTask
from .call_actions import apply_action, void_edit
from .dispatch import Dispatcher, InvalidEdit


class ToolCaller:
    def __init__(self, task: ActiveTask, config: TaskConfig, window: Window, store: Store) -> None:
        self._task = task
        self._agent_name = config.agent.name
        self._rules = config.rules
        self._window = window
        self._fuses = Fuses(task.conversation, config.agent, config.rules.limits)
        self._dispatcher = Dispatcher(task.claim, task.conversation, config, store)

    async def call(self, calls: Sequence[ToolCall], seconds_left: float) -> TaskResult | None:
        """Runs one batch of calls. Returns a result only if a fuse or a strict policy ends the task."""
        task, dispatcher, limit = self._task, self._dispatcher, self._rules.limits.failures
        ledger = await dispatcher.ledger_if_needed(calls)
        allowed, refused = self._fuses.partition(
            calls, lambda tool: ledger.failures_of(task.claim.spec, tool, limit) if ledger else 0
        )
        if result := self._refuse(refused):
            return result
        for call in allowed:
            if call.name == large_results.READ_RESULT.name:
                self._read_large_result(call)
        commands = []
        for call in (call for call in allowed if call.name != large_results.READ_RESULT.name):
            try:
                action = await dispatcher.action_for(call, seconds_left, ledger)
            except InvalidEdit as fault:
                void_edit(task, call, fault)
                continue
            if isinstance(action, Failure):
                task.taint(dispatcher.refusal_taint)
            commands += apply_action(task, self._agent_name, call, action)
            if isinstance(action, Failure) and action.code == "unknown_tool" and self._rules.policies.strict:
                return TaskResult(error=action, stops_run=True)
        await task.record(commands)
        await task.await_results(commands)
        return None

    def _refuse(self, refused: list[tuple[ToolCall, Failure]]) -> TaskResult | None:
        """Answers the calls that a fuse has stopped. Returns a result if the task must end for that."""
        if not refused:
            return None
        task, is_ignored = self._task, self._fuses.is_ignored
        for call, failure in refused:
            task.answer(call, self._agent_name, error=failure)
        name, code = refused[0][0].name, refused[0][1].code
        if not is_ignored:
            task.alert("fuse", f"A fuse ({code}) stopped the calls of {self._agent_name} to {name}.")
        outcomes = task.conversation.outcomes
        has_tried = any(result.call.name == name and why not in FUSE_CODES for _, result, why in outcomes)
        if code == "tool_cut_off" and task.claim.spec.is_item and not has_tried:
            # Other items tripped the fuse. This one must fail, or the map would count its work as done.
            message = f"{name} keeps failing, and was not called for this item."
            return TaskResult(error=Failure(code=code, message=message))
        if is_ignored:
            message = f"The model went on calling {name} after a fuse ({code}) had stopped it twice."
            return TaskResult(error=Failure(code="fuse_ignored", message=message))
        return None

    def _read_large_result(self, call: ToolCall) -> None:
        """Answers the built-in `read_result` tool from the task's own context, without a pool."""
        arguments = call.arguments if isinstance(call.arguments, dict) else {}
        try:
            page = large_results.read(self._window.readable(), arguments, self._window.result_limit)
            self._task.answer(call, self._agent_name, page)
        except ToolError as error:
            failure = Failure(code="bad_arguments", message=error.message)
            self._task.answer(call, self._agent_name, error=failure)
