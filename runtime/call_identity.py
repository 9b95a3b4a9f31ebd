"""Tells whether two calls of a tool ask for the same thing, however their arguments are spelled."""

import json
from typing import Any

from ..tools.conform import conform
from ..tools.definition import Tool

_WORDS_OF_PROSE = 4


def identity_of(tool: Tool | None, args: Any) -> str:
    """Returns a text that is the same for arguments that differ only in order, spelling or defaults."""
    if tool and isinstance(args, dict):
        schema = tool.signature.schema
        fields = schema.get("properties", {}).items()
        defaults = {name: f["default"] for name, f in fields if isinstance(f, dict) and "default" in f}
        args = defaults | conform(args, schema)
    alike = json.loads(json.dumps(args), parse_float=lambda text: _whole_if_it_is(float(text)))
    return json.dumps(alike, sort_keys=True, ensure_ascii=False)


def identity_without_prose(tool: Tool, args: dict[str, Any]) -> str:
    """Ignores free text, which a model words anew each time, unless the call has nothing else."""
    facts = {name: value for name, value in args.items() if not _is_prose(value)}
    return identity_of(tool, facts or args)


def _is_prose(value: Any) -> bool:
    return isinstance(value, str) and len(value.split(maxsplit=_WORDS_OF_PROSE)) >= _WORDS_OF_PROSE


def _whole_if_it_is(number: float) -> float:
    return int(number) if number.is_integer() else number
