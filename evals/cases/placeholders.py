"""Redacts a case so that it still replays: each value gets one placeholder of the same form and type."""

import itertools
import re
from collections.abc import Callable, Collection
from typing import Any

from ...runtime.redaction.redaction import Redaction
from .case import Case

# The fields that a user, a model or a tool writes.
_CONTENT = {
    *("user", "goal", "input", "summary", "text", "args", "sent", "data_scope", "value", "result"),
    *("message", "untrusted", "answer", "name", "instruction", "expects"),
}
_MIN_SWEPT_LENGTH = 4  # a shorter value is hidden in its field, but not looked for elsewhere
_PREFIX = re.compile(r"[A-Z]{2,4}(?=[-_]?\d)")
_PARTS = re.compile(r"(\\u[0-9a-fA-F]{4}|\\.|[^\W_])|(.)", re.DOTALL)


def redacted(case: Case, redaction: Redaction, keep: Collection[str]) -> Case:
    plain, placeholders, contents = case.to_dict(), _Placeholders(keep), []
    _map_content(plain, contents.append)
    known = list(dict.fromkeys(redaction.secrets_in(contents)))
    hidden = _map_content(plain, lambda old: _typed_like(old, redaction.value(old, known, placeholders)))
    return Case.model_validate(_map_content(hidden, placeholders.sweeper()))


class _Placeholders:
    def __init__(self, keep: Collection[str]) -> None:
        self._keep = keep
        self._by_value: dict[str, str] = {}
        self._numbers = itertools.count(1)

    def __call__(self, kind: str, found: str) -> str:
        if found in self._keep:
            return found
        if found not in self._by_value:
            made = (_placeholder_like(kind, found, str(number)) for number in self._numbers)
            self._by_value[found] = next(each for each in made if each != found)
        return self._by_value[found]

    def sweeper(self) -> Callable[[Any], Any]:
        """Returns a function that also replaces the found values wherever no detector recognised them."""
        made = set(self._by_value.values())
        values = [value for value in self._by_value if len(value) >= _MIN_SWEPT_LENGTH and value not in made]
        pattern = re.compile("|".join(map(re.escape, sorted(values, key=len, reverse=True))) or "(?!)")

        def sweep(value: Any) -> Any:
            if isinstance(value, dict):
                return {sweep(name): sweep(item) for name, item in value.items()}
            if isinstance(value, list):
                return list(map(sweep, value))
            return pattern.sub(lambda m: self._by_value[m[0]], value) if isinstance(value, str) else value

        return sweep


def _placeholder_like(kind: str, found: str, number: str) -> str:
    """Keeps what validators and policies check: a mail's domain, a prefix such as `EMP-`, and the length."""
    if kind == "email":
        return f"person{number}@{found.rpartition('@')[2]}"
    prefix = _PREFIX.match(found) if kind in ("iban", "redacted") else None
    start = prefix.end() if prefix else 0
    digits = list(f"0{number}" if len(found) - start > len(number) + 2 else number)

    def hide(character: str) -> str:
        if len(character) == 2:  # a JSON escape sequence
            return character
        return digits.pop() if digits else "9" if character.isdigit() else "x"

    parts = _PARTS.findall(found[start:])
    hidden = [hide(character) if character else other for character, other in reversed(parts)]
    return found[:start] + "".join([*digits, *reversed(hidden)])


def _map_content(value: Any, change: Callable[[Any], Any]) -> Any:
    def mapped(name: str, item: Any) -> Any:
        if name == "tokens" or (name == "answer" and item in ("approve", "deny")):
            return item
        if name == "tasks" and isinstance(item, dict):  # a task's ID may be the name of a field
            return {id: _map_content(task, change) for id, task in item.items()}
        return change(item) if name in _CONTENT else _map_content(item, change)

    if isinstance(value, list):
        return [_map_content(item, change) for item in value]
    return {name: mapped(name, item) for name, item in value.items()} if isinstance(value, dict) else value


def _typed_like(original: Any, hidden: Any) -> Any:
    if isinstance(original, dict):
        pairs = zip(original.values(), hidden.items(), strict=True)
        return {name: _typed_like(old, new) for old, (name, new) in pairs}
    if isinstance(original, list):
        return list(map(_typed_like, original, hidden))
    if isinstance(original, int | float) and isinstance(hidden, str):
        return type(original)(re.sub(r"[^-.\d]", "", hidden))
    return hidden
