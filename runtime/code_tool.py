"""The `run_code` tool of an agent in code mode, and what its model is told of the other tools for it."""

import contextlib
import functools
import importlib.util
import keyword
import re
from typing import Any

from pydantic import PydanticUserError, TypeAdapter

from ..errors import DefinitionError
from ..tools.arguments.signature import Signature
from ..tools.definition import Effect, Options, Tool, keeps_taints
from .schema.runs import RUN_CODE
from .typed_results import return_type_of

_PYTHON_TYPES = {"string": "str", "integer": "int", "number": "float", "boolean": "bool", "null": "None"}


@keeps_taints
def run_code(code: str) -> None:
    """Run a Python program. Use it to combine, filter or count tool results, or to make many calls.

    Your other tools are async functions in it: `rows = await tool_name(argument=value)`. They return plain
    lists, dicts and values, and raise RuntimeError if they fail. You get back the last expression and what
    it prints. It can import json, re, math, datetime, collections, itertools, statistics, and asyncio for
    a plain gather. It has no files or network, and keeps no variables for the next program.
    """


def code_tool(owner: str, effect: Effect) -> Tool:
    """Returns the tool. A task of its own runs each call, so the function itself never runs."""
    if not importlib.util.find_spec("pydantic_monty"):
        raise DefinitionError(f"{owner}: code=True needs the sandbox. Run: pip install 'triga[code]'")
    description = " ".join((run_code.__doc__ or "").split())
    return Tool(RUN_CODE, run_code, Options(effect=effect), Signature(RUN_CODE, run_code, description))


def runs_code(callee: object) -> bool:
    return isinstance(callee, Tool) and callee.function is run_code


def python_name(tool: str) -> str:
    """Returns the name that a tool has in a program."""
    name = re.sub(r"\W|^(?=\d)", "_", tool)
    return f"{name}_" if keyword.iskeyword(name) else name


def note_for_code(name: str, tool: Tool | None) -> str:
    """Returns what a program's author needs beside a schema: the function's name, and its result's shape."""
    shape = _shape_of_result(tool.function) if tool and not tool.source else "Any"
    if shape == "Any" and python_name(name) == name:
        return ""
    return f"\nIn code: await {python_name(name)}(...) -> {shape}"


@functools.lru_cache(maxsize=4096)
def _shape_of_result(function: Any) -> str:
    with contextlib.suppress(PydanticUserError):
        schema = TypeAdapter(return_type_of(function)).json_schema(mode="serialization")
        return _shape(schema, schema.get("$defs", {}))
    return "Any"


def _shape(schema: Any, definitions: dict[str, Any]) -> str:
    """Writes a JSON schema as the Python value that it describes, which is shorter and easier to index."""

    def inner(part: Any) -> str:
        return _shape(part, definitions)

    match schema:
        case {"$ref": str(reference)}:
            others = dict(definitions)  # so that a type which holds itself is written once
            return _shape(others.pop(reference.rpartition("/")[2], None), others)
        case {"const": value}:
            return repr(value)
        case {"enum": list(values)}:
            return " | ".join(map(repr, values))
        case {"anyOf": list(options)} | {"oneOf": list(options)}:
            return " | ".join(map(inner, options))
        case {"properties": dict(fields)}:
            return "{" + ", ".join(f"{name!r}: {inner(field)}" for name, field in fields.items()) + "}"
        case {"type": "object"}:
            return f"dict[str, {inner(schema.get('additionalProperties'))}]"
        case {"prefixItems": list(items)}:
            return f"[{', '.join(map(inner, items))}]"
        case {"type": "array"}:
            return f"list[{inner(schema.get('items'))}]"
        case {"type": str(kind)}:
            return _PYTHON_TYPES[kind]
    return "Any"
