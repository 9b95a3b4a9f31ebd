"""The `Agent` class, and helpers that inspect an agent's tools."""

import inspect
import os
import sys
from collections.abc import Awaitable, Callable, Sequence
from typing import Any, get_args

from ..errors import DefinitionError
from ..tools.arguments.signature import Signature
from ..tools.checks import check_name
from ..tools.context import Context
from ..tools.definition import Options, Tool, tools_in
from ..tools.identity import LOCAL, Identity, check_scope
from ..tools.rate import Rate
from ..tools.remote.source import RemoteTools
from ..tools.undo import UNDO, undo_of
from .code_tool import code_tool, note_for_code, runs_code
from .context_strategy import ContextStrategy, Kind
from .large_results import READ_RESULT
from .limits import Limits
from .models.chain import Models, as_chain
from .output import Output
from .schema.messages import ToolSpec
from .skills import load_skills, skill_tool

InstructionsFunction = Callable[[Context], str | Awaitable[str]]

_TRANSFER = "transfer_to_"
_SUB_AGENT_SCHEMA = {
    "type": "object",
    "properties": {"task": {"type": "string", "description": "What to do, with every fact that it needs"}},
    "required": ["task"],
}


class Agent:
    """A model with instructions and tools.

    Alone, an agent runs as one task with no planning. Listed in another's `tools`, it is a sub-agent.
    `handoffs` are the agents that it may pass the conversation to. To hand one back, append to that list.
    With `code`, its model may also write Python that calls its tools.
    `skills` is a folder in the Agent Skills format, which its model reads on demand.
    With over 50 tools, its model searches for those that it needs. `tool_search` forces that on or off.
    """

    def __init__(
        self,
        name: str,
        *,
        instructions: str | InstructionsFunction = "",
        description: str = "",
        tools: Sequence[Any] = (),
        handoffs: Sequence["Agent"] = (),
        code: bool = False,
        skills: str | os.PathLike[str] | None = None,
        tool_search: bool | None = None,
        model: Models | None = None,
        output: Any = str,
        limits: Limits | None = None,
        context: Kind | ContextStrategy = "summary",
        requires: str | None = None,
        rate: str | None = None,
    ) -> None:
        check_name("an agent", name)
        owner = f"Agent {name!r}"
        _check_instructions(owner, instructions)
        check_types(owner, description=(description, str))
        check_types(owner, tools=(tools, list | tuple), limits=(limits, Limits | None))
        check_types(owner, handoffs=(handoffs, list | tuple), code=(code, bool))
        check_types(owner, skills=(skills, str | os.PathLike | None), tool_search=(tool_search, bool | None))
        check_scope(owner, "requires", requires)
        self.name = name
        self.requires = requires
        self.rate = Rate.of(rate, owner)
        self.instructions = instructions if isinstance(instructions, str) else ""
        self.constants: Sequence[Any] = ()
        """If it holds a workflow's tools, the values that are written in that workflow's code."""
        self.instructions_function = None if isinstance(instructions, str) else instructions
        self.description = description
        self.model = as_chain(model)
        self.context = context if isinstance(context, ContextStrategy) else ContextStrategy(context)
        self.output = Output(output, owner)
        self.limits = limits
        self.handoffs = list(handoffs)
        self.tools: dict[str, Tool | Agent] = {}
        for source in tools:
            for found in _callees_in(source):
                self._add(found)
        self.tool_search = tool_search
        self.skills = [] if skills is None else load_skills(name, skills, sys._getframe(1).f_code.co_filename)
        if self.skills:
            self._add(skill_tool(self.skills))
        self.code = code
        if code:
            reads = all(isinstance(each, Tool) and only_reads(each) for each in self.tools.values())
            self._add(code_tool(owner, "read" if reads else "write"))

    def __repr__(self) -> str:
        return f"Agent({self.name!r})"

    def callee(self, name: str) -> "Tool | Agent | None":
        """Returns the tool or sub-agent of that name, or the undo of a tool, which no model may call."""
        found = self.tools.get(name.removeprefix(UNDO))
        return undo_of(found) if name.startswith(UNDO) and isinstance(found, Tool) else found

    def offer_handoffs(self) -> None:
        """Gives the model a tool for each handoff. The App does this, since the list may grow until then."""
        for other in self.handoffs:
            if not isinstance(other, Agent) or other is self:
                raise DefinitionError(
                    f"Agent {self.name!r}: handoffs must be other Agents, not {other!r:.80}."
                )
            if self.output.kind not in (str, other.output.kind):
                raise DefinitionError(
                    f"Agent {self.name!r} hands off to {other.name!r}, whose answer then stands for its own. "
                    "Give them the same output=."
                )
            offer = _transfer_to(other)
            if handoff_of(self, self.tools.get(offer.name)) is not other:
                self._add(offer)

    def _add(self, new: "Tool | Agent") -> None:
        if new.name == READ_RESULT.name:
            raise DefinitionError(
                f"Agent {self.name!r}: Triga keeps the name {new.name!r} for a tool of its own."
            )
        if old := self.tools.get(new.name):
            first, second = (t.place if isinstance(t, Tool) else repr(t) for t in (old, new))
            is_remote = any(isinstance(t, Tool) and t.source for t in (old, new))
            raise DefinitionError(
                f"Agent {self.name!r} has two tools named {new.name!r}: {first} and {second}. "
                + ("Use prefix= or exclude=." if is_remote else "Rename one, or give it @tool(name=...).")
            )
        self.tools[new.name] = new


def _transfer() -> None:
    """Stands for every handoff's tool. The agent loop answers its calls, so it never runs."""


def _transfer_to(other: Agent) -> Tool:
    name = _TRANSFER + other.name
    description = f"Pass the conversation to {other.name}, who answers from then on. {summary_of(other)}"
    options = Options(effect="read", requires=other.requires)
    return Tool(name, _transfer, options, Signature(name, _transfer, " ".join(description.split())))


def handoff_of(agent: Agent, callee: "Tool | Agent | None") -> Agent | None:
    """Returns the agent that a callee passes the conversation to, if it is a handoff's tool."""
    if isinstance(callee, Tool) and callee.function is _transfer:
        return next((other for other in agent.handoffs if _TRANSFER + other.name == callee.name), None)
    return None


def _check_instructions(owner: str, instructions: Any) -> None:
    try:
        if not isinstance(instructions, str):
            inspect.signature(instructions).bind("ctx")
    except (TypeError, ValueError):
        raise DefinitionError(
            f"{owner}: instructions must be of type str, or a function that takes the context, "
            f"such as `def instructions(ctx: Context) -> str`; not {instructions!r:.80}."
        ) from None


def _callees_in(source: Any) -> Sequence[Tool | Agent]:
    if isinstance(source, Agent):
        return [source]
    return source.as_tools() if isinstance(source, RemoteTools) else tools_in(source)


def check_types(owner: str, **options: tuple[Any, Any]) -> None:
    """Raises `DefinitionError` unless each option, given as (value, type), has its type."""
    for option, (value, expected) in options.items():
        if not isinstance(value, expected):
            wanted = (get_args(expected) or [expected])[0].__name__
            raise DefinitionError(f"{owner}: {option} must be of type {wanted}, not {value!r:.80}.")


def reachable_from(agent: Agent, *, by_handoff: bool = False) -> list[Agent]:
    """Returns the agent with all that it can hand off to and, unless `by_handoff`, delegate to."""
    found: dict[Agent, None] = {}

    def visit(each: Any) -> None:
        if isinstance(each, Agent) and each not in found:
            found[each] = None
            for other in each.handoffs if by_handoff else (*each.tools.values(), *each.handoffs):
                visit(other)

    visit(agent)
    return list(found)


def delegates(callee: Tool | Agent | None) -> bool:
    """Returns whether a call goes to a task that makes calls of its own: a sub-agent's, or a program's."""
    return isinstance(callee, Agent) or runs_code(callee)


def is_built_in(tool: Tool) -> bool:
    """Returns whether a tool is Triga's own, such as `ask_user`, a handoff or those of `Notes`."""
    module = getattr(tool.function, "__module__", None) or ""
    return not tool.source and module.partition(".")[0] == "triga" and not module.startswith("triga.examples")


def polls(callee: object) -> bool:
    """Returns whether the same call may give another result a moment later."""
    return isinstance(callee, Tool) and callee.options.polls


def only_reads(callee: Tool | Agent) -> bool:
    """Returns whether a tool, or every tool that a sub-agent can reach, is free of side effects."""
    if isinstance(callee, Tool):
        return callee.options.effect == "read"
    tools = (tool for agent in reachable_from(callee) for tool in agent.tools.values())
    return all(tool.options.effect == "read" for tool in tools if isinstance(tool, Tool))


def summary_of(agent: Agent) -> str:
    """Returns what other agents are told of it. A function's text exists only for a task of its own."""
    function = agent.instructions_function
    docstring = inspect.getdoc(function) if inspect.isroutine(function) else None
    return agent.description or docstring or agent.instructions


def tool_specs(agent: Agent, caller: Identity = LOCAL) -> list[ToolSpec]:
    """Returns the agent's tools as its model sees them, without those that the caller may not use."""
    return [_spec_of(agent, callee) for callee in agent.tools.values() if caller.has(callee.requires)]


def _spec_of(agent: Agent, callee: Tool | Agent) -> ToolSpec:
    is_for_code = agent.code and not (runs_code(callee) or handoff_of(agent, callee))
    note = note_for_code(callee.name, callee if isinstance(callee, Tool) else None) if is_for_code else ""
    if isinstance(callee, Agent):
        return ToolSpec(callee.name, summary_of(callee) + note, _SUB_AGENT_SCHEMA)
    return ToolSpec(callee.name, callee.signature.description + note, callee.signature.schema)
