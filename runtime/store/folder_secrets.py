"""Secrets that are kept in the file store, and the owner tokens with which their holder can act as anyone."""

import base64
import contextlib
import hmac
import secrets
from io import BytesIO

from ...tools.blobs import Blobs
from ...tools.identity import Identity

_PREFIX = "trgo_"


def random_value(blobs: Blobs, name: str, size: int) -> bytes:
    """Reads a random value, creating it at first use. Processes that race to create it get the same one."""
    with contextlib.suppress(FileNotFoundError):
        return blobs.read(name)
    blobs.write(name, BytesIO(secrets.token_hex(size).encode()), unless_there=True)
    return blobs.read(name)


def folder_secret(blobs: Blobs, name: str) -> bytes:
    return random_value(blobs, f"{name}-key", 32)


def owner_token(secret: bytes, identity: Identity) -> str:
    claim = base64.urlsafe_b64encode(identity.model_dump_json().encode()).decode().rstrip("=")
    return f"{_PREFIX}{claim}.{_signature(secret, claim)}"


def identity_in(secret: bytes, token: str) -> Identity | None:
    """Returns the identity in an owner token, or None if the token is not one or its signature is wrong."""
    if not token.startswith(_PREFIX) or not token.isascii():
        return None
    claim, _, signature = token.removeprefix(_PREFIX).partition(".")
    if not hmac.compare_digest(signature, _signature(secret, claim)):
        return None
    return Identity.model_validate_json(base64.urlsafe_b64decode(f"{claim}=="))


def _signature(secret: bytes, claim: str) -> str:
    return hmac.digest(secret, claim.encode(), "sha256").hex()
