"""Validates a model's arguments, repaired where need be, or says what the model must mend."""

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

_MOST_FAULTS = 10


def bind(
    form: SchemaValidator, schema: Schema, arguments: dict[str, Any], files: FileStore
) -> tuple[dict[str, Any], BaseModel]:
    """Returns the arguments as repaired, and as validated."""
    repaired = conform(arguments, schema)
    if repaired is not arguments:
        repaired |= _accepted(form, arguments, files)
    faults: list[Mapping[str, Any]]
    try:
        bound = form.validate_json(json.dumps(repaired), context=files)
    except ValidationError as error:
        faults = list(error.errors(include_url=False))
    else:
        if not (faults := list(_truths_for_numbers(repaired, schema, ()))):
            return repaired, bound
    raise refusal([explain_faults([_in_full(fault, schema)]) for fault in faults])


def refusal(faults: Sequence[str]) -> ToolError:
    told = "; ".join(faults[:_MOST_FAULTS])
    if len(faults) > _MOST_FAULTS:
        told += f"; and {len(faults) - _MOST_FAULTS} more"
    return ToolError(f"The tool was not run, because its arguments are wrong. {told}", code="bad_arguments")


def _accepted(form: SchemaValidator, arguments: dict[str, Any], files: FileStore) -> dict[str, Any]:
    """The arguments that need no repair. A type's own validator may take more than its schema says."""
    try:
        # A nested key in another case must count as a fault, where it would be dropped in silence.
        form.validate_json(json.dumps(arguments), context=files, extra="forbid")
    except ValidationError as error:
        with contextlib.suppress(IndexError):  # a fault with no place is a fault of them all
            faulty = {fault["loc"][0] for fault in error.errors()}
            return {name: value for name, value in arguments.items() if name not in faulty}
    except Exception:  # a validator that counts on its declared type has yet to see the repair
        pass
    else:
        return arguments
    return {}


def _truths_for_numbers(value: Any, root: Schema, path: tuple[str | int, ...]) -> Iterator[Mapping[str, Any]]:
    """Pydantic takes true for 1, which is a guess at an amount or at a choice."""
    if isinstance(value, dict | list):
        for step, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _truths_for_numbers(item, root, (*path, step))
    elif isinstance(value, bool):
        schema = schema_at(root, path)
        kinds = {str(form.get("type", "any")) for form in schema.get("anyOf", [schema])}
        if kinds & {"integer", "number"} and not kinds & {"boolean", "any"}:
            yield {"type": "bool", "loc": path, "msg": f"Input should be {expected(schema)}", "input": value}


def _in_full(fault: Mapping[str, Any], schema: Schema) -> Mapping[str, Any]:
    """Adds what was expected or what came, where pydantic leaves one out."""
    came = f"got {reprlib.repr(fault['input']):.80}"
    match fault["type"]:
        case "missing":
            remark = f"expected {expected(schema_at(schema, fault['loc']))}, got nothing"
        case "extra_forbidden" | "unexpected_keyword_argument":
            known = ", ".join(schema_at(schema, fault["loc"][:-1]).get("properties", ()))
            remark = f"expected only {known:.400}; {came}" if known else came
        case "value_error":
            remark = came
        case _:
            return fault
    return {**fault, "msg": f"{fault['msg']} ({remark})"}


def expected(schema: Schema | bool) -> str:
    if isinstance(schema, bool):
        return "a value"
    if choices := schema.get("enum"):
        return f"one of {', '.join(map(repr, choices)):.400}"
    if "const" in schema:
        return repr(schema["const"])
    if forms := schema.get("anyOf"):
        return " or ".join(dict.fromkeys(map(expected, forms)))
    return str(schema.get("format") or schema.get("type") or "a value")
