"""The JSON Schema keywords that match regular expressions, with a time limit.

A remote schema's pattern may take years on a short string, and `re` blocks every thread while it runs.
"""

import math
import re
import time
from collections.abc import Iterator
from typing import Any

import regex
from jsonschema import ValidationError

from .conform import Schema

SECONDS = 1.0
"""The time limit for all the patterns of one call together."""
_MAX_REPEATS = 100_000
_TOKEN = re.compile(r"\\u\{\w+\}|\\k<\w+>|\\.|\[\^\]|\[(?:\\.|[^\]\\])*\]|\$", re.DOTALL)
_SURROGATE = re.compile(r"\\u[dD][89a-fA-F]")


class TooSlow(Exception):
    """Matching ran out of time. The message is the pattern."""


class Patterns:
    """The pattern keywords for validating one call, which share one time limit."""

    def __init__(self) -> None:
        self._seconds_left = SECONDS

    def keywords(self) -> dict[str, Any]:
        return {
            "pattern": self._pattern,
            "patternProperties": self._pattern_properties,
            "additionalProperties": self._additional,
        }

    def _pattern(self, validator: Any, pattern: str, value: Any, schema: Schema) -> Iterator[Any]:
        if isinstance(value, str) and self._matches(pattern, value) is False:
            yield ValidationError(f"{value!r} does not match {pattern!r}")

    def _pattern_properties(self, validator: Any, subschemas: Schema, value: Any, _: Schema) -> Iterator[Any]:
        for name in value if isinstance(value, dict) else ():
            for pattern, subschema in subschemas.items():
                if self._matches(pattern, name):
                    yield from validator.descend(value[name], subschema, path=name, schema_path=pattern)

    def _additional(self, validator: Any, subschema: Any, value: Any, schema: Schema) -> Iterator[Any]:
        patterns = schema.get("patternProperties", ())
        for name in value if isinstance(value, dict) else ():
            if name in schema.get("properties", ()):
                continue
            if any(self._matches(pattern, name) is not False for pattern in patterns):
                continue
            if subschema is False:
                yield ValidationError(f"Additional properties are not allowed ({name!r} was unexpected)")
            else:
                yield from validator.descend(value[name], subschema, path=name)

    def _matches(self, pattern: str, text: str) -> bool | None:
        """Returns whether the text matches, or None if the pattern must be left to the server to check."""
        # Compiling expands each counted repeat, and the counts of nested groups multiply.
        counts = re.findall(r"\)\{(\d{1,20})|\{(\d{4,20})", pattern)
        if math.prod(int(group or large) or 1 for group, large in counts) > _MAX_REPEATS:
            return None
        if _SURROGATE.search(pattern) and max(text, default="") > "\uffff":  # the pattern assumes UTF-16
            return None
        try:
            # `\w` and `\d` are ASCII in JavaScript, and not in Python or .NET. The server may be in any.
            modes = [regex.UNICODE] if text.isascii() else [regex.UNICODE, regex.ASCII]
            compiled = [regex.compile(_TOKEN.sub(_to_python, pattern), mode) for mode in modes]
        except (regex.error, ValueError):  # it is valid only in another dialect
            return None
        if self._seconds_left <= 0:
            raise TooSlow(pattern)
        began = time.thread_time()
        try:
            return any(each.search(text, timeout=self._seconds_left, concurrent=True) for each in compiled)
        except TimeoutError:
            raise TooSlow(pattern) from None
        finally:
            self._seconds_left -= time.thread_time() - began


def _to_python(found: re.Match[str]) -> str:
    """Translates a token from JavaScript's regex dialect, which JSON Schema uses, into Python's."""
    token = found[0]
    if token.startswith(r"\k<"):
        return f"(?P={token[3:-1]})"
    if token == "$":
        return token if "(?m" in found.string else r"\Z"  # Python's `$` also matches before a last newline
    if token == "[^]":
        return r"[\s\S]"
    return re.sub(r"\\u\{(\w+)\}", lambda code: rf"\U{code[1]:0>8}", token)
