"""Pydantic's validator for a type, with one of its rules changed at every depth."""

import inspect
import json
from collections.abc import Callable
from typing import Any

from pydantic_core import SchemaValidator, ValidationError
from pydantic_core.core_schema import with_info_before_validator_function

Node = dict[str, Any]

_NOT_SCHEMAS = ("default", "expected", "members", "metadata", "serialization")
_UNKNOWN_KEY = ("extra_forbidden", "unexpected_keyword_argument")
_AROUND = ("function-before", "function-after", "function-wrap")


def refusing_unknown_keys(core_schema: Any) -> SchemaValidator:
    """Every model, dataclass and TypedDict forbids extra keys, unless its own config sets `extra`."""

    def change(node: Node) -> Node:
        node = _closed(node)
        return _checked_before_init(node) if node.get("custom_init") else node

    return _validator(core_schema, change)


def without_own_validators(core_schema: Any) -> SchemaValidator:
    """It builds the declared types from values that the type's own validators have already converted."""

    def strip(node: Node) -> Node:
        if node["type"] not in _AROUND or not _is_users(node["function"]["function"]):
            return node
        return node["schema"] | ({"ref": node["ref"]} if "ref" in node else {})

    return _validator(core_schema, strip)


def _closed(node: Node) -> Node:
    config = node.get("config", {})
    if node["type"] not in ("model", "dataclass", "typed-dict") or "extra_fields_behavior" in config:
        return node
    node["config"] = config | {"extra_fields_behavior": "forbid"}
    return node | {"extra_behavior": "forbid"} if node["type"] == "typed-dict" else node


def _checked_before_init(node: Any) -> Node:
    """A model's own `__init__` validates by the unchanged rules, so unknown keys are looked for first."""
    model = node["cls"]
    probe = _validator(
        model.__pydantic_core_schema__,
        lambda part: _closed(part | {"custom_init": False} if part["type"] == "model" else part),
    )
    taken = [(name,) for name in inspect.signature(model.__init__).parameters]

    def check(value: Any, info: Any) -> Any:
        try:
            probe.validate_json(json.dumps(value), context=info.context)
        except ValidationError as error:
            faults: Any = [f for f in error.errors() if f["type"] in _UNKNOWN_KEY and f["loc"] not in taken]
            if faults:
                raise ValidationError.from_exception_data(error.title, faults) from None
        except Exception:  # a validator may count on what `__init__` does
            pass
        return value

    ref = node.pop("ref", None)
    return dict(with_info_before_validator_function(check, node, ref=ref))


def _is_users(function: Any) -> bool:
    """Pydantic builds some types, such as paths and URLs, with validator functions of its own."""
    module = getattr(getattr(function, "func", function), "__module__", None) or ""
    return module.partition(".")[0] not in ("pydantic", "pathlib", "collections")


def _validator(core_schema: Any, change: Callable[[Node], Node]) -> SchemaValidator:
    def copy(part: Any) -> Any:
        if type(part) in (list, tuple):
            return type(part)(map(copy, part))
        if type(part) is not dict:
            return part
        if not isinstance(part.get("type"), str):  # such as fields by their names
            return {key: copy(value) for key, value in part.items()}
        return change({key: value if key in _NOT_SCHEMAS else copy(value) for key, value in part.items()})

    # Otherwise a nested class would be checked by the unchanged validator that it was defined with.
    return SchemaValidator(copy(core_schema), _use_prebuilt=False)
