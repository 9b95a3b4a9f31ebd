"""`triga check`: an app as Triga and the model see it."""

import json
from collections.abc import Iterator
from typing import Any

from ..collaboration.team import Team
from ..control_plane.versions.blueprint import Blueprint, Entry
from ..runtime.agent import Agent, tool_specs
from ..runtime.models.chain import PERSON, Chain, name_of
from .apps import check_models
from .terminal import answer, answer_json, say

_LEADERS = ("planner", "inspector")


def check_app(blueprint: Blueprint, *, as_json: bool) -> None:
    """The models come last, so that the tools can be read without a key."""
    facts = {
        "version": blueprint.version,
        "entries": [_entry(entry, blueprint) for entry in blueprint.entries.values()],
        "pools": [
            {"name": name, "concurrency": pool.concurrency, "isolated": pool.isolated}
            | {"resources": dict(pool.resources)}
            for name, pool in blueprint.pools.items()
        ],
        "agents": [_agent(agent, blueprint) for agent in blueprint.agents.values()],
        "skipped": [
            {"source": repr(source), "name": name, "reason": reason}
            for source in blueprint.remote_sources()
            for name, reason in source.skipped.items()
        ],
    }
    if as_json:
        answer_json(facts)
    else:
        answer("\n".join(_lines(facts)))
    check_models(blueprint)
    say(f"The app is valid. Its version is {blueprint.version}.", "green")


def _entry(entry: Entry, blueprint: Blueprint) -> dict[str, Any]:
    facts = {"name": entry.name, "kind": "agent", "output": entry.output.schema}
    if isinstance(entry, Team):
        checks = [getattr(check, "__name__", type(check).__name__) for check in entry.checks]
        facts |= {"kind": "team", "agents": list(entry.agents), "checks": checks}
        facts |= {role: _thinking(getattr(entry, role), blueprint) for role in _LEADERS}
    return facts


def _agent(agent: Agent, blueprint: Blueprint) -> dict[str, Any]:
    tools = []
    for spec in tool_specs(agent):
        callee = agent.tools[spec.name]
        facts = {"name": spec.name, "description": spec.description, "parameters": spec.parameters}
        if isinstance(callee, Agent):
            tools.append(facts | {"kind": "agent"})
        else:
            options = callee.options
            running = {"effect": options.effect, "pool": options.pool, "timeout": options.timeout}
            running |= {"source": repr(callee.source)} if callee.source else {}
            tools.append(facts | {"kind": "tool"} | running)
    return {"name": agent.name, **_thinking(agent, blueprint), "tools": tools}


def _thinking(agent: Agent, blueprint: Blueprint) -> dict[str, Any]:
    chain, strategy = blueprint.override or agent.model or blueprint.model, agent.context
    writers = _links(blueprint.summariser_of(agent))
    context = {"strategy": strategy.kind, "tokens": strategy.tokens, "chain": writers}
    return {"model": chain and chain.name, "chain": _links(chain), "context": context}


def _links(chain: Chain | None) -> list[str]:
    if chain is None:
        return []
    return [
        *(model.name for model in chain.models),
        *map(name_of, chain.rules),
        *[PERSON] * chain.ends_with_person,
    ]


def _context_text(context: dict[str, Any]) -> str:
    within = f", within {context['tokens']:,} tokens" if context["tokens"] else ""
    writers = f", written by {', then '.join(context['chain'])}" if context["chain"] else ""
    return f"{context['strategy']}{within}{writers}"


def _lines(facts: dict[str, Any]) -> Iterator[str]:
    for position, entry in enumerate(facts["entries"]):
        what = f"a team of {', '.join(entry['agents'])}" if entry["kind"] == "team" else "an agent"
        checks = f", checked by {', '.join(entry['checks'])}" if entry.get("checks") else ""
        yield f"Entry {entry['name']}{'' if position else ' (the default)'}: {what}{checks}"
        for role, leader in ((role, entry[role]) for role in _LEADERS if role in entry):
            context = _context_text(leader["context"])
            yield f"  Its {role}, on {leader['model'] or 'no model'}. Context: {context}"
    for pool in facts["pools"]:
        needs = f", needs {json.dumps(pool['resources'])}" if pool["resources"] else ""
        yield f"Pool {pool['name']}: {pool['concurrency']} at once{', isolated' * pool['isolated']}{needs}"
    for agent in facts["agents"]:
        without = "" if agent["tools"] else ", has no tools"
        yield f"\nAgent {agent['name']}, on {agent['model'] or 'no model'}{without}"
        yield f"  Context: {_context_text(agent['context'])}"
        for tool in agent["tools"]:
            yield from _tool_lines(tool)
    for position, each in enumerate(facts["skipped"]):
        yield "\n" * (not position) + f"Skipped {each['name']} of {each['source']}: {each['reason']}"


def _tool_lines(tool: dict[str, Any]) -> Iterator[str]:
    how = "sub-agent" if tool["kind"] == "agent" else f"{tool['effect']}, pool {tool['pool']}"
    timeout = f", {tool['timeout']:g} s" if tool.get("timeout") else ""
    source = f", from {tool['source']}" if "source" in tool else ""
    yield f"  {tool['name']} ({how}{timeout}{source})"
    yield from (f"    {line}" for line in (tool["description"] or "(no description)").splitlines())
    schema = tool["parameters"]
    for name, shape in schema.get("properties", {}).items():
        optional = "" if name in schema.get("required", ()) else " (optional)"
        yield f"      {name}{optional}: {json.dumps(shape, ensure_ascii=False)}"
    for name, shape in schema.get("$defs", {}).items():
        yield f"      $defs/{name}: {json.dumps(shape, ensure_ascii=False)}"
