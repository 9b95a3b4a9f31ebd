"""The parameters of a tool that is known by a JSON schema, and not by a function."""

import functools
import json
import reprlib
from collections.abc import Callable, Iterator
from itertools import islice
from typing import Any

from ...errors import NotFound
from ..arguments.binding import expected, refusal
from ..context import Context
from ..files import FileStore
from ..json_schema.conform import Schema, conform
from ..json_schema.normalize import Unusable, simplified
from ..json_schema.unknown_keys import unknown_keys
from .listings import Offer

_MOST_COUNTED = 100
_MAX_DEPTH = 64


class SchemaSignature:
    """`vet` raises `ToolError` for arguments that fit the schema, and still cannot be sent."""

    def __init__(self, offer: Offer, vet: Callable[[dict[str, Any]], object]) -> None:
        self.description = offer.description
        self.schema = offer.shown
        self._offer = offer
        self._vet = vet

    @property
    def names(self) -> list[str]:
        return list(self.schema["properties"])

    @functools.cached_property
    def _rules(self) -> Schema:
        """The original may have a choice at its root, which the model's schema cannot."""
        original = self._offer.original
        return simplified(original, original) if original else self.schema

    def repair_and_bind(
        self, arguments: dict[str, Any], files: FileStore
    ) -> tuple[dict[str, Any], dict[str, Any]]:
        """The values have every parameter, as a function would: one left out is its default, or None."""
        repaired = conform(arguments, self.schema)
        if _is_deeper(repaired, _MAX_DEPTH):  # at Python's own limit, the validator's Rust parts panic
            raise refusal([f"They nest too deep: over {_MAX_DEPTH} levels"])
        if faults := list(islice(self._faults(repaired), _MOST_COUNTED)):
            raise refusal(faults)
        values = {name: shape.get("default") for name, shape in self.schema["properties"].items()} | repaired
        for name in self._offer.files:
            try:
                if (given := repaired.get(name)) is not None:
                    values[name] = (
                        list(map(files.get, given)) if isinstance(given, list) else files.get(given)
                    )
            except NotFound as error:
                raise refusal([f"{name}: {error.message}"]) from None
        self._vet({name: values[name] for name in repaired})
        return repaired, values

    def keywords(self, repaired: dict[str, Any], values: dict[str, Any], context: Context) -> dict[str, Any]:
        """What was left out stays out: the server has its own defaults."""
        return {"arguments": {name: values[name] for name in repaired}, "context": context}

    def _faults(self, arguments: dict[str, Any]) -> Iterator[str]:
        from jsonschema.exceptions import best_match

        from ..json_schema.patterns import TooSlow

        if self.schema.get("additionalProperties", False) is False and "patternProperties" not in self.schema:
            known = f"only {', '.join(self.names):.400}" if self.names else "none"
            for name in (name for name in arguments if name not in self.names):
                yield f"{name:.200}: There is no such parameter (expected {known})"
            arguments = {name: value for name, value in arguments.items() if name in self.names}
        try:
            for name, value in arguments.items():
                shape = self.schema["properties"].get(name, self.schema.get("additionalProperties"))
                yield from unknown_keys(value, [shape], self.schema, name)
            for error in _validator_of(self._rules).iter_errors(arguments):
                yield _told(best_match([error]))
        except TooSlow as slow:
            yield f"One of them took too long to check against the pattern {slow!s:.200}, so it may not match"
        except RecursionError:
            yield "They nest too deep"


def check_schema(schema: Schema) -> None:
    """Any keyword can be mended or left out, but text that is no Unicode can be neither stored nor sent."""
    try:
        json.dumps(schema, ensure_ascii=False).encode()
    except UnicodeEncodeError:
        raise Unusable("its schema holds half a surrogate pair") from None


def _is_deeper(value: Any, levels: int) -> bool:
    if not isinstance(value, dict | list):
        return False
    items = value.values() if isinstance(value, dict) else value
    return levels == 0 or any(_is_deeper(item, levels - 1) for item in items)


def _validator_of(schema: Schema) -> Any:
    from jsonschema import Draft202012Validator, validators
    from referencing import Registry

    from ..json_schema.lenient_keywords import keywords_for
    from ..json_schema.patterns import Patterns

    kind = validators.extend(Draft202012Validator, keywords_for(schema) | Patterns().keywords())
    return kind(schema, registry=Registry())  # the default registry would fetch a remote reference


def _told(error: Any) -> str:
    place = ".".join(map(str, error.absolute_path))[:200]
    text = error.message.replace(repr(error.instance), f"{reprlib.repr(error.instance):.80}")
    if error.validator in ("anyOf", "oneOf") and error.context:
        text += f" (expected {expected({'anyOf': error.validator_value})})"
    return f"{place}: {text:.500}" if place else f"{text:.500}"
