"""The provider API keys that this process has read, so that it can keep them out of all that it writes."""

import json
from urllib.parse import quote

from ...secrecy.masking import remember

_SHORTEST = 16  # local servers are given dummy keys such as "ollama", which are also ordinary words

# The set is replaced rather than mutated, since other threads read it.
_held: frozenset[str] = frozenset()


def register_key(key: str) -> None:
    """Registers a key, with its JSON and URL encodings, as text to redact."""
    global _held
    key = key.strip()
    if len(key) >= _SHORTEST and key not in _held:
        _held |= {key, json.dumps(key)[1:-1], quote(key, safe="")}
        remember(key)


def registered_keys() -> frozenset[str]:
    return _held


def without_keys(text: str) -> str:
    for key in _held:
        text = text.replace(key, "[key]")
    return text
