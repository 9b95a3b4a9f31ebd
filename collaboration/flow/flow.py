"""`Flow`: the steps that a workflow's code can take."""

import inspect
import logging
import re
from collections.abc import Awaitable, Callable
from datetime import timedelta
from typing import Any, TypeVar, overload

from ...errors import DefinitionError, RunError, ToolError, TrigaError
from ...runtime.agent import Agent
from ...runtime.output import UnusableReply
from ...runtime.schema import events as ev
from ...runtime.schema.commands import Wait
from ...runtime.schema.questions import Question, ask_user
from ...runtime.schema.runs import SIGNAL_NAME, STEP, WAIT_FOR
from ...runtime.typed_results import result_of, return_type_of
from ...tools.definition import Tool
from ...tools.results import to_json_value
from ...utils.threads import call_user_function
from ..task_context import TaskContext
from ..team import Team
from ..workflow import Workflow
from .execution import Execution, checked_seconds
from .recorded_values import digest_of, from_record, to_record
from .steps import Local

log = logging.getLogger(__name__)

T = TypeVar("T")


class SignalTimeout(TrigaError, TimeoutError):
    """No signal came before a wait's timeout."""


class Flow:
    """The first parameter of a workflow. Each of its methods is a step, which is recorded and not redone.

    The code between steps is run again at each resume, so it must do the same each time.
    """

    def __init__(self, execution: Execution, context: TaskContext, holder: Agent) -> None:
        self.goal = context.given_goal
        """The goal that the workflow was given, or "" if it has only an input."""
        self._execution = execution
        self._context = context
        self._workflow = context.workflow
        self._tools = {name: each for name, each in holder.tools.items() if isinstance(each, Tool)}
        self._files = context.files

    @overload
    async def run(self, entry: Workflow[T], /, goal: str = "", *, input: Any = None) -> T: ...
    @overload
    async def run(self, entry: Agent | Team, /, goal: str, *, input: Any = None) -> Any: ...
    async def run(self, entry: Agent | Team | Workflow[Any], /, goal: str = "", *, input: Any = None) -> Any:
        """Runs an agent, a team or a workflow, and returns its output. Raises `RunError` if that fails."""
        entry = self._child_for(entry)
        if not isinstance(goal, str) or not (goal.strip() or isinstance(entry, Workflow)):
            raise DefinitionError(f"flow.run needs a goal for {entry.name}, as text. Give data as input=.")
        args = {"task": goal} | ({} if input is None else {"input": to_json_value(input)})
        output = _result_in(await self._execution.begin(entry.name, args, entry), RunError)
        return output if entry.output.kind is str else entry.output.restore(output, [], self._files)

    @overload
    async def call(self, tool: Callable[..., Awaitable[T]], /, **arguments: Any) -> T: ...
    @overload
    async def call(self, tool: Callable[..., T], /, **arguments: Any) -> T: ...
    @overload
    async def call(self, tool: str, /, **arguments: Any) -> Any: ...
    async def call(self, tool: Callable[..., Any] | str, /, **arguments: Any) -> Any:
        """Calls a tool, or the tool of that name, in its pool. Its error is raised as `ToolError`."""
        found = self._tool_for(tool)
        outcome = await self._execution.begin(found.name, to_json_value(arguments), found)
        return result_of(found, _result_in(outcome, ToolError), self._files)

    @overload
    async def step(self, function: Callable[..., Awaitable[T]], /, *arguments: Any) -> T: ...
    @overload
    async def step(self, function: Callable[..., T], /, *arguments: Any) -> T: ...
    async def step(self, function: Callable[..., Any], /, *arguments: Any) -> Any:
        """Calls a small function, and records its result. It runs again if it is cut off.

        Raises `ToolError` if the function raises.
        """
        name, declared = getattr(function, "__name__", type(function).__name__), return_type_of(function)
        args = {"function": name} | ({"digest": digest} if (digest := digest_of(arguments)) else {})
        local = Local(lambda *_: self._run_step(name, declared, function, arguments))
        record = _result_in(await self._execution.begin(STEP, args, local), ToolError)
        return from_record(record, declared, self._files)

    async def sleep(self, seconds: float | timedelta) -> None:
        """Waits, and holds no worker. The time does not count against the run's deadline."""
        await self._execution.sleep(_as_seconds(seconds))

    async def wait_for(self, name: str, timeout: float | timedelta | None = None) -> Any:
        """Returns the value of the next signal of that name, or raises `TimeoutError`.

        Without a `timeout`, it waits for as long as a decision may stay open.
        """
        if not (isinstance(name, str) and re.fullmatch(SIGNAL_NAME, name)):
            raise DefinitionError(
                f"{name!r:.80} cannot name a signal. Use up to 128 letters, digits and _.:@-."
            )
        seconds = None if timeout is None else checked_seconds(_as_seconds(timeout))
        outcome = await self._execution.begin(
            WAIT_FOR, {"name": name, "timeout": seconds}, Wait(seconds, name)
        )
        return _result_in(outcome, SignalTimeout)

    async def ask(self, text: str) -> Any:
        """Asks the run's user a question, and returns the reply. It holds no worker meanwhile."""
        if not (isinstance(text, str) and text.strip()):
            raise DefinitionError(f"flow.ask takes the question as text, not {text!r:.80}.")
        name = ask_user.__name__
        return _result_in(
            await self._execution.begin(name, {"question": text}, Question(name, text)), ToolError
        )

    def _child_for(self, given: Any) -> Agent | Team | Workflow[Any]:
        """Goes by the name, since the code of an app that was pickled may hold a copy of its child."""
        for child in self._workflow.children:
            if isinstance(given, Agent | Team | Workflow) and given.name == child.name:
                return child
        raise self._unlisted(given)

    def _tool_for(self, given: Any) -> Tool:
        if isinstance(given, str):
            found = self._tools.get(given)
        else:
            found = next((tool for tool in self._tools.values() if given in _spellings_of(tool)), None)
        if not found:
            raise self._unlisted(given)
        return found

    def _unlisted(self, given: Any) -> DefinitionError:
        return DefinitionError(
            f"{self._workflow.name} cannot use {getattr(given, '__name__', given)!r:.80}. Give tools to "
            "flow.call and agents to flow.run, and list any that its code does not name in uses=[...]."
        )

    async def _run_step(self, name: str, declared: Any, function: Any, arguments: tuple[Any, ...]) -> Any:
        try:
            value = await call_user_function(function, *arguments)
        except ToolError:
            raise
        except (Exception, SystemExit) as error:
            log.warning("The step %s of %s raised", name, self._workflow.name, exc_info=error)
            raise ToolError(
                f"{name} failed with {type(error).__name__}: {error}", code="step_failed"
            ) from None
        try:
            return to_record(value, declared, self._files)
        except (UnusableReply, DefinitionError, ValueError) as fault:
            raise ToolError(
                f"{name} ran, but its result cannot be recorded. {fault}", code="bad_result"
            ) from None


def _spellings_of(tool: Tool) -> list[Any]:
    """Returns the tool's function and, if that is an object's `__call__`, the object and its class."""
    function = tool.function
    if inspect.ismethod(function) and function.__name__ == "__call__":
        return [function, function.__self__, type(function.__self__)]
    return [function]


def _result_in(outcome: ev.CallOutcome, kind: type[TrigaError]) -> Any:
    if error := outcome.get("error"):
        raise kind(error["message"], code=error["code"])
    return outcome.get("result")


def _as_seconds(time: float | timedelta) -> float:
    return time.total_seconds() if isinstance(time, timedelta) else time
