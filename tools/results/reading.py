"""The walk that turns a value into JSON, and notes where it could not."""

import contextlib
import json
import math
from collections import deque
from collections.abc import AsyncGenerator, Callable, Generator, Iterable
from enum import Enum
from typing import Any

from .forms import MAX_RESULT, Fetched, TooLarge, Unknown, record
from .models import dump, is_model
from .objects import Items, opener_of, unknown

Place = tuple[Any, Any] | None
"""The place of a value's container, and its key there. It is put into words only for an error."""

_MAX_DEPTH = 100
_MAX_BITS = 14_000  # Python neither prints nor parses an integer of over 4,300 digits


class Raised(Exception):
    """An iterator raised. Its code is the tool's own, which ran late, and so is its error."""

    def __init__(self, error: Exception) -> None:
        self.error = error


class Reading:
    """One value on its way to JSON. A part that has no such form is replaced by a note of the fault.

    Args:
        name: What an error calls the value.
        is_for_model: Rows are given their names and secret fields are hidden, as suits a reader.
        is_stopped: Says when to give up on an iterator, since a thread cannot be cancelled.
    """

    def __init__(self, name: str, *, is_for_model: bool, is_stopped: Callable[[], bool] = bool) -> None:
        self.fault: str | None = None
        """The first part that could not be read, with its place and the fix."""
        self.unfinished: deque[tuple[Any, list[Any], Place]] = deque()
        """The async iterators that `finish` must read, each with the list that stands in its place."""
        self._name = name
        self._is_for_model = self._can_wait = is_for_model
        self._is_stopped = is_stopped
        self._enclosing: set[int] = set()
        self._size = 0

    def read(self, value: Any, place: Place = None) -> Any:
        """Raises `TooLarge` or `Raised`, and nothing else."""
        kind = type(value)
        if kind is str:
            return value if value.isascii() else _whole_characters(value)
        if kind is int:
            return value if value.bit_length() <= _MAX_BITS else hex(value)
        if kind is float:
            return value if math.isfinite(value) else json.dumps(value)
        if value is None or kind is bool:
            return value
        if id(value) in self._enclosing or len(self._enclosing) > _MAX_DEPTH:
            return "<repeats or nests without end>"
        self._enclosing.add(id(value))
        try:
            if kind is dict:
                return self._dict(value, place)
            if kind is list or kind is tuple:
                return self._list(value, place)
            return self._object(value, place)
        except (TooLarge, Raised):
            raise
        except Exception as error:
            return self._note(_failed(value, error), place)
        finally:
            self._enclosing.discard(id(value))

    async def finish(self) -> None:
        """Fills in what `read` left for later. It raises the same errors."""
        while self.unfinished:
            lazy, items, place = self.unfinished.popleft()
            source = _source_of(lazy)
            try:
                async for item in source:
                    self._add(lazy, item, items, place)
            except (TooLarge, Raised):
                raise
            except Exception as error:
                items.append(self._broke_off(lazy, error, place))
            finally:
                if isinstance(source, AsyncGenerator):
                    with contextlib.suppress(Exception):
                        await source.aclose()

    def _dict(self, value: dict[Any, Any], place: Place) -> Any:
        self._grow(5 * len(value))
        keys = [key if type(key) is str and key.isascii() else self.read(key, place) for key in value]
        names = [key if type(key) is str else json.dumps(key, ensure_ascii=False) for key in keys]
        items = [self.read(item, (place, key)) for key, item in zip(keys, value.values(), strict=True)]
        if len(plain := dict(zip(names, items, strict=True))) == len(items):
            return plain
        return [{"key": key, "value": item} for key, item in zip(keys, items, strict=True)]

    def _list(self, value: Any, place: Place) -> list[Any]:
        self._grow(2 * len(value))
        return [self.read(item, (place, index)) for index, item in enumerate(value)]

    def _object(self, value: Any, place: Place) -> Any:
        match value:
            case Enum():
                return self.read(value.value, place)
            case str():
                return self.read(str.__str__(value), place)
            case int():
                return self.read(int(value), place)
            case float():
                return self.read(float(value), place)
            case set() | frozenset():
                return sorted(self._list(value, place), key=_order)
            case Unknown():
                return self._note(value, place)
            case _ if is_model(type(value)):
                return self._model(value, place)
        opened = opener_of(type(value), self._is_for_model)(value)
        if isinstance(opened, Items | Fetched):
            return self._drain(opened, place)
        return self._dict(opened, place) if type(opened) is dict else self.read(opened, place)

    def _model(self, model: Any, place: Place) -> Any:
        # Pydantic copies what it is given, so no list in a model can be filled in later.
        could_wait, self._can_wait = self._can_wait, False
        try:
            data = dump(model, lambda part, name: self.read(part, (place, name)), self._is_for_model)
        finally:
            self._can_wait = could_wait
        return self.read(data, place)

    def _drain(self, lazy: Items | Fetched, place: Place) -> Any:
        source, items = _source_of(lazy), []
        if not isinstance(source, Iterable) and hasattr(source, "__aiter__"):
            if not self._can_wait:
                return self._note(Unknown(unknown(source).what, "Collect its items in a list"), place)
            self.unfinished.append((lazy, items, place))
            return items
        try:
            for item in source:
                self._add(lazy, item, items, place)
        except (TooLarge, Raised):
            raise
        except Exception as error:
            items.append(self._broke_off(lazy, error, place))
        finally:
            if isinstance(source, Generator):
                with contextlib.suppress(Exception):
                    source.close()
        return items

    def _add(self, lazy: Items | Fetched, item: Any, items: list[Any], place: Place) -> None:
        if isinstance(lazy, Fetched):
            item = record(lazy.columns, item) if lazy.columns and type(item) in (tuple, list) else item
        elif self._is_stopped() and not hasattr(lazy.source, "__len__"):
            raise InterruptedError("The call was stopped")
        size = self._size
        items.append(data := self.read(item, (place, len(items))))
        self._size = size  # the item is now counted whole
        self._grow(len(str(data)) + 2)

    def _broke_off(self, lazy: Items | Fetched, error: Exception, place: Place) -> str:
        if isinstance(lazy, Items):
            raise Raised(error)
        return self._note(_failed(lazy.rows, error, "Fetch its rows while its connection is open"), place)

    def _grow(self, characters: int) -> None:
        self._size += characters
        if self._size > MAX_RESULT:
            raise TooLarge

    def _note(self, value: Unknown, place: Place) -> str:
        steps = []
        while place:
            place, key = place
            steps.append(f"[{key!r:.60}]")
        fault = f"{self._name}{''.join(reversed(steps))} is {value.what}, which cannot be shown. {value.fix}."
        self.fault = self.fault or fault
        return f"<{fault}>"


def _source_of(lazy: Items | Fetched) -> Any:
    return lazy.source if isinstance(lazy, Items) else lazy.rows


def _failed(value: Any, error: Exception, fix: str = "Read it in the tool, and return its data") -> Unknown:
    """The error's text is left out, since it may quote a credential."""
    return Unknown(f"{unknown(value).what} that raised {type(error).__name__}", fix)


def _order(item: Any) -> tuple[bool, Any]:
    """A set's own order differs from one process to the next."""
    return (False, item) if isinstance(item, int | float) else (True, str(item))


def _whole_characters(text: str) -> str:
    """Half of a surrogate pair cannot be stored as UTF-8, so it becomes U+FFFD."""
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
