"""Validates the arguments of a tool that is described by a JSON schema instead of a function."""

import functools
import reprlib
from collections.abc import Callable, Iterator
from itertools import islice
from typing import Any

from ...errors import NotFound
from ..arguments.binding import expected, refusal
from ..context import Context
from ..files import FileStore
from ..json_schema.conform import Schema, conform
from ..json_schema.normalize import simplified
from ..json_schema.unknown_keys import unknown_keys
from .listings import RemoteToolSpec

_MAX_ERRORS = 100
_MAX_DEPTH = 64


class SchemaSignature:
    """A remote tool's `Signature`. `vet` raises `ToolError` for valid arguments that cannot be sent."""

    def __init__(self, spec: RemoteToolSpec, check: Callable[[dict[str, Any]], object]) -> None:
        self.description = spec.description
        self.schema = spec.shown
        self._spec = spec
        self._check_sendable = check

    @property
    def names(self) -> list[str]:
        return list(self.schema["properties"])

    @functools.cached_property
    def _validation_schema(self) -> Schema:
        """The schema to validate against. Unlike the one that the model sees, it may be a union."""
        original = self._spec.original
        return simplified(original, original) if original else self.schema

    def repair_and_bind(
        self, arguments: dict[str, Any], files: FileStore
    ) -> tuple[dict[str, Any], dict[str, Any]]:
        """Returns the repaired JSON, and a value for every parameter: its default or None if omitted."""
        repaired = conform(arguments, self.schema)
        if _is_deeper(repaired, _MAX_DEPTH):  # at Python's own limit, the validator's Rust parts panic
            raise refusal([f"They nest too deep: over {_MAX_DEPTH} levels"])
        if errors := list(islice(self._errors(repaired), _MAX_ERRORS)):
            raise refusal(errors)
        values = {name: prop.get("default") for name, prop in self.schema["properties"].items()} | repaired
        for name in self._spec.files:
            given = repaired.get(name)
            if given is None:
                continue
            try:
                values[name] = list(map(files.get, given)) if isinstance(given, list) else files.get(given)
            except NotFound as error:
                raise refusal([f"{name}: {error.message}"]) from None
        self._check_sendable({name: values[name] for name in repaired})
        return repaired, values

    def keywords(self, repaired: dict[str, Any], values: dict[str, Any], context: Context) -> dict[str, Any]:
        """Returns the call's keyword arguments. Omitted ones stay omitted: the server has its defaults."""
        return {"arguments": {name: values[name] for name in repaired}, "context": context}

    def _errors(self, arguments: dict[str, Any]) -> Iterator[str]:
        from jsonschema.exceptions import best_match

        from ..json_schema.patterns import TooSlow
        from ..json_schema.validator import validator_for

        if self.schema.get("additionalProperties", False) is False and "patternProperties" not in self.schema:
            known = f"only {', '.join(self.names):.400}" if self.names else "none"
            for name in (name for name in arguments if name not in self.names):
                yield f"{name:.200}: There is no such parameter (expected {known})"
            arguments = {name: value for name, value in arguments.items() if name in self.names}
        try:
            for name, value in arguments.items():
                schema = self.schema["properties"].get(name, self.schema.get("additionalProperties"))
                yield from unknown_keys(value, [schema], self.schema, name)
            for error in validator_for(self._validation_schema).iter_errors(arguments):
                yield _describe(best_match([error]))
        except TooSlow as slow:
            yield f"One of them took too long to check against the pattern {slow!s:.200}, so it may not match"
        except RecursionError:
            yield "They nest too deep"


def _is_deeper(value: Any, levels: int) -> bool:
    if not isinstance(value, dict | list):
        return False
    items = value.values() if isinstance(value, dict) else value
    return levels == 0 or any(_is_deeper(item, levels - 1) for item in items)


def _describe(error: Any) -> str:
    path = ".".join(map(str, error.absolute_path))[:200]
    text = error.message.replace(repr(error.instance), f"{reprlib.repr(error.instance):.80}")
    if error.validator in ("anyOf", "oneOf") and error.context:
        text += f" (expected {expected({'anyOf': error.validator_value})})"
    return f"{path}: {text:.500}" if path else f"{text:.500}"
