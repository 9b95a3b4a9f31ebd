"""The keywords of JSON Schema that, taken to the letter, refuse what their authors mean to allow."""

import functools
import math
from collections.abc import Iterator
from fractions import Fraction
from itertools import combinations
from typing import Any

from jsonschema import ValidationError

from .choices import meant, ruling_out
from .conform import Schema
from .references import References


def keywords_for(root: Schema) -> dict[str, Any]:
    return {
        "multipleOf": _multiple_of,
        "anyOf": functools.partial(_choice, root, False),
        "oneOf": functools.partial(_choice, root, True),
    }


def _multiple_of(validator: Any, step: float, value: Any, schema: Schema) -> Iterator[ValidationError]:
    """The numbers count as they are written. As floats, 19.99 is no multiple of 0.01."""
    if not validator.is_type(value, "number"):
        return
    is_finite = isinstance(value, int) or math.isfinite(value)
    if not is_finite or Fraction(str(value)) % Fraction(str(step)):
        yield ValidationError(f"{value!r} is not a multiple of {step}")


def _choice(
    root: Schema, is_one: bool, validator: Any, forms: list[Any], value: Any, schema: Schema
) -> Iterator[ValidationError]:
    """The forms of a `oneOf` often overlap by oversight. Two clash only if each has a demand of its own."""
    candidates = meant(forms, value, root)
    if not candidates and (fault := _unknown_tag(forms, value, root)):
        yield fault
        return
    fitting, faults = [], []
    for index, form in enumerate(candidates or forms):
        if found := list(validator.descend(value, form, schema_path=index)):
            faults += found
        elif not is_one or not isinstance(value, dict):
            return
        else:
            fitting.append(form)
    if not fitting and len(candidates) == 1:
        yield from faults
    elif not fitting:
        yield ValidationError(f"{value!r} is not valid under any of the given schemas", context=faults)
    for first, second in combinations([_required(form, root) for form in fitting], 2):
        if (ours := first - second) and (theirs := second - first):
            yield ValidationError(f"Give {min(ours)!r} or {min(theirs)!r}, but not both")
            return


def _unknown_tag(forms: list[Any], value: dict[str, Any], root: Schema) -> ValidationError | None:
    """The fault of a field that rules out every form."""
    reasons = [ruling_out(form, value, root) for form in forms]
    for name in (name for name in reasons[0] if all(name in each for each in reasons)):
        taken = [choice for each in reasons for choice in each[name]]
        return ValidationError(f"{value[name]!r} is not one of {taken!r}", path=[name], instance=value[name])
    return None


def _required(form: Any, root: Schema) -> set[str]:
    return {name for part in References(root).lineage(form) for name in part.get("required", ())}
