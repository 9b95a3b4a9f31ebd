"""Secrets that lie beside the files, and the tokens by which their holder acts as anyone."""

import base64
import contextlib
import hmac
import secrets
from io import BytesIO

from ...tools.blobs import Blobs
from ...tools.identity import Identity

_PREFIX = "trgo_"


def folder_secret(blobs: Blobs, name: str) -> bytes:
    """It is made at its first use. Of two processes that make it at once, both get the first one's."""
    with contextlib.suppress(FileNotFoundError):
        return blobs.read(f"{name}-key")
    blobs.write(f"{name}-key", BytesIO(secrets.token_hex(32).encode()), unless_there=True)
    return blobs.read(f"{name}-key")


def owner_token(secret: bytes, identity: Identity) -> str:
    claim = base64.urlsafe_b64encode(identity.model_dump_json().encode()).decode().rstrip("=")
    return f"{_PREFIX}{claim}.{_signature(secret, claim)}"


def identity_in(secret: bytes, token: str) -> Identity | None:
    if not token.startswith(_PREFIX) or not token.isascii():
        return None
    claim, _, signature = token.removeprefix(_PREFIX).partition(".")
    if not hmac.compare_digest(signature, _signature(secret, claim)):
        return None
    return Identity.model_validate_json(base64.urlsafe_b64decode(f"{claim}=="))


def _signature(secret: bytes, claim: str) -> str:
    return hmac.digest(secret, claim.encode(), "sha256").hex()
