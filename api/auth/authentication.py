"""Finds out who sent a request."""

import asyncio
import logging
from typing import Any

from fastapi import Request

from ...errors import Forbidden, Unavailable
from ...runtime.store.folder_secrets import identity_in
from ...secrecy.masking import hiding
from ...secrecy.patterns import is_credential
from ...tools.identity import Identity
from ...utils.threads import consult
from ..service import Service
from .oidc import Oidc, Verifier

log = logging.getLogger(__name__)

_PATIENCE = 10


class Authenticator:
    def __init__(self, service: Service, *, is_private: bool) -> None:
        """A private API takes only the owner's token and the keys that the owner has made.

        An app's own ways may rely on a gateway in front, which such an API does not have.
        """
        self._service = service
        ways = ["keys"] if is_private or not service.blueprint else service.blueprint.auth
        providers = [way for way in ways if isinstance(way, Oidc)]
        self._ways = [Verifier(way, providers) if isinstance(way, Oidc) else way for way in ways]
        self.is_open = not ways
        """Whether a caller with no credentials is the local user."""

    def owner_in(self, request: Request) -> Identity | None:
        """Returns whom the data folder's owner acts as, if the request bears their token."""
        token = _token_in(request)
        return identity_in(self._service.store.secret("owner"), token) if token else None

    async def identify(self, request: Request) -> Identity:
        """Tries the app's ways in order."""
        token = _token_in(request)
        for way in self._ways:
            if way == "keys":
                found = token and await self._service.ask(self._service.store.api_keys.identify(token))
            elif isinstance(way, Verifier):
                found = token and await way.identify(token)
            else:
                found = await _ask_the_app(way, request)
            if found:
                return found
        said = "The credentials are not valid" if token else "This service needs credentials"
        raise Forbidden(
            f"{said}. Send `Authorization: Bearer TOKEN`, or set TRIGA_TOKEN. `triga keys create` makes one.",
            code="unauthorized",
        )

    async def confirm(self, request: Request, caller: Identity) -> None:
        """Raises unless the request's credentials still give all that they gave when it began."""
        now = await self.identify(request)
        if (now.tenant, now.user) != (caller.tenant, caller.user) or not all(map(now.has, caller.scopes)):
            raise Forbidden("The caller's rights have changed. Connect again.", code="unauthorized")


def _token_in(request: Request) -> str:
    scheme, _, token = request.headers.get("authorization", "").partition(" ")
    return token.strip() if scheme.lower() == "bearer" else ""


async def _ask_the_app(function: Any, request: Request) -> Identity | None:
    # Its error may quote what the caller sent, which is often a token of no telling form.
    sent = [*request.headers.items(), *request.query_params.items()]
    with hiding(value for name, value in sent if is_credential(name, value)):
        try:
            async with asyncio.timeout(_PATIENCE):
                found = await consult(function, request)
            if not isinstance(found, Identity | None):
                raise TypeError(f"auth must return an Identity or None, not {type(found).__name__}")
        except Forbidden:
            raise
        except Exception:
            log.exception("The app's auth function failed")
            raise Unavailable("The credentials could not be checked.", code="auth_unavailable") from None
    return found
