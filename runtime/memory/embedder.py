"""Wraps a user's embedding function: names it, and validates and normalises its vectors."""

import asyncio
import contextlib
import hashlib
import inspect
import math
import reprlib
from collections.abc import Callable, Iterable
from typing import Any

from ...errors import DefinitionError
from ...tools.checks import takes_one_argument
from ..schema.facts import Vector

Embed = Callable[[list[str]], Any]
"""A function, sync or async, that returns a vector for each text."""

MAX_DIMENSIONS = 16_000  # pgvector's limit


class Embedder:
    def __init__(self, function: Embed, name: str | None) -> None:
        if not takes_one_argument(function):
            raise DefinitionError(
                f"Memory: embedder must be a function from a list of texts to their vectors, "
                f"not {function!r:.80}."
            )
        if name is not None and not (isinstance(name, str) and 0 < len(name) <= 200 and name.isprintable()):
            raise DefinitionError(f"Memory: embedder_name must be 1 to 200 characters, not {name!r:.80}.")
        self.function = function
        self.name = name or _name_of(function)

    async def embed(self, texts: list[str]) -> list[Vector]:
        is_async = inspect.iscoroutinefunction(self.function)
        raw = self.function(texts) if is_async else await asyncio.to_thread(self.function, texts)
        raw = await raw if inspect.isawaitable(raw) else raw
        return await asyncio.to_thread(self._to_vectors, raw, len(texts))  # a generator does its work here

    def _to_vectors(self, raw: Any, count: int) -> list[Vector]:
        raw = list(raw) if isinstance(raw, Iterable) else raw
        rows = []
        with contextlib.suppress(TypeError, ValueError, OverflowError):
            rows = [[float(value) for value in row] for row in raw]
        sizes, lengths = {len(row) for row in rows}, [math.hypot(*row) for row in rows]
        is_valid = len(sizes) == 1 and 0 < min(sizes) <= MAX_DIMENSIONS and all(map(math.isfinite, lengths))
        if len(rows) != count or not is_valid:
            raise DefinitionError(
                f"The embedder {self.name} must return one vector for each text, all of one size, each of "
                f"1 to {MAX_DIMENSIONS:,} finite numbers. For {count}, it returned {reprlib.repr(raw):.120}."
            )
        # The size is part of the name, so that vectors of two sizes are never compared. The rounding is for
        # PostgreSQL, which refuses a number too small for a float.
        return [
            Vector(f"{self.name}/{len(row)}", [round(value / (length or 1), 12) for value in row])
            for row, length in zip(rows, lengths, strict=True)
        ]


def _name_of(function: Embed) -> str:
    """Returns a name that changes with the function's source, where its model is usually chosen."""
    named = function if inspect.isroutine(function) else type(function)
    try:
        source = inspect.getsource(named)
    except (OSError, TypeError):
        return named.__qualname__
    return f"{named.__qualname__}@{hashlib.sha256(source.encode()).hexdigest()[:8]}"
