"""Encodes and decodes JSON as models write it, which may hold lone surrogates that UTF-8 cannot store."""

import json
import re
from typing import Any, NoReturn

from pydantic_core import PydanticSerializationError, from_json, to_json

_SURROGATE = re.compile("[\ud800-\udfff]")
_TOLERATED = re.compile(r"(?<=\\u)[dD]|[\x00-\x1f\ud800-\udfff]")
_FENCED = re.compile(r"\s*```(?:json)?(.*)```\s*", re.DOTALL | re.IGNORECASE)


def _refuse_constant(name: str) -> NoReturn:
    raise ValueError(f"{name} is not JSON")


_tolerant = json.JSONDecoder(strict=False, parse_constant=_refuse_constant)


def fix_surrogates(value: Any) -> Any:
    """Joins the halves of surrogate pairs, and turns lone ones into U+FFFD, at any depth."""
    if isinstance(value, str):
        if value.isascii() or not _SURROGATE.search(value):
            return value
        return value.encode("utf-16-le", "surrogatepass").decode("utf-16-le", "replace")
    if isinstance(value, dict):
        return {fix_surrogates(key): fix_surrogates(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [fix_surrogates(item) for item in value]
    return value


def encode(value: Any) -> bytes:
    try:
        return to_json(value)
    except (PydanticSerializationError, UnicodeEncodeError):
        return to_json(fix_surrogates(value))


def as_text(value: Any) -> str:
    """Returns JSON text with the spacing that models see in their training data."""
    return json.dumps(value, ensure_ascii=False)


def decode(text: str) -> Any:
    """Parses JSON or raises `ValueError`. Lone surrogates stay, since the next event may complete them."""
    try:
        return from_json(text, allow_inf_nan=False)
    except (ValueError, TypeError):
        value, rest = decode_first(text)
    if rest:
        raise ValueError("text follows the JSON value")
    return value


def decode_first(text: str) -> tuple[Any, str]:
    """Returns the JSON value that `text` starts with, and the rest of the text. Raises `ValueError`."""
    text = text.strip()
    if "recursion limit" in _parse_error(text):
        raise ValueError("the JSON is nested too deeply")
    try:
        value, end = _tolerant.raw_decode(text)
    except RecursionError:
        raise ValueError("the JSON is nested too deeply") from None
    return value, text[end:].lstrip()


def decode_object(text: str) -> dict[str, Any] | None:
    """Returns `text` parsed and with its surrogates fixed, or None unless it is a JSON object."""
    try:
        value = decode(text)
    except ValueError:
        return None
    return fix_surrogates(value) if isinstance(value, dict) else None


def is_unterminated(text: str) -> bool:
    """Returns whether `text` is a JSON object whose only error is that it ends too early."""
    return text.lstrip().startswith("{") and _parse_error(text).startswith("EOF")


def unfenced(text: str) -> str:
    """Strips the Markdown code fence around a JSON object. Any other text is returned unchanged."""
    match = _FENCED.fullmatch(text)
    return match[1].strip() if match and decode_object(match[1]) is not None else text


def _parse_error(text: str) -> str:
    """Returns the strict parser's error message, ignoring the defects that `decode` tolerates."""
    try:
        from_json(_TOLERATED.sub(lambda match: "0" if match[0] in "dD" else " ", text))
    except ValueError as error:
        return str(error)
    return ""
