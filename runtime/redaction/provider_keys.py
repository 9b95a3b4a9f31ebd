"""The provider keys that this process has read, so that it can keep them out of all that it writes."""

import json
from urllib.parse import quote

from ...secrecy.masking import remember

_SHORTEST = 16  # local servers are given stand-ins such as "ollama", which are also ordinary words

# Replaced and never changed, since other threads read it.
_held: frozenset[str] = frozenset()


def hold(key: str) -> None:
    global _held
    if len(key := key.strip()) >= _SHORTEST and key not in _held:
        _held |= {key, json.dumps(key)[1:-1], quote(key, safe="")}
        remember(key)


def held_keys() -> frozenset[str]:
    return _held


def without_keys(text: str) -> str:
    for key in _held:
        text = text.replace(key, "[key]")
    return text
