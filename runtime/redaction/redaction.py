"""`Redaction`: what counts as sensitive, and text and values without it."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from typing import Any

from ...errors import DefinitionError
from .detectors import Span, sensitive_spans
from .provider_keys import held_keys

FIELD = "secret"
_USUAL_FIELDS = ("password", "passwd", "secret", "token", "api_key", "private_key", "authorization", "cvv")
_SHORTEST = 4  # a shorter value is hidden in its field, but not looked for elsewhere
_MOST_KNOWN = 200  # and so is any after this many, or the time would grow with their square
_QUOTED = r"""(?:\\?"((?:[^"\\]|\\[^"]|\\"(?![,}])){0,4000}+)|'([^']{0,4000}+)|([^\s,;&"'(){}\[\]]+))"""

StandIn = Callable[[str, str], str]
"""Takes a kind and the text that was found."""


def _name_the_kind(kind: str, found: str) -> str:
    return f"[{kind}]"


@dataclass(frozen=True, kw_only=True)
class Redaction:
    """Keys, emails, and phone, card, account and ID numbers are always redacted. This adds to them."""

    fields: Sequence[str] = ()
    """Names of arguments and of keys, at any depth, whose values are sensitive."""
    patterns: Sequence[str] = ()
    """Regular expressions."""
    towards_model: bool = False
    """Models see placeholders too, which become the real values again in their calls and answers."""

    def __post_init__(self) -> None:
        for option, texts in {"fields": self.fields, "patterns": self.patterns}.items():
            if not isinstance(texts, list | tuple) or not all(
                isinstance(t, str) and t.strip() for t in texts
            ):
                raise DefinitionError(f"Redaction: {option} must be a list of strings, not {texts!r:.80}.")
        try:
            _ = self._patterns
        except re.error as error:
            raise DefinitionError(f"Redaction: the pattern {error.pattern!r} is wrong: {error}.") from None

    def text(self, text: str, known: Iterable[str] = (), stand_in: StandIn = _name_the_kind) -> str:
        """`known` are values that have been seen in a sensitive field."""
        parts, done = [], 0
        spans = sorted(self._spans(text, known), key=lambda span: (span[0], -span[1]))
        for start, end, kind in spans:
            if end > max(start, done):
                parts += text[done:start], stand_in(kind, text[max(start, done) : end])
                done = end
        return "".join(parts) + text[done:]

    def value(self, value: Any, known: Iterable[str] = (), stand_in: StandIn = _name_the_kind) -> Any:
        known = [*islice(known, _MOST_KNOWN), *islice(self.secrets_in(value), _MOST_KNOWN)]

        def walk(value: Any, is_secret: bool) -> Any:
            if isinstance(value, dict):
                return {
                    walk(name, False): walk(item, is_secret or self._is_field(name))
                    for name, item in value.items()
                }
            if isinstance(value, list | tuple):
                return [walk(item, is_secret) for item in value]
            if isinstance(value, bool) or not isinstance(value, str | int | float):
                return value
            text = stand_in(FIELD, str(value)) if is_secret else self.text(str(value), known, stand_in)
            return value if text == str(value) else text

        return walk(value, False)

    def secrets_in(self, value: Any, _is_secret: bool = False) -> Iterator[str]:
        """The values of its sensitive fields, also where those are written out within a text."""
        if isinstance(value, dict):
            for name, item in value.items():
                yield from self.secrets_in(item, _is_secret or self._is_field(name))
        elif isinstance(value, list | tuple):
            for item in value:
                yield from self.secrets_in(item, _is_secret)
        elif _is_secret and isinstance(value, str | int | float) and not isinstance(value, bool):
            yield str(value)
        elif isinstance(value, str):
            yield from (value[start:end] for start, end, _ in self._field_spans(value))

    def _spans(self, text: str, known: Iterable[str]) -> Iterator[Span]:
        yield from sensitive_spans(text)
        yield from self._field_spans(text)
        for pattern in self._patterns:
            yield from ((*found.span(), "redacted") for found in pattern.finditer(text))
        for kind, values in (("key", held_keys()), (FIELD, set(islice(known, 2 * _MOST_KNOWN)))):
            for value in (value for value in values if len(value) >= _SHORTEST and value in text):
                yield from ((*found.span(), kind) for found in re.finditer(re.escape(value), text))

    def _field_spans(self, text: str) -> Iterator[Span]:
        for found in self._context.finditer(text):
            if found[group := found.lastindex or 0] not in ("null", "None", "true", "false", "Bearer"):
                yield *found.span(group), FIELD

    def _is_field(self, name: Any) -> bool:
        return isinstance(name, str) and self._field.search(name) is not None

    @cached_property
    def _names(self) -> str:
        """`api_key` is also `API-Key`, `apiKey` and the end of `db_api_key` or `dbApiKey`."""
        words = (re.findall(r"[A-Z]?[^A-Z_ -]+|[A-Z]+", name) for name in (*_USUAL_FIELDS, *self.fields))
        names = "|".join("[_ -]?".join(map(re.escape, each)) for each in words if each)
        return rf"(?:(?<![A-Za-z0-9])|(?<=[a-z])(?=[A-Z]))(?i:{names})"

    @cached_property
    def _field(self) -> re.Pattern[str]:
        return re.compile(f"{self._names}$")

    @cached_property
    def _context(self) -> re.Pattern[str]:
        return re.compile(rf"""{self._names}\\?["']? {{0,4}}[:=\uff1a] {{0,4}}{_QUOTED}""")

    @cached_property
    def _patterns(self) -> list[re.Pattern[str]]:
        return list(map(re.compile, self.patterns))
