"""The keywords of JSON Schema that match patterns, within a limit of time.

A remote schema's pattern may take years over a short string, and `re` holds up every thread while it tries.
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
"""For all the patterns of one call."""
_MOST_REPEATS = 100_000
_TOKEN = re.compile(r"\\u\{\w+\}|\\k<\w+>|\\.|\[\^\]|\[(?:\\.|[^\]\\])*\]|\$", re.DOTALL)
_SURROGATE = re.compile(r"\\u[dD][89a-fA-F]")


class TooSlow(Exception):
    """The time is up. The message names the pattern."""


class Patterns:
    """Checks the arguments of one call."""

    def __init__(self) -> None:
        self._seconds_left = SECONDS

    def keywords(self) -> dict[str, Any]:
        return {
            "pattern": self._pattern,
            "patternProperties": self._pattern_properties,
            "additionalProperties": self._additional_properties,
        }

    def _pattern(self, validator: Any, pattern: str, value: Any, schema: Schema) -> Iterator[Any]:
        if isinstance(value, str) and self._matches(pattern, value) is False:
            yield ValidationError(f"{value!r} does not match {pattern!r}")

    def _pattern_properties(
        self, validator: Any, shapes: Schema, value: Any, schema: Schema
    ) -> Iterator[Any]:
        for name in value if isinstance(value, dict) else ():
            for pattern, shape in shapes.items():
                if self._matches(pattern, name):
                    yield from validator.descend(value[name], shape, path=name, schema_path=pattern)

    def _additional_properties(self, validator: Any, shape: Any, value: Any, schema: Schema) -> Iterator[Any]:
        patterns = schema.get("patternProperties", ())
        for name in value if isinstance(value, dict) else ():
            if name in schema.get("properties", ()):
                continue
            if any(self._matches(pattern, name) is not False for pattern in patterns):
                continue
            if shape is False:
                yield ValidationError(f"Additional properties are not allowed ({name!r} was unexpected)")
            else:
                yield from validator.descend(value[name], shape, path=name)

    def _matches(self, pattern: str, text: str) -> bool | None:
        """None for a pattern that cannot be used here, which is left to the server."""
        # Compiling writes out each counted repeat, and those of nested groups multiply.
        counts = re.findall(r"\)\{(\d{1,20})|\{(\d{4,20})", pattern)
        if math.prod(int(group or large) or 1 for group, large in counts) > _MOST_REPEATS:
            return None
        if _SURROGATE.search(pattern) and max(text, default="") > "\uffff":  # it counts in UTF-16
            return None
        try:
            # `\w` and `\d` are ASCII in JavaScript, and not in Python or .NET. The server may be in any.
            modes = [regex.UNICODE] if text.isascii() else [regex.UNICODE, regex.ASCII]
            readings = [regex.compile(_TOKEN.sub(_in_python, pattern), mode) for mode in modes]
        except (regex.error, ValueError):  # only another dialect reads it
            return None
        if self._seconds_left <= 0:
            raise TooSlow(pattern)
        began = time.thread_time()
        try:
            return any(each.search(text, timeout=self._seconds_left, concurrent=True) for each in readings)
        except TimeoutError:
            raise TooSlow(pattern) from None
        finally:
            self._seconds_left -= time.thread_time() - began


def _in_python(found: re.Match[str]) -> str:
    """A token of JavaScript's dialect, which is that of JSON Schema."""
    token = found[0]
    if token.startswith(r"\k<"):
        return f"(?P={token[3:-1]})"
    if token == "$":
        return token if "(?m" in found.string else r"\Z"  # Python's would let a last newline pass
    if token == "[^]":
        return r"[\s\S]"
    return re.sub(r"\\u\{(\w+)\}", lambda code: rf"\U{code[1]:0>8}", token)
