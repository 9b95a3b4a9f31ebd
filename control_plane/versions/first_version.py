"""Computes the IDs that Triga 0.1.0 gave to an app, so that the runs which it stored can be recognised.

That release hashed its own tools and the schemas that it generated along with the app, and stored no code.
So all of that is frozen here and in `first_tools.json`, and must not follow changes elsewhere in Triga.
"""

import inspect
import json
import math
import typing
from collections.abc import Iterator
from pathlib import Path
from types import SimpleNamespace
from typing import Annotated, Any, NamedTuple

import jsonref
from pydantic import ConfigDict, Field, TypeAdapter, create_model
from pydantic.json_schema import GenerateJsonSchema, NoDefault

from ...runtime.agent import Agent, is_built_in
from ...tools.context import Context
from ...tools.definition import Tool
from .blueprint import Blueprint
from .digests import digest_of, instructions_functions, own_instructions, own_tools, source_of

_DELEGATION = {
    "type": "object",
    "properties": {"task": {"type": "string", "description": "What to do, with every fact that it needs"}},
    "required": ["task"],
}


class LegacyDigests(NamedTuple):
    code_digest: str
    version: str


def first_names(blueprint: Blueprint) -> LegacyDigests:
    if blueprint.workflows:  # that release had none
        return LegacyDigests(blueprint.code_digest, blueprint.version)
    built_in = json.loads(Path(__file__).with_name("first_tools.json").read_text())
    leaders = [agent for team in blueprint.teams for agent in (team.planner, team.inspector)]
    workers = [*blueprint.entries.values(), *(a for team in blueprint.teams for a in team.agents.values())]
    code: list[Any] = []
    wording: list[Any] = []
    offered = []
    for agent in blueprint.agents.values():
        code += map(source_of, instructions_functions(agent))  # so that it matches no version of then
        code += [skill.name for skill in agent.skills]  # likewise
        callees = list(_callees(agent, built_in))
        if agent in leaders and agent not in workers and not callees:
            continue
        offered.append((agent.name, [callee.name for callee in callees]))
        code += filter(None, (_code_of(callee, built_in) for callee in callees))
        specs = [_spec_of(callee, built_in) for callee in callees]
        wording.append((agent.instructions, agent.description, _schema_of(agent.output.kind), specs))
    for team in blueprint.teams:
        code.append((list(team.agents), [source_of(check) for check in team.checks]))
        wording.append((*own_instructions(team), _schema_of(team.output.kind)))
    code_digest = digest_of((list(blueprint.entries), offered), *code)
    return LegacyDigests(code_digest, digest_of(code_digest, *wording))


def _callees(agent: Agent, built_in: dict[str, Any]) -> Iterator[Tool | Agent]:
    own = own_tools(agent)
    for name, callee in agent.tools.items():
        if name in own or (isinstance(callee, Tool) and callee.function.__qualname__ in built_in):
            yield callee


def _code_of(callee: Tool | Agent, built_in: dict[str, Any]) -> tuple[str, ...] | None:
    if isinstance(callee, Agent):
        return None
    options = callee.options
    if not is_built_in(callee):
        return options.effect, options.pool, source_of(callee.function), source_of(options.reconcile)
    name = callee.function.__qualname__
    return None if name == "ask_user" else (built_in[name]["effect"], "default", built_in[name]["source"], "")


def _spec_of(callee: Tool | Agent, built_in: dict[str, Any]) -> str:
    if isinstance(callee, Agent):
        description, schema = callee.description or callee.instructions, _DELEGATION
    elif callee.source:
        description, schema = callee.signature.description, callee.signature.schema
    elif is_built_in(callee):
        frozen = built_in[callee.function.__qualname__]
        description, schema = frozen["description"], frozen["schema"]
    else:
        description, schema = _read_function(callee.function)
    return f"ToolSpec(name={callee.name!r}, description={description!r}, parameters={schema!r})"


def _read_function(function: Any) -> tuple[str, dict[str, Any]]:
    parameters = inspect.signature(function).parameters
    holder = SimpleNamespace(__annotations__={name: each.annotation for name, each in parameters.items()})
    names = getattr(inspect.unwrap(function), "__globals__", {})
    fields: dict[str, Any] = {}
    for name, hint in typing.get_type_hints(holder, names, include_extras=True).items():
        bare, *remarks = typing.get_args(hint) if typing.get_origin(hint) is Annotated else [hint]
        if bare in (Context, Context | None):
            continue
        notes = [remark for remark in remarks if isinstance(remark, str)]
        if notes and notes[0]:
            hint = Annotated[hint, Field(description=notes[0])]
        default = ... if parameters[name].default is inspect.Parameter.empty else parameters[name].default
        fields[f"field{len(fields)}"] = Annotated[hint, Field(alias=name)], default
    schema = _schema_of(create_model("Arguments", __config__=ConfigDict(extra="forbid"), **fields))
    class_doc = type(function.__self__).__doc__ if function.__name__ == "__call__" else None
    description, notes = _read_docstring(inspect.cleandoc(function.__doc__ or class_doc or ""))
    for name, part in schema.get("properties", {}).items():
        if name in notes:
            part["description"] = notes[name]
    return description, schema


def _read_docstring(text: str) -> tuple[str, dict[str, str]]:
    import griffe

    for style in ("google", "numpy", "sphinx") if "\n" in text else ():
        notes, prose = {}, []
        for section in griffe.Docstring(text).parse(style, warnings=False):
            match section.kind.value:
                case "parameters":
                    notes |= {parameter.name: parameter.description for parameter in section.value}
                case "text":
                    prose.append(section.value)
                case "admonition":
                    prose.append(f"{section.title}: {section.value.description}")
                case "returns":
                    prose.append("Returns: " + " ".join(item.description for item in section.value))
        if notes:
            return "\n\n".join(filter(None, prose)), notes
    return text, {}


class _Untitled(GenerateJsonSchema):
    def field_title_should_be_set(self, schema: Any) -> bool:
        return False

    def get_default_value(self, schema: Any) -> Any:
        default = super().get_default_value(schema)
        return NoDefault if isinstance(default, float) and not math.isfinite(default) else default


def _schema_of(kind: Any) -> dict[str, Any]:
    schema = TypeAdapter(kind).json_schema(schema_generator=_Untitled)
    for part in (schema, *schema.get("$defs", {}).values()):
        part.pop("title", None)
    try:
        return _inlined(jsonref.replace_refs(schema, merge_props=True))
    except RecursionError:
        return schema


def _inlined(node: Any) -> Any:
    if isinstance(node, dict):
        dropped = ("$defs", "discriminator") if "oneOf" in node else ("$defs",)
        return {key: _inlined(value) for key, value in node.items() if key not in dropped}
    return [_inlined(item) for item in node] if isinstance(node, list) else node
