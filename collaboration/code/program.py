"""The program of a `run_code` call. Its calls, sleeps and readings of the clock are a workflow's steps."""

import asyncio
from collections import Counter
from collections.abc import Callable
from typing import Any

from ...errors import DefinitionError, ToolError
from ...runtime.agent import Agent, handoff_of, only_reads
from ...runtime.code_tool import python_name, runs_code
from ...runtime.limits import Limits
from ...runtime.loop.active_task import TaskFailed
from ...runtime.schema import events as ev
from ...runtime.schema.runs import STEP
from ...runtime.typed_results import UNKNOWN_RESULTS
from ...tools.definition import Tool
from ...tools.results import to_json_value, to_text
from ...utils import system
from ..flow.execution import Execution
from ..flow.steps import Local
from .sandbox import Begin, ProgramFailed, Sandbox

MAX_CALLS = 1000
MAX_COMPUTING = 10.0  # seconds
_NOTES_SHOWN = 20
_PRINTED_WITH_ERROR = 500  # characters


async def run_program(code: str, agent: Agent, limits: Limits, execution: Execution) -> Any:
    """Returns what the model is told of its program, or raises `TaskFailed`."""
    host = _Host(agent, limits, execution)
    sandbox = Sandbox(host, min(MAX_COMPUTING, limits.timeout / 2), host.most_calls)
    execution.kill = sandbox.kill
    result, fault = None, None
    try:
        result = to_json_value(await sandbox.run(code))
    except ProgramFailed as error:
        fault = str(error)
    except DefinitionError as error:
        fault = f"The program ran, but its last expression is not plain data. {error.message}"
    await host.wait_for_writes()
    printed, notes = sandbox.printed.output, host.notes[:_NOTES_SHOWN]
    if fault:
        output = printed and f"It had printed:\n{printed[-_PRINTED_WITH_ERROR:]}"
        # Under this code, a fuse counts only the same error given again.
        raise TaskFailed("\n".join(filter(None, [fault, output, *notes])), code=ToolError.code)
    extras = {name: value for name, value in [("printed", printed), ("notes", notes)] if value}
    return {"result": result, **extras} if extras else result


class _Host:
    def __init__(self, agent: Agent, limits: Limits, execution: Execution) -> None:
        self.functions = _functions_of(agent)
        self.most_calls = limits.tool_calls if "tool_calls" in limits.model_fields_set else MAX_CALLS
        self.notes: list[str] = []
        """What the model must know of calls that did not go as its program asked."""
        self._execution = execution
        self._calls = 0
        self._sleep_left = limits.timeout
        self._writes: list[asyncio.Future[ev.CallOutcome]] = []

    def prepare(self, name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Begin:
        callee = self.functions[name]
        self._calls += 1
        if self._calls > self.most_calls:
            raise ProgramFailed(f"A program may make {self.most_calls:,} calls. Give it less to do.")
        arguments = _by_name(callee, args, kwargs)
        return lambda: self._call(callee, arguments)

    async def now(self) -> float:
        return await self._recorded("now", system.time)

    async def seed(self) -> str:
        return await self._recorded("seed", lambda: system.random_hex(32))

    async def sleep(self, seconds: float) -> None:
        if seconds > self._sleep_left:
            raise ToolError(f"The program may sleep for only {self._sleep_left:g} s more.")
        if seconds > 0:
            self._sleep_left -= seconds
            await self._execution.sleep(seconds)

    async def wait_for_writes(self) -> None:
        """Lets the writes that have begun come to their end, since one that is cut off is left in doubt."""
        for write in self._writes:
            await write
        await asyncio.sleep(0)  # so that the last one's notes are taken

    async def _call(self, callee: Tool | Agent, arguments: dict[str, Any]) -> Any:
        step = self._execution.begin(callee.name, arguments, callee)
        if not only_reads(callee):
            self._writes.append(step)
        outcome = await step
        described = f"{callee.name}({to_text(arguments):.500})"
        if edit := outcome.get("edited_args"):
            self.notes.append(f"A person changed the arguments of {described} to {to_text(edit):.500}.")
        if "reused" in outcome and not outcome.get("forked"):
            self.notes.append(f"{described} had been made already, and was not repeated.")
        if error := outcome.get("error"):
            raise ToolError(error["message"], code=error["code"])
        if outcome.get("result") in UNKNOWN_RESULTS:
            self.notes.append(f"{described} was made, but its result was lost, so it gave None.")
            return None
        return outcome.get("result")

    async def _recorded(self, name: str, read: Callable[[], Any]) -> Any:
        async def run(*_: Any) -> Any:
            return read()

        outcome = await self._execution.begin(STEP, {"function": name}, Local(run))
        if error := outcome.get("error"):
            raise ProgramFailed(error["message"])
        return outcome.get("result")


def _functions_of(agent: Agent) -> dict[str, Tool | Agent]:
    """Returns the agent's tools by their names in code. A name that two would share is left undefined."""
    callees = [each for each in agent.tools.values() if not (runs_code(each) or handoff_of(agent, each))]
    shares = Counter(python_name(each.name) for each in callees)
    return {name: each for each in callees if shares[name := python_name(each.name)] == 1}


def _by_name(callee: Tool | Agent, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
    """Returns a call's arguments as a model would send them. Raises `TypeError` as Python would."""
    names = list(callee.signature.schema.get("properties", ())) if isinstance(callee, Tool) else ["task"]
    if len(args) > len(names) or any(name in kwargs for name in names[: len(args)]):
        raise TypeError(f"{callee.name} takes each of these once: {', '.join(names) or 'nothing'}.")
    try:
        return to_json_value(dict(zip(names, args, strict=False)) | kwargs)
    except DefinitionError as error:
        raise TypeError(f"The arguments of {callee.name} must be plain data. {error.message}") from None
