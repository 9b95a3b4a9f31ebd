"""Parses rate limits such as `10/s`, `500/min` and `3/10s`."""

import re
from dataclasses import dataclass
from typing import Any

from ..errors import DefinitionError

_SYNTAX = re.compile(r"\s*([1-9][0-9]{0,11})\s*(?:/|per)\s*([1-9][0-9]{0,4})?\s*([a-z]+)\s*", re.IGNORECASE)
_UNITS = {
    1: ("s", "sec", "second", "seconds"),
    60: ("min", "m", "minute", "minutes"),
    3600: ("h", "hour", "hours"),
    86400: ("day", "d", "days"),
}


@dataclass(frozen=True)
class Rate:
    """Allows at most `limit` uses in any window of `period` milliseconds."""

    limit: int
    period: int

    @classmethod
    def of(cls, text: Any, owner: str) -> "Rate | None":
        if text is None:
            return None
        found = _SYNTAX.fullmatch(text) if isinstance(text, str) else None
        if found:
            for seconds, names in _UNITS.items():
                if found[3].lower() in names:
                    return cls(int(found[1]), 1000 * seconds * int(found[2] or 1))
        raise DefinitionError(
            f'{owner}: write a rate like "10/s", "500/min", "3/10s", "20/h" or "1000/day"; not {text!r:.80}.'
        )

    def __str__(self) -> str:
        unit = max(seconds for seconds in _UNITS if self.period % (1000 * seconds) == 0)
        count = self.period // (1000 * unit)
        return f"{self.limit}/{count if count > 1 else ''}{_UNITS[unit][0]}"
