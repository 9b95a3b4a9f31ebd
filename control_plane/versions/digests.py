"""What makes one version of an app differ from another. Only what its author wrote counts, never Triga's."""

import hashlib
import inspect
import json
from collections.abc import Iterable, Iterator, Sequence
from types import CodeType
from typing import Any

from ...collaboration.definitions import Entry
from ...collaboration.team import Team
from ...runtime.agent import Agent
from ...tools.definition import Tool
from .sources import is_triga

Wording = dict[str, tuple[str, str]]
"""The instructions and the description of each agent that the author defined."""

_DEFAULTS = Team("defaults", [Agent("member")])


def digest_of(*facts: Any) -> str:
    return hashlib.sha256(json.dumps(facts, default=str).encode()).hexdigest()[:12]


def source_of(function: Any) -> str:
    """A function's source. One typed at a prompt has none, but does not outlive its process either."""
    try:
        return inspect.getsource(function)
    except (OSError, TypeError):
        code: CodeType | None = getattr(function, "__code__", None)
        return code.co_code.hex() if code else ""


def is_built_in(tool: Tool) -> bool:
    module = getattr(tool.function, "__module__", None) or ""
    return not tool.source and is_triga(module) and not module.startswith("triga.examples")


def own_tools(agent: Agent) -> dict[str, Tool | Agent]:
    return {
        name: callee
        for name, callee in agent.tools.items()
        if isinstance(callee, Agent) or not is_built_in(callee)
    }


def own_instructions(team: Team) -> tuple[str, str]:
    """What the author tells the team's Planner and its Inspector."""
    planner, inspector = (
        each.instructions if _is_own(each) else "" for each in (team.planner, team.inspector)
    )
    return planner, inspector


def code_digest_of(entries: Sequence[Entry]) -> str:
    """Covers who may call what, and the source of the tools and checks themselves."""
    facts: list[Any] = [[entry.name for entry in entries]]
    for place, agent in _agents_of(entries):
        facts.append((place, list(own_tools(agent))))
        for tool in _tools_of(agent):
            code = repr(tool.source) if tool.source else source_of(tool.function)
            facts.append((tool.options.effect, tool.options.pool, code, source_of(tool.options.reconcile)))
    for team in (entry for entry in entries if isinstance(entry, Team)):
        facts.append([source_of(check) for check in team.checks])
        if team.answer_from:
            facts.append(("answer_from", team.answer_from.name))
    return digest_of(*facts)


def modules_of(entries: Sequence[Entry]) -> set[str]:
    """The modules that define the tools, which an app may have imported by a name that it computed."""
    tools = (tool for _, agent in _agents_of(entries) for tool in _tools_of(agent) if not tool.source)
    return {getattr(tool.function, "__module__", None) or "" for tool in tools}


def wording_of(entries: Sequence[Entry]) -> Wording:
    return {place: (agent.instructions, agent.description) for place, agent in _agents_of(entries)}


def restore_wording(entries: Sequence[Entry], wording: Wording) -> None:
    """An app may read its prompts from files or variables, which have changed since its version began."""
    for place, agent in _agents_of(entries):
        if place in wording:
            agent.instructions, agent.description = wording[place]


def _is_own(leader: Agent) -> bool:
    return leader is not _DEFAULTS.planner and leader is not _DEFAULTS.inspector


def _tools_of(agent: Agent) -> list[Tool]:
    return [callee for callee in own_tools(agent).values() if isinstance(callee, Tool)]


def _agents_of(entries: Iterable[Entry], above: str = "") -> Iterator[tuple[str, Agent]]:
    """Each comes with the path to it, since the leaders of two teams may share a name."""
    for entry in entries:
        place = f"{above}/{entry.name}"
        if isinstance(entry, Agent):
            yield place, entry
            yield from _agents_of((each for each in entry.tools.values() if isinstance(each, Agent)), place)
            continue
        yield from _agents_of(entry.agents.values(), place)
        yield from _agents_of(filter(_is_own, [entry.planner]), f"{place}:planner")
        yield from _agents_of(filter(_is_own, [entry.inspector]), f"{place}:inspector")
