"""The parameters of a tool that is known by a JSON schema, and not by a function."""

import json
import reprlib
from collections.abc import Callable, Iterator
from itertools import islice
from typing import Any

from ..errors import NotFound
from .binding import expected, refusal
from .conform import Schema, conform
from .context import Context
from .files import FileStore
from .json_schema import Unusable
from .listings import Offer
from .unknown_keys import unknown_keys

_MOST_COUNTED = 100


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

    def repair_and_bind(
        self, arguments: dict[str, Any], files: FileStore
    ) -> tuple[dict[str, Any], dict[str, Any]]:
        """The values have every parameter, as a function would: one left out is its default, or None."""
        repaired = conform(arguments, self.schema)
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

        from .patterns import TooSlow

        if self.schema.get("additionalProperties", False) is False and "patternProperties" not in self.schema:
            known = f"only {', '.join(self.names):.400}" if self.names else "none"
            for name in (name for name in arguments if name not in self.names):
                yield f"{name:.200}: There is no such parameter (expected {known})"
            arguments = {name: value for name, value in arguments.items() if name in self.names}
        try:
            for name, value in arguments.items():
                shape = self.schema["properties"].get(name, self.schema.get("additionalProperties"))
                yield from unknown_keys(value, [shape], self.schema, name)
            for error in _validator_of(self._offer.original or self.schema).iter_errors(arguments):
                yield _told(best_match([error]))
        except TooSlow as slow:
            yield f"One of them took too long to check against the pattern {slow!s:.200}, so it may not match"
        except RecursionError:
            yield "They nest too deep"


def check_schema(schema: Schema) -> None:
    from jsonschema import SchemaError

    try:
        _draft_of(schema).check_schema(schema, format_checker=None)
    except SchemaError as error:
        raise Unusable(f"its schema is invalid at {error.json_path:.100}: {error.message:.200}") from None


def _draft_of(schema: Schema) -> Any:
    from jsonschema import Draft202012Validator, validators

    return validators.validator_for(schema, default=Draft202012Validator)


def _validator_of(schema: Schema) -> Any:
    from jsonschema import validators
    from referencing import Registry

    from .patterns import Patterns

    keywords = Patterns().keywords()
    if "patternProperties" in json.dumps(schema):  # this keyword would match them too, with no limit of time
        keywords["unevaluatedProperties"] = lambda *_: ()
    # The default registry would fetch a remote reference.
    return validators.extend(_draft_of(schema), keywords)(_without_drafts(schema), registry=Registry())


def _without_drafts(part: Any) -> Any:
    """A part that names its draft would be checked by that draft's own keywords."""
    if isinstance(part, list):
        return list(map(_without_drafts, part))
    if not isinstance(part, dict):
        return part
    return {k: _without_drafts(v) for k, v in part.items() if k != "$schema" or not isinstance(v, str)}


def _told(error: Any) -> str:
    place = ".".join(map(str, error.absolute_path))[:200]
    text = error.message.replace(repr(error.instance), f"{reprlib.repr(error.instance):.80}")
    if error.validator in ("anyOf", "oneOf") and error.context:
        text += (
            f" (expected {expected({'anyOf': [f for f in error.validator_value if isinstance(f, dict)]})})"
        )
    return f"{place}: {text:.500}" if place else f"{text:.500}"
