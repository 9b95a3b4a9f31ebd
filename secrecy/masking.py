"""Takes secrets out of what an exception says: those that have a telling form, and those that are known."""

import base64
import contextlib
import functools
import html
import json
import os
import re
from collections.abc import Iterable, Iterator
from contextvars import ContextVar
from typing import Any
from urllib.parse import quote, quote_plus, unquote

from .patterns import is_credential, looks_random, secret_spans, words_of

HIDDEN = "[credential]"
_SHORTEST = 4
_MOST_REMEMBERED = 2000  # a token that is made anew for each call must not fill the memory
_PARTS = re.compile(r"(?:://[^:/]*:|=)([^@;,&=\s]{8,})")
_ENCODED = re.compile(r"""(?<![^\s"'&?])(?=[^\s"'&?%]*+%[0-9A-Fa-f]{2})[^\s"'&?]++""")
_LONGEST_REPORT = 4000
_OPENS_AS_AN_ERROR = re.compile(
    r"(?:error|exception|failed|failure)(?: occurred)?[:(]"
    r"|^\W*(?:error|failed to|could not|couldn't|unable to)\b"
    r"|^traceback|retries exceeded|(?:client|server) error|for url",
    re.IGNORECASE,
)
_NAMES_AN_ERROR = re.compile(r"(?i)(?:errors?|err|exception|traceback)(?:_?(?:message|msg|details?))?$")
_MAY_HOLD_AN_ERROR = re.compile(
    r'err|exception|fail|traceback|could|unable|url|retries|"(?:ok|success)": false'
)
_LETTER_BY_DIGIT = re.compile(r"[A-Za-z]\d|\d[A-Za-z]")
_IN_A_SECRETS_NAME = re.compile("key|token|secret|pass|credential|webhook")

_remembered: tuple[str, ...] = ()  # replaced and never changed, since other threads read it
_of_this_call: ContextVar[tuple[str, ...]] = ContextVar("secrets_of_this_call", default=())


def without_secrets(text: str) -> str:
    """Ordinary data stays, such as an email address or an order number, so that the text is still of use."""
    known = _longest_first([*_of_this_call.get(), *_remembered, *_forms_in_environment()])

    def cleaned(text: str, decodings: int) -> str:
        def decoded(word: re.Match[str]) -> str:
            clean = cleaned(plain := unquote(word[0]), decodings - 1)
            return word[0] if clean == plain else clean

        text = without_secret_forms(_without(text, known))
        return _ENCODED.sub(decoded, text) if decodings and "%" in text else text

    return cleaned(text, 2)


def result_without_secrets(result: Any, text: str) -> Any:
    """A result is data, and loses only known secrets, unless it reports an error that its tool has caught.

    `text` is the result as a model would be shown it.
    """
    if _MAY_HOLD_AN_ERROR.search(text.lower()):
        result = _with_errors_cleaned(result)
    if not _LETTER_BY_DIGIT.search(text):
        return result
    # A weak password, such as "postgres", is also a word of ordinary results.
    return hide(result, [form for form in _forms_in_environment() if form in text and looks_random(form)])


def _with_errors_cleaned(value: Any, *, is_error: bool = False) -> Any:
    if isinstance(value, dict):
        has_failed = value.get("ok") is False or value.get("success") is False
        has_failed = has_failed or value.get("status") in ("error", "failed")
        return {
            name: _with_errors_cleaned(item, is_error=is_error or _holds_the_error(name, has_failed))
            for name, item in value.items()
        }
    if isinstance(value, list):
        return [_with_errors_cleaned(item, is_error=is_error) for item in value]
    if isinstance(value, str) and len(value) <= _LONGEST_REPORT:
        return without_secrets(value) if is_error or _OPENS_AS_AN_ERROR.search(value, 0, 120) else value
    return value


def _holds_the_error(name: str, has_failed: bool) -> bool:
    return bool(_NAMES_AN_ERROR.search(name)) or (has_failed and name in ("message", "detail", "reason"))


def without_secret_forms(text: str) -> str:
    """Takes out only what any process would, whatever secrets it knows."""
    parts, done = [], 0
    for start, end in sorted(secret_spans(text)):
        if start >= done:
            parts += text[done:start], HIDDEN
        done = max(done, end)
    return "".join(parts) + text[done:]


def remember(secret: str) -> None:
    """From now on, no error and no log record of this process holds it."""
    global _remembered
    _remembered = tuple(dict.fromkeys([*forms_of(secret), *_remembered]))[:_MOST_REMEMBERED]


@contextlib.contextmanager
def hiding(secrets: Iterable[str]) -> Iterator[None]:
    """The same, for errors and records that are made within, also by the tasks and threads started there."""
    before = _of_this_call.set((*_of_this_call.get(), *(form for each in secrets for form in forms_of(each))))
    try:
        yield
    finally:
        _of_this_call.reset(before)


def forms_of(secret: str) -> list[str]:
    """Returns the secret and its parts, in each form in which a server is likely to repeat them."""
    scheme, _, token = secret.partition(" ")
    parts = [secret, *_PARTS.findall(secret), *([token] if len(token) >= 6 else [])]
    if scheme.lower() == "basic":
        with contextlib.suppress(ValueError):
            user, _, password = base64.b64decode(token).decode().partition(":")
            parts.append(password or user)
    return [form for part in parts if len(part) >= _SHORTEST for form in _spellings(part)]


def hide(value: Any, forms: Iterable[str]) -> Any:
    """Returns JSON, text or bytes without any of these forms."""
    known = _longest_first(forms)

    def walk(value: Any) -> Any:
        if isinstance(value, dict):
            return {walk(name): walk(item) for name, item in value.items()}
        if isinstance(value, list):
            return list(map(walk, value))
        if isinstance(value, bytes):
            return _without(value.decode(errors="surrogateescape"), known).encode(errors="surrogateescape")
        if isinstance(value, str):
            return _without(value, known)
        return HIDDEN if type(value) is int and str(value) in known else value

    return walk(value) if known else value


def _without(text: str, known: list[str]) -> str:
    for form in known:
        if form in text:
            # A password such as "test" must not be struck from every word that holds it.
            edge = r"\b" if form.isalnum() and len(form) < (12 if form.isalpha() else 6) else ""
            text = re.sub(f"{edge}{re.escape(form)}{edge}", HIDDEN, text, flags=re.ASCII)
    return text


def _longest_first(forms: Iterable[str]) -> list[str]:
    return sorted(set(forms), key=len, reverse=True)


def _spellings(secret: str) -> set[str]:
    raw = secret.encode(errors="replace")
    encoded = {quote(raw), quote(raw, safe=""), quote_plus(raw)}
    encoded |= {re.sub("%..", lambda escape: escape[0].lower(), each) for each in encoded}
    # Within a longer text, such as "user:password", its groups of three bytes may begin at any of these.
    groups = (raw[start : len(raw) - (len(raw) - start) % 3] for start in range(3))
    encoded |= {base64.b64encode(each).decode() for each in (raw, *groups) if len(each) >= 9}
    escaped = {json.dumps(secret)[1:-1], repr(secret)[1:-1], secret.replace("/", "\\/"), html.escape(secret)}
    return {secret} | encoded | escaped


def _forms_in_environment() -> list[str]:
    return [form for name, value in os.environ.items() for form in _forms_in_variable(name, value)]


@functools.lru_cache(maxsize=4096)
def _forms_in_variable(name: str, value: str) -> tuple[str, ...]:
    words, value = words_of(name), value.strip()
    if len(value) < 8 or (value.startswith("/") and os.path.exists(value)):
        return ()
    secrets = []
    if " " not in value or words.endswith(("dsn", "connection_string")):
        secrets += [value[start:end] for start, end in secret_spans(value)]
        secrets += re.findall(r"://[^:/]*:([^/]+)@", value)
    if words.endswith("headers"):
        secrets += _PARTS.findall(value)
    if is_credential(name, value) or (_IN_A_SECRETS_NAME.search(words) and looks_random(value)):
        secrets.append(value)
    secrets += map(unquote, list(secrets))
    return tuple(form for secret in secrets if len(secret) >= 8 for form in forms_of(secret))
