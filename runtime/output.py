"""Typed outputs: the schema that a model is asked to follow, and the parsing of its answer."""

import contextlib
import json
import math
from collections.abc import Sequence
from functools import cached_property, partial
from typing import Any

from pydantic import TypeAdapter, ValidationError

from ..errors import DefinitionError, explain
from ..tools.arguments.schema import UNUSABLE_TYPE, schema_of
from ..tools.arguments.validators import without_own_validators
from ..tools.files import FileStore
from ..tools.results import to_json_value
from .schema import events as ev
from .schema.events import AnyEvent


class UnusableReply(Exception):
    """A model's answer cannot be used. The message tells the model what to correct."""


def _finite(text: str) -> float:
    number = float(text)
    if not math.isfinite(number):
        raise UnusableReply(f"It holds {text:.20}, which is not a number that JSON can carry.")
    return number


_DECODER = json.JSONDecoder(strict=False, parse_float=_finite, parse_constant=_finite)


def read_object(text: str) -> dict[str, Any]:
    """Returns the JSON object in a reply, ignoring any prose or code fence around it."""
    # Only the first brace, or the first in a fence: a later one might be a piece of a broken object.
    for start in (0, max(0, text.find("```"))):
        with contextlib.suppress(ValueError, RecursionError):
            return _DECODER.raw_decode(text, text.index("{", start))[0]
    raise UnusableReply("It is not a JSON object.")


def object_schema(**properties: dict[str, Any]) -> dict[str, Any]:
    """Returns a schema with exactly these properties. `$defs` move to the root, where `$ref` looks."""
    schema: dict[str, Any] = {"type": "object", "properties": {}, "required": list(properties)}
    for name, part in properties.items():
        schema["properties"][name] = {key: value for key, value in part.items() if key != "$defs"}
        if "$defs" in part:
            schema.setdefault("$defs", {}).update(part["$defs"])
    return schema | {"additionalProperties": False}


class Output:
    """An agent's or a team's output type, with the conversions between a reply, a value and stored JSON."""

    def __init__(self, kind: Any, owner: str) -> None:
        self.kind = str if kind is None else kind
        try:
            self.schema = schema_of(self._adapter)
        except UNUSABLE_TYPE as error:
            raise DefinitionError(
                f"{owner}: a model cannot write output={kind!r:.80} as JSON. "
                "Use a plain type, a dataclass or a pydantic model."
            ) from error

    @property
    def reply_schema(self) -> dict[str, Any] | None:
        """The schema to request. Providers enforce only object schemas, so other types are wrapped."""
        if self.kind is str:
            return None
        return self.schema if self._is_object else object_schema(value=self.schema)

    def read(self, text: str, files: FileStore) -> Any:
        if self.kind is str:
            return text
        found = read_object(text)
        if not self._is_object and "value" not in found:
            raise UnusableReply('It must have the form {"value": ...}.')
        return self.load(found if self._is_object else found["value"], files)

    def load(self, value: Any, files: FileStore) -> Any:
        try:
            return self._adapter.validate_json(json.dumps(value), context=files, by_name=True)
        except ValidationError as error:
            raise UnusableReply(explain(error)) from None

    def restore(self, stored: Any, written: Sequence[Any], files: FileStore) -> Any:
        """Rebuilds the value that was dumped as `stored`. Raises `UnusableReply` if its type is wrong.

        A dump cannot simply be loaded: validators would convert it again, and serializers may have no
        inverse. So the answers as the model wrote them, from `written_in`, are tried first.
        """
        sources = [*written, *(_with_defaults(each, stored) for each in written)]
        attempts = [partial(self.load, each, files) for each in sources]
        attempts.append(partial(self._load_without_validators, stored, files))
        values = []
        for attempt in attempts:
            with contextlib.suppress(Exception):  # a validator of the user's may raise anything
                values.append(attempt())
                if self.dump(values[-1]) == stored:
                    return values[-1]
        return values[0] if values else self.load(stored, files)

    def written_in(self, events: Sequence[AnyEvent], stored: Any) -> list[Any]:
        """Returns the raw answer of each task whose output was `stored`, the latest first."""
        inspections = {
            e.task for e in events if isinstance(e, ev.TaskCreated) and e.data.get("role") == "inspect"
        }
        last_replies = {e.task: e.data.get("text", "") for e in events if isinstance(e, ev.ModelReplied)}
        answers = []
        for event in reversed(events):
            if not isinstance(event, ev.TaskFinished) or event.data.get("output") != stored:
                continue
            with contextlib.suppress(UnusableReply, KeyError):
                found = read_object(last_replies[event.task])
                if event.task in inspections:
                    answers.append(found["answer"])
                else:
                    answers.append(found if self._is_object else found["value"])
        return answers

    def checked(self, value: Any, files: FileStore) -> Any:
        """Returns what code has returned as this type. Raises `UnusableReply` if it cannot be that."""
        try:
            return self._adapter.validate_python(value, context=files, by_name=True)
        except ValidationError as error:
            raise UnusableReply(explain(error)) from None

    def dump(self, value: Any) -> Any:
        return to_json_value(self._adapter.dump_python(value, mode="json", round_trip=True))

    def _load_without_validators(self, stored: Any, files: FileStore) -> Any:
        validator = without_own_validators(self._adapter.core_schema)
        return validator.validate_json(json.dumps(stored), context=files, by_name=True)

    @property
    def _is_object(self) -> bool:
        return self.schema.get("type") == "object"

    @cached_property
    def _adapter(self) -> TypeAdapter[Any]:
        return TypeAdapter(self.kind)

    def __getstate__(self) -> dict[str, Any]:
        return {"kind": self.kind, "schema": self.schema}


def _with_defaults(written: Any, stored: Any) -> Any:
    """Fills in omitted fields from the dump, since a default such as a new ID would not repeat."""
    if isinstance(written, dict) and isinstance(stored, dict):
        return stored | {name: _with_defaults(item, stored.get(name)) for name, item in written.items()}
    if isinstance(written, list) and isinstance(stored, list) and len(written) == len(stored):
        return list(map(_with_defaults, written, stored))
    return written
