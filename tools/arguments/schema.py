"""Generates JSON Schema in the form that models read best: self-contained, and without titles."""

import math
from typing import Any, cast

import jsonref
from pydantic import PydanticUserError, TypeAdapter
from pydantic.json_schema import GenerateJsonSchema, NoDefault
from pydantic_core import SchemaError

UNUSABLE_TYPE = (PydanticUserError, SchemaError, AttributeError, KeyError, TypeError)
"""The errors that pydantic raises for an annotation that is not a type, or has no JSON form."""


class _UntitledGenerator(GenerateJsonSchema):
    def field_title_should_be_set(self, schema: Any) -> bool:
        return False

    def get_default_value(self, schema: Any) -> Any:
        default = super().get_default_value(schema)
        return NoDefault if isinstance(default, float) and not math.isfinite(default) else default


def schema_of(adapter: TypeAdapter[Any]) -> dict[str, Any]:
    schema = adapter.json_schema(schema_generator=_UntitledGenerator)
    for part in (schema, *schema.get("$defs", {}).values()):
        part.pop("title", None)
    try:
        return _without_definitions(jsonref.replace_refs(schema, merge_props=True))
    except RecursionError:  # a recursive type cannot do without its references
        return schema


def _without_definitions(node: Any) -> Any:
    if isinstance(node, dict):
        node = cast(dict[str, Any], node)
        # A discriminator's mapping points into the definitions; the variants' constants say the same.
        dropped = ("$defs", "discriminator") if "oneOf" in node else ("$defs",)
        return {key: _without_definitions(value) for key, value in node.items() if key not in dropped}
    if isinstance(node, list):
        return [_without_definitions(item) for item in node]
    return node
