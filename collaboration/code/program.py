"""The program of a `run_code` call. Its calls, sleeps and readings of the clock are a workflow's steps."""

import asyncio
import re
import textwrap
from collections import Counter
from collections.abc import Callable
from typing import Any

from ...errors import DefinitionError, ToolError
from ...runtime.agent import Agent, handoff_of, only_reads
from ...runtime.code_tool import python_name, runs_code
from ...runtime.limits import Limits
from ...runtime.loop.active_task import TaskFailed
from ...runtime.schema import events as ev
from ...runtime.schema.questions import ask_user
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
_NOTES_OF_A_KIND = 10
_PRINTED_WITH_ERROR = 500  # characters
_FENCED = re.compile(r"\s*```\w*\n(.*)```\s*", re.DOTALL)


async def run_program(code: str, agent: Agent, limits: Limits, execution: Execution) -> Any:
    """Returns what the model is told of its program, or raises `TaskFailed`."""
    host = _Host(agent, limits, execution)
    sandbox = Sandbox(host, min(MAX_COMPUTING, limits.timeout / 2), host.most_calls)
    execution.kill = sandbox.kill
    try:
        result = _as_json(await sandbox.run(_unwrapped(code)))
    except ProgramFailed as fault:
        await asyncio.sleep(0)  # so that the calls which it awaited last are steps by now
        execution.give_up_unrequested()
        await host.wait_for_writes()
        printed = sandbox.printed.output[-_PRINTED_WITH_ERROR:]
        parts = [str(fault), printed and f"It had printed:\n{printed}", *host.notes(but="failed")]
        # As a tool's own error, it counts towards a fuse only if the same one comes again.
        raise TaskFailed("\n".join(filter(None, parts)) + "\n", code=ToolError.code) from None
    await host.wait_for_writes()
    for name, _ in sandbox.unawaited.values():
        host.note("unawaited", f"A call of {name} was never awaited, and so was not run.")
    extras = {"printed": sandbox.printed.output, "notes": host.notes()}
    extras = {name: value for name, value in extras.items() if value}
    return {"result": result, **extras} if extras else result


def _unwrapped(code: str) -> str:
    """Removes a Markdown fence, and an indent that every line has."""
    code = fenced[1] if (fenced := _FENCED.fullmatch(code)) else code
    return textwrap.dedent(code) if code.lstrip("\n").startswith((" ", "\t")) else code


def _as_json(value: Any) -> Any:
    try:
        return to_json_value(value)
    except DefinitionError as error:
        raise ProgramFailed(f"The last expression is not plain data. {error.message}") from None


class _Host:
    def __init__(self, agent: Agent, limits: Limits, execution: Execution) -> None:
        self.functions = _functions_of(agent)
        self.most_calls = limits.tool_calls if "tool_calls" in limits.model_fields_set else MAX_CALLS
        self._execution = execution
        self._timeout = limits.timeout
        self._calls = 0
        self._spent = 0.0
        """The seconds that its tools and sleeps have taken. Those that overlap count once."""
        self._writes: list[asyncio.Future[ev.CallOutcome]] = []
        self._notes: dict[str, list[str]] = {}

    def prepare(self, name: str, args: list[Any], kwargs: dict[str, Any]) -> Begin:
        callee = self.functions[name]
        self._calls += 1
        if self._calls > self.most_calls:
            raise ProgramFailed(f"A program may make {self.most_calls:,} calls. Give it less to do.")
        if self._spent >= self._timeout:
            raise ProgramFailed(f"The program has used up its {self._timeout:g} s. Give it less to do.")
        arguments = _by_name(callee, args, kwargs)
        return lambda: self._call(callee, arguments)

    async def now(self) -> float:
        return await self._recorded("now", system.time)

    async def seed(self) -> str:
        return await self._recorded("seed", lambda: system.random_hex(32))

    async def sleep(self, seconds: float) -> None:
        end = self._spent + seconds
        if end > self._timeout:
            raise ToolError(f"The program may take only {self._timeout:g} s, and cannot sleep so long.")
        if seconds > 0:
            await self._execution.sleep(seconds)
            self._spent = max(self._spent, end)

    async def wait_for_writes(self) -> None:
        """Lets the writes that have begun come to their end, since one that is cut off is left in doubt."""
        await asyncio.sleep(0)  # so that the calls which it awaited last have begun
        if self._writes:
            await asyncio.wait(self._writes)

    def note(self, kind: str, text: str) -> None:
        self._notes.setdefault(kind, []).append(text)

    def notes(self, but: str = "") -> list[str]:
        """Returns what the model must know of the calls that did not go as its program asked."""
        shown = []
        for texts in (texts for kind, texts in self._notes.items() if kind != but):
            more = len(texts) - _NOTES_OF_A_KIND
            shown += [*texts[:_NOTES_OF_A_KIND], *([f"So it was with {more:,} more."] if more > 0 else [])]
        return shown

    async def _call(self, callee: Tool | Agent, arguments: dict[str, Any]) -> Any:
        step, began = self._execution.begin(callee.name, arguments, callee), self._spent
        if not only_reads(callee):
            self._writes.append(step)
        outcome, call = await step, f"{callee.name}({to_text(arguments):.300})"
        if isinstance(callee, Tool) and callee.function is not ask_user:
            self._spent = max(self._spent, began + outcome["ms"] / 1000)
        if edit := outcome.get("edited_args"):
            self.note("edited", f"A person changed the arguments of {call} to {to_text(edit):.300}.")
        if "reused" in outcome and not outcome.get("forked"):
            self.note("reused", f"{call} had been made already, and was not repeated.")
        if error := outcome.get("error"):
            if not only_reads(callee):  # the program may catch the error, and say that all went well
                self.note("failed", f"{call} did not succeed: {error['message']:.300}")
            raise ToolError(error["message"], code=error["code"])
        if outcome.get("result") in UNKNOWN_RESULTS:
            self.note("lost", f"{call} was made, but its result was lost, so it gave None.")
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


def _by_name(callee: Tool | Agent, args: list[Any], kwargs: dict[str, Any]) -> dict[str, Any]:
    """Returns a call's arguments as a model would send them. Raises `TypeError` as Python would."""
    names = list(callee.signature.schema.get("properties", ())) if isinstance(callee, Tool) else ["task"]
    if len(args) > len(names) or any(name in kwargs for name in names[: len(args)]):
        raise TypeError(f"{callee.name} takes each of these once: {', '.join(names) or 'nothing'}.")
    try:
        return to_json_value(dict(zip(names, args, strict=False)) | kwargs)
    except DefinitionError as error:
        raise TypeError(f"The arguments of {callee.name} must be plain data. {error.message}") from None
