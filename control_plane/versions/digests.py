"""Computes the digests that identify a version. They cover what the app's author wrote, never Triga."""

import functools
import hashlib
import inspect
import json
from collections.abc import Iterable, Iterator, Sequence
from types import CodeType
from typing import Any

from ...collaboration.definitions import Entry, with_children
from ...collaboration.team import Team
from ...collaboration.workflow import Workflow
from ...runtime.agent import Agent, is_built_in
from ...tools.definition import Tool

Wording = dict[str, tuple[str, str]]
"""The instructions and the description of each agent that the author defined."""

_DEFAULTS = Team("defaults", [Agent("member")])


def digest_of(*facts: Any) -> str:
    return hashlib.sha256(json.dumps(facts, default=str).encode()).hexdigest()[:12]


def source_of(function: Any) -> str:
    """Returns a function's source, or the bytecode of one typed at a prompt, which dies with its process."""
    try:
        return inspect.getsource(function)
    except (OSError, TypeError):
        code: CodeType | None = getattr(function, "__code__", None)
        return code.co_code.hex() if code else ""


def own_tools(agent: Agent) -> dict[str, Tool | Agent]:
    return {name: t for name, t in agent.tools.items() if isinstance(t, Agent) or not is_built_in(t)}


def own_instructions(team: Team) -> tuple[str, str]:
    """Returns the author's instructions for the team's Planner and Inspector, or "" for a default one."""
    planner, inspector = (a.instructions if _is_custom(a) else "" for a in (team.planner, team.inspector))
    return planner, inspector


def instructions_functions(agent: Agent) -> list[Any]:
    """Returns the code behind the agent's instructions function, in a list that is empty if it has none."""
    function = agent.instructions_function
    while isinstance(function, functools.partial):
        function = function.func
    return [function if inspect.isroutine(function) else type(function).__call__] if function else []


def code_digest_of(entries: Sequence[Entry]) -> str:
    """Returns a digest of which agent may call what, and of the source of the app's functions."""
    facts: list[Any] = [[entry.name for entry in entries]]
    for path, agent in _agents_of(entries):
        facts.append((path, list(own_tools(agent))))
        facts += map(source_of, instructions_functions(agent))
        for tool in _tools_of(agent):
            code = repr(tool.source) if tool.source else source_of(tool.function)
            facts.append((tool.options.effect, tool.options.pool, code, source_of(tool.options.reconcile)))
            facts += [source_of(tool.options.undo)] if tool.options.undo else []
        facts += (("handoff", other.name) for other in agent.handoffs)
        facts += ["code"] if agent.code else []
        facts += ["skills"] if agent.skills else []
        facts += [] if agent.tool_search is None else [("tool_search", agent.tool_search)]
    entries = with_children(entries)
    facts += (source_of(each) for entry in entries if isinstance(entry, Workflow) for each in entry.code)
    for team in (entry for entry in entries if isinstance(entry, Team)):
        facts.append([source_of(check) for check in team.checks])
        if team.answer_from:
            facts.append(("answer_from", team.answer_from.name))
    return digest_of(*facts)


def modules_of(entries: Sequence[Entry]) -> set[str]:
    """Returns the modules of the tools and instructions, since an app may have imported them dynamically."""
    agents = [agent for _, agent in _agents_of(entries)]
    functions = [tool.function for agent in agents for tool in _tools_of(agent) if not tool.source]
    functions += (function for agent in agents for function in instructions_functions(agent))
    functions += (
        each for entry in with_children(entries) if isinstance(entry, Workflow) for each in entry.code
    )
    return {getattr(function, "__module__", None) or "" for function in functions}


def wording_of(entries: Sequence[Entry]) -> Wording:
    return {path: (agent.instructions, agent.description) for path, agent in _agents_of(entries)}


def restore_wording(entries: Sequence[Entry], wording: Wording) -> None:
    """Restores a version's prompts, since the files or variables that they came from may have changed."""
    for path, agent in _agents_of(entries):
        if path in wording:
            agent.instructions, agent.description = wording[path]


def _is_custom(agent: Agent) -> bool:
    return agent is not _DEFAULTS.planner and agent is not _DEFAULTS.inspector


def _tools_of(agent: Agent) -> list[Tool]:
    return [callee for callee in own_tools(agent).values() if isinstance(callee, Tool)]


def _agents_of(entries: Sequence[Entry]) -> Iterator[tuple[str, Agent]]:
    """Yields each agent with its path, since the Planners or Inspectors of two teams may share a name."""
    handed_to: set[Agent] = set()

    def visit(entries: Iterable[Entry], parent: str) -> Iterator[tuple[str, Agent]]:
        for entry in entries:
            path = f"{parent}/{entry.name}"
            if isinstance(entry, Team):
                yield from visit(entry.agents.values(), path)
                yield from visit(filter(_is_custom, [entry.planner]), f"{path}:planner")
                yield from visit(filter(_is_custom, [entry.inspector]), f"{path}:inspector")
                continue
            agent = entry if isinstance(entry, Agent) else entry.agent
            yield path, agent
            new = [other for other in agent.handoffs if other not in handed_to]  # they may form a cycle
            handed_to.update(new)
            yield from visit(
                [*(each for each in agent.tools.values() if isinstance(each, Agent)), *new], path
            )

    return visit(with_children(entries), "")
