"""Builds variants of a type's pydantic validator by rewriting every node of its core schema."""

import inspect
import json
from collections.abc import Callable
from typing import Any

from pydantic_core import SchemaValidator, ValidationError
from pydantic_core.core_schema import with_info_before_validator_function

Node = dict[str, Any]

_NOT_SCHEMAS = ("default", "expected", "members", "metadata", "serialization")
_UNKNOWN_KEY = ("extra_forbidden", "unexpected_keyword_argument")
_WRAPPERS = ("function-before", "function-after", "function-wrap")


def forbidding_extra_keys(core_schema: Any) -> SchemaValidator:
    """Returns a validator whose models, dataclasses and TypedDicts forbid extra keys, unless configured."""

    def change(node: Node) -> Node:
        node = _forbid_extra(node)
        return _checked_before_init(node) if node.get("custom_init") else node

    return _rewritten(core_schema, change)


def without_own_validators(core_schema: Any) -> SchemaValidator:
    """Returns a validator that skips the user's validator functions, for values that have passed them."""

    def strip(node: Node) -> Node:
        if node["type"] not in _WRAPPERS or not _is_user_defined(node["function"]["function"]):
            return node
        return node["schema"] | ({"ref": node["ref"]} if "ref" in node else {})

    return _rewritten(core_schema, strip)


def _forbid_extra(node: Node) -> Node:
    config = node.get("config", {})
    if node["type"] not in ("model", "dataclass", "typed-dict") or "extra_fields_behavior" in config:
        return node
    node["config"] = config | {"extra_fields_behavior": "forbid"}
    return node | {"extra_behavior": "forbid"} if node["type"] == "typed-dict" else node


def _checked_before_init(node: Any) -> Node:
    """Checks for unknown keys before a model's own `__init__`, which validates by the original rules."""
    model = node["cls"]
    probe = _rewritten(
        model.__pydantic_core_schema__,
        lambda part: _forbid_extra(part | {"custom_init": False} if part["type"] == "model" else part),
    )
    init_args = [(name,) for name in inspect.signature(model.__init__).parameters]

    def check(value: Any, info: Any) -> Any:
        try:
            probe.validate_json(json.dumps(value), context=info.context)
        except ValidationError as error:
            unknown = [each for each in error.errors() if each["type"] in _UNKNOWN_KEY]
            extra: Any = [each for each in unknown if each["loc"] not in init_args]
            if extra:
                raise ValidationError.from_exception_data(error.title, extra) from None
        except Exception:  # a validator may rely on what `__init__` does
            pass
        return value

    ref = node.pop("ref", None)
    return dict(with_info_before_validator_function(check, node, ref=ref))


def _is_user_defined(function: Any) -> bool:
    """Tells a user's validator from those with which pydantic itself builds types such as paths and URLs."""
    module = getattr(getattr(function, "func", function), "__module__", None) or ""
    return module.partition(".")[0] not in ("pydantic", "pathlib", "collections")


def _rewritten(core_schema: Any, change: Callable[[Node], Node]) -> SchemaValidator:
    def copy(part: Any) -> Any:
        if type(part) in (list, tuple):
            return type(part)(map(copy, part))
        if type(part) is not dict:
            return part
        if not isinstance(part.get("type"), str):  # not a schema, but a mapping such as fields by name
            return {key: copy(value) for key, value in part.items()}
        return change({key: value if key in _NOT_SCHEMAS else copy(value) for key, value in part.items()})

    # With prebuilt validators, a nested class would be checked by its original rules.
    return SchemaValidator(copy(core_schema), _use_prebuilt=False)
