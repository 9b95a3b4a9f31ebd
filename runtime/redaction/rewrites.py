"""Arguments that interceptors have rewritten. Only the tool may see them, so they are stored encrypted."""

import asyncio
import base64
import contextlib
import hashlib
import json
import re
from collections.abc import Callable, Iterator
from typing import Any

from ...errors import Unavailable
from ...secrecy.masking import HIDDEN, without_secret_patterns
from ...secrecy.patterns import is_credential, looks_random, names_a_secret, secret_spans, words_of
from ...tools.blobs import FILES_UNAVAILABLE
from ...tools.results import to_text

Changes = dict[str, Any]
"""The new value of each argument that was rewritten."""

_ID = re.compile("(^|_)(id|uuid|ref|reference)s?$")


class Seal:
    """Encrypts (`close`) and decrypts (`open`) rewritten arguments with the installation's key."""

    def __init__(self, secret: bytes) -> None:
        from cryptography.fernet import Fernet  # most apps rewrite nothing

        self._cipher = Fernet(base64.urlsafe_b64encode(hashlib.sha256(secret).digest()))

    @classmethod
    async def under(cls, secret_named: Callable[[str], bytes]) -> "Seal":
        """Loads the key. An outage of the file store, which holds it, delays a call and never fails it."""
        while True:
            try:
                return cls(await asyncio.to_thread(secret_named, "seal"))
            except Unavailable as error:
                if error.code != FILES_UNAVAILABLE:
                    raise
                await asyncio.sleep(1)

    def close(self, changes: Changes) -> str:
        return self._cipher.encrypt(json.dumps(changes).encode()).decode()

    def open(self, sealed: str) -> Changes | None:
        """Returns the decrypted changes, or None if they were sealed with another key."""
        from cryptography.fernet import InvalidToken

        with contextlib.suppress(InvalidToken):
            return json.loads(self._cipher.decrypt(sealed))
        return None


def comparable_args(args: dict[str, Any], changes: Changes) -> dict[str, Any]:
    """Returns the arguments as sent, with added credentials blanked: a new one makes no new call."""
    return args | _blanked(changes, "")


def without_credentials(changes: Changes) -> Changes:
    return {name: value for name, value in changes.items() if _blanked(value, name) == value}


def renewed(changes: Changes, fresh: Changes) -> Changes:
    """Returns the changes with their credentials taken from `fresh`, and all else as it was approved."""
    return {
        name: fresh[name] if name in fresh and _blanked(fresh[name], name) == _blanked(value, name) else value
        for name, value in changes.items()
    }


def secrets_added(args: dict[str, Any], changes: Changes) -> list[str]:
    """Returns the secrets that a rewrite added. A harmless value, such as a currency, is not one."""
    own = to_text(args).lower() if changes else ""
    return [secret for secret in _secrets_in(changes, "") if secret.lower() not in own]


def _blanked(value: Any, name: str) -> Any:
    if names_a_secret(name) or (isinstance(value, str) and is_credential(name, value)):
        return HIDDEN
    if isinstance(value, dict):
        return {inner: _blanked(item, inner) for inner, item in value.items()}
    if isinstance(value, list):
        return [_blanked(item, name) for item in value]
    return without_secret_patterns(value) if isinstance(value, str) else value


def _secrets_in(value: Any, name: str) -> Iterator[str]:
    if isinstance(value, dict):
        for inner, item in value.items():
            # Beneath "credentials" or "cookies", any key may hold a secret, but "region" holds a mere word.
            is_inherited = names_a_secret(name) and len(to_text(item)) >= 12
            yield from _secrets_in(item, name if is_inherited else inner)
    elif isinstance(value, list):
        for item in value:
            yield from _secrets_in(item, name)
    elif type(value) in (str, int) and is_credential(name, str(value)):
        yield str(value)
    elif isinstance(value, str):
        yield from (value[start:end] for start, end in secret_spans(value))
        if not _ID.search(words_of(name)):
            yield from filter(looks_random, re.findall(r"[\w+/~-]+=*", value, re.ASCII))
