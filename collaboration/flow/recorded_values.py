"""Turns what a function of `flow.step` returns into JSON for the journal, and back into an equal value."""

import hashlib
import json
from collections.abc import Sequence
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from pathlib import PosixPath
from typing import Any
from uuid import UUID

from ...runtime.output import UnusableReply
from ...runtime.typed_results import output_of
from ...tools.files import FileStore

_TYPE = "$type"
_KNOWN_TYPES = {
    kind.__name__: kind
    for kind in (
        datetime,
        date,
        time,
        timedelta,
        UUID,
        Decimal,
        PosixPath,
        bytes,
        tuple,
        set,
        frozenset,
        dict,
    )
}


def to_record(value: Any, declared: Any, files: FileStore) -> Any:
    """Returns the JSON of a value. Raises `UnusableReply` if the code would get another back."""
    if declared is not Any:
        return output_of(declared).dump(output_of(declared).checked(value, files))
    kind = type(value)
    is_named = _KNOWN_TYPES.get(kind.__name__) is kind and (kind is not dict or _TYPE in value)
    record = output_of(kind if is_named else Any).dump(value)
    record = {_TYPE: kind.__name__, "value": record} if is_named else record
    if from_record(record, Any, files) != value:
        raise UnusableReply(
            f"Its {kind.__name__} would not be the same after a resume. Declare its return type."
        )
    return record


def from_record(record: Any, declared: Any, files: FileStore) -> Any:
    if declared is not Any:
        return output_of(declared).restore(record, [], files)
    if isinstance(record, dict) and _TYPE in record:
        return output_of(_KNOWN_TYPES[record[_TYPE]]).load(record["value"], files)
    return record


def digest_of(arguments: Sequence[Any]) -> str | None:
    """Returns a digest of the plain values among a step's arguments. The step itself may change any other."""
    plain = [each for each in arguments if isinstance(each, str | int | float)]
    return hashlib.sha256(json.dumps(plain).encode()).hexdigest()[:12] if plain else None
