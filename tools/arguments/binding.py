"""Repairs and validates a model's arguments, and tells the model what is wrong with invalid ones."""

import contextlib
import json
import reprlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from pydantic import BaseModel, ValidationError
from pydantic_core import SchemaValidator

from ...errors import ToolError, explain_faults
from ..files import FileStore
from ..json_schema.conform import Schema, conform, schema_at

ErrorDetail = Mapping[str, Any]

NOT_RUN = "The tool was not run, because its arguments are wrong. "
_MAX_ERRORS = 10


def bind(
    validator: SchemaValidator, schema: Schema, arguments: dict[str, Any], files: FileStore
) -> tuple[dict[str, Any], BaseModel]:
    """Returns the repaired arguments as JSON and as a validated model, or raises `ToolError`."""
    repaired = conform(arguments, schema)
    if repaired is not arguments:
        repaired |= _valid_as_sent(validator, arguments, files)
    errors: Sequence[ErrorDetail]
    try:
        bound = validator.validate_json(json.dumps(repaired), context=files)
    except ValidationError as error:
        errors = error.errors(include_url=False)
    else:
        errors = list(_booleans_as_numbers(repaired, schema, ()))
        if not errors:
            return repaired, bound
    raise refusal([explain_faults([_with_hint(detail, schema)]) for detail in errors])


def refusal(errors: Sequence[str]) -> ToolError:
    text = "; ".join(errors[:_MAX_ERRORS])
    if len(errors) > _MAX_ERRORS:
        text += f"; and {len(errors) - _MAX_ERRORS} more"
    return ToolError(NOT_RUN + text, code="bad_arguments")


def _valid_as_sent(validator: SchemaValidator, arguments: dict[str, Any], files: FileStore) -> dict[str, Any]:
    """Returns the arguments that need no repair. A type's validator may accept more than its schema says."""
    try:
        # A nested key in the wrong case must count as an error, or it would be silently dropped.
        validator.validate_json(json.dumps(arguments), context=files, extra="forbid")
    except ValidationError as error:
        with contextlib.suppress(IndexError):  # an error with no location applies to every argument
            invalid = {detail["loc"][0] for detail in error.errors()}
            return {name: value for name, value in arguments.items() if name not in invalid}
    except Exception:  # a user's validator may rely on its declared type, which needs the repair
        pass
    else:
        return arguments
    return {}


def _booleans_as_numbers(value: Any, root: Schema, path: tuple[str | int, ...]) -> Iterator[ErrorDetail]:
    """Yields an error for each boolean given for a number. Pydantic would guess that true means 1."""
    if isinstance(value, dict | list):
        for step, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _booleans_as_numbers(item, root, (*path, step))
    elif isinstance(value, bool):
        schema = schema_at(root, path)
        types = {str(variant.get("type", "any")) for variant in schema.get("anyOf", [schema])}
        if types & {"integer", "number"} and not types & {"boolean", "any"}:
            yield {"type": "bool", "loc": path, "msg": f"Input should be {expected(schema)}", "input": value}


def _with_hint(detail: ErrorDetail, schema: Schema) -> ErrorDetail:
    """Adds the expected or the received value to an error, where pydantic leaves it out."""
    received = f"got {reprlib.repr(detail['input']):.80}"
    match detail["type"]:
        case "missing":
            hint = f"expected {expected(schema_at(schema, detail['loc']))}, got nothing"
        case "extra_forbidden" | "unexpected_keyword_argument":
            known = ", ".join(schema_at(schema, detail["loc"][:-1]).get("properties", ()))
            hint = f"expected only {known:.400}; {received}" if known else received
        case "value_error":
            hint = received
        case _:
            return detail
    return {**detail, "msg": f"{detail['msg']} ({hint})"}


def expected(schema: Schema | bool) -> str:
    if isinstance(schema, bool):
        return "a value"
    if choices := schema.get("enum"):
        return f"one of {', '.join(map(repr, choices)):.400}"
    if "const" in schema:
        return repr(schema["const"])
    if variants := schema.get("anyOf"):
        return " or ".join(dict.fromkeys(map(expected, variants)))
    return str(schema.get("format") or schema.get("type") or "a value")
