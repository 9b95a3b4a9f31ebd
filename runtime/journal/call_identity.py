"""Tells whether two calls of a tool ask for the same thing, however their arguments are spelled."""

import json
import re
from contextlib import suppress
from datetime import UTC, datetime
from decimal import Decimal
from typing import Any

from ...tools.definition import Tool
from ...tools.json_schema.conform import Schema, conform, schema_at

_WORDS_OF_PROSE = 4
_NAMES_OF_PROSE = re.compile("(^|_)(reason|why|note|comment|memo|remark|justification|explanation)s?$")
_NAMES_OF_CODE = re.compile("(^|_)(sql|query|statement|command|cmd|script|code|expression|path)s?$")


def identity_of(tool: Tool | None, args: Any) -> str:
    """Returns a text that is the same for arguments that differ only in order, spelling or defaults."""
    if tool and isinstance(args, dict):
        args = _normalised(conform(args, tool.signature.schema), tool.signature.schema, ())
    alike = json.loads(json.dumps(args), parse_float=lambda text: _int_if_whole(float(text)))
    return json.dumps(alike, sort_keys=True, ensure_ascii=False)


def identity_without_prose(tool: Tool, args: dict[str, Any]) -> str:
    """Returns a call's identity without free text, which a model rewords, unless that is all it has."""
    structured = {name: value for name, value in args.items() if not _is_prose(name, value)}
    return identity_of(tool, structured or args)


def _normalised(value: Any, root: Schema, path: tuple[str | int, ...]) -> Any:
    """Returns one canonical spelling for all the values that the tool would receive as equal."""
    schema = schema_at(root, path)
    if isinstance(value, dict):
        fields, required = schema.get("properties", {}), schema.get("required", ())
        defaults = {
            name: f["default"] for name, f in fields.items() if isinstance(f, dict) and "default" in f
        }
        # A default that a factory makes is not in the schema, and is nearly always empty.
        omissible = fields.keys() - defaults.keys() - set(required)
        given = {name: each for name, each in value.items() if name not in omissible or each not in ([], {})}
        return {name: _normalised(each, root, (*path, name)) for name, each in (defaults | given).items()}
    if isinstance(value, list):
        items = [_normalised(each, root, (*path, index)) for index, each in enumerate(value)]
        return sorted(items, key=repr) if schema.get("uniqueItems") else items
    with suppress(ValueError, ArithmeticError):
        if isinstance(value, str) and schema.get("format") == "date-time":
            moment = datetime.fromisoformat(value)
            return (moment.astimezone(UTC) if moment.tzinfo else moment).isoformat()
        if type(value) in (str, int, float) and _takes_decimals(schema):
            return str(Decimal(str(value)).normalize())
    return value.lower() if isinstance(value, str) and schema.get("format") == "uuid" else value


def _takes_decimals(schema: Schema) -> bool:
    kinds = [form.get("type") for form in schema.get("anyOf", ()) if isinstance(form, dict)]
    return "number" in kinds and "string" in kinds


def _is_prose(name: str, value: Any) -> bool:
    if not isinstance(value, str) or _NAMES_OF_CODE.search(name):
        return False
    return bool(_NAMES_OF_PROSE.search(name)) or len(value.split(maxsplit=_WORDS_OF_PROSE)) >= _WORDS_OF_PROSE


def _int_if_whole(number: float) -> float:
    return int(number) if number.is_integer() else number
