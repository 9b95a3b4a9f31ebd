"""The validator for remote schemas. It relaxes keywords that, read strictly, reject what authors allow."""

import functools
import math
from collections.abc import Iterator
from fractions import Fraction
from itertools import combinations
from typing import Any

from jsonschema import Draft202012Validator, ValidationError, validators
from referencing import Registry

from .conform import Schema
from .discriminators import matching_variants, mismatched_tags
from .patterns import Patterns
from .references import References


def validator_for(root: Schema) -> Any:
    keywords = {
        "multipleOf": _multiple_of,
        "anyOf": functools.partial(_union, root, False),
        "oneOf": functools.partial(_union, root, True),
    }
    cls = validators.extend(Draft202012Validator, keywords | Patterns().keywords())
    return cls(root, registry=Registry())  # the default registry would fetch a remote reference


def _multiple_of(validator: Any, step: float, value: Any, schema: Schema) -> Iterator[ValidationError]:
    """Checks `multipleOf` in decimal, because in floating point 19.99 is not a multiple of 0.01."""
    if not validator.is_type(value, "number"):
        return
    is_finite = isinstance(value, int) or math.isfinite(value)
    if not is_finite or Fraction(str(value)) % Fraction(str(step)):
        yield ValidationError(f"{value!r} is not a multiple of {step}")


def _union(
    root: Schema, is_one_of: bool, validator: Any, variants: list[Any], value: Any, schema: Schema
) -> Iterator[ValidationError]:
    """Checks a union. `oneOf` variants often overlap, so two clash only if each has its own `required`."""
    candidates = matching_variants(variants, value, root)
    error = None if candidates else _unknown_tag(variants, value, root)
    if error:
        yield error
        return
    valid, errors = [], []
    for index, variant in enumerate(candidates or variants):
        if found := list(validator.descend(value, variant, schema_path=index)):
            errors += found
        elif not is_one_of or not isinstance(value, dict):
            return
        else:
            valid.append(variant)
    if not valid and len(candidates) == 1:
        yield from errors
    elif not valid:
        yield ValidationError(f"{value!r} is not valid under any of the given schemas", context=errors)
    for first, second in combinations([_required(variant, root) for variant in valid], 2):
        ours, theirs = first - second, second - first
        if ours and theirs:
            yield ValidationError(f"Give {min(ours)!r} or {min(theirs)!r}, but not both")
            return


def _unknown_tag(variants: list[Any], value: dict[str, Any], root: Schema) -> ValidationError | None:
    """Returns the error for a tag property whose value rules out every variant."""
    reasons = [mismatched_tags(variant, value, root) for variant in variants]
    for name in (name for name in reasons[0] if all(name in each for each in reasons)):
        allowed = [choice for each in reasons for choice in each[name]]
        message = f"{value[name]!r} is not one of {allowed!r}"
        return ValidationError(message, path=[name], instance=value[name])
    return None


def _required(variant: Any, root: Schema) -> set[str]:
    return {name for part in References(root).with_bases(variant) for name in part.get("required", ())}
