"""Converts what a tool returned into JSON for the journal, and into text for the model.

`reading` walks the value. It hands pydantic models to `models`, and other objects to `objects`, which uses
`tables` for rows, frames and arrays. `forms` holds the types that they share.
"""

import json
from typing import Any

from ...errors import DefinitionError
from .reading import IteratorError, JsonConverter, TooLarge


def to_json_value(value: Any) -> Any:
    """Returns a value that code will read back, such as an argument, with nothing of it hidden.

    Raises:
        DefinitionError: A part of it cannot be represented as JSON.
    """
    reading = JsonConverter("value", is_for_model=False)
    try:
        data = reading.read(value)
    except IteratorError as raised:
        raise raised.error from raised.error.__cause__
    except TooLarge:
        raise DefinitionError("A value is endless or over 16 MiB. Pass less of it.") from None
    if reading.fault:
        raise DefinitionError(reading.fault)
    return data


def to_text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
