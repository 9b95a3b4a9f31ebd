"""Finds out who calls, before any of a request's body is read."""

import asyncio
import functools
import logging
from typing import Annotated, Any
from urllib.parse import urlsplit

from fastapi import Depends, Request
from fastapi.security import HTTPBearer
from starlette.requests import HTTPConnection
from starlette.types import ASGIApp, Receive, Scope, Send

from ..errors import Forbidden, TrigaError, Unavailable
from ..runtime.folder_secrets import identity_in
from ..runtime.policy.logs import logging_with
from ..threads import consult
from ..tools.identity import LOCAL, OPERATOR, Identity
from .oidc import Oidc, Verifier
from .problems import problem_for
from .service import Service
from .sockets import is_loopback

log = logging.getLogger(__name__)

_SERVICE, _ANONYMOUS, _IDENTIFY = "triga.service", "triga.anonymous", "triga.identify"
_OPEN_TO_ALL = ("/healthz", "/readyz", "/openapi.json", "/docs", "/console")
_PAGE_FILES = ("/static-offline-docs/", "/console/")  # they hold no data, and ask for it with credentials
_PATIENCE = 10


class Door:
    def __init__(self, app: ASGIApp, service: Service) -> None:
        self._app = app
        self._service = service
        ways = service.blueprint.auth if service.blueprint else ()
        self._ways = [Verifier(way) if isinstance(way, Oidc) else way for way in ways]
        # Data that is opened without its app may be that of an app that has `auth`.
        self._is_open = service.blueprint is not None and not ways

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        blueprint = self._service.blueprint
        with logging_with(blueprint.policies.redaction if blueprint else None):
            await self._admit(scope, receive, send)

    async def _admit(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            return await self._app(scope, receive, send)
        request = _handshake_of(scope) if scope["type"] == "websocket" else Request(scope)
        path = scope["path"].removeprefix(scope.get("root_path", ""))
        try:
            if self._is_open:
                _check_is_from_this_machine(request)
            elif scope["type"] == "websocket":
                _check_is_no_foreign_page(request)
            elif request.method not in ("GET", "HEAD"):
                _check_is_no_foreign_form(request)
            if path not in _OPEN_TO_ALL and not path.startswith(_PAGE_FILES):
                scope[_SERVICE] = self._service.acting_for(await self._identify(request))
                scope[_IDENTIFY] = functools.partial(self._identify, request)
        except TrigaError as error:
            return await problem_for(error)(scope, receive, send)
        return await self._app(scope, receive, send)

    async def _identify(self, request: Request) -> Identity:
        scheme, _, token = request.headers.get("authorization", "").partition(" ")
        token = token.strip() if scheme.lower() == "bearer" else ""
        if token and (owner := identity_in(self._service.store.secret("owner"), token)):
            return owner
        request.scope[_ANONYMOUS] = self._is_open
        if self._is_open:
            return LOCAL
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
            f"{said}. Send `Authorization: Bearer TOKEN`, or set TRIGA_TOKEN.", code="unauthorized"
        )


def service_in(scope: Scope) -> Service:
    return scope[_SERVICE]


async def service_now(scope: Scope) -> Service:
    """For a connection that may have outlived its credentials."""
    return service_in(scope).acting_for(await scope[_IDENTIFY]())


def _handshake_of(scope: Scope) -> Request:
    """A browser cannot give a WebSocket a header, so its token comes as the subprotocol `bearer.TOKEN`."""
    offered = (each for each in scope.get("subprotocols", ()) if each.startswith("bearer."))
    given = [(b"authorization", f"Bearer {each.partition('.')[2]}".encode()) for each in offered]
    return Request({**scope, "type": "http", "method": "GET", "headers": [*scope["headers"], *given]})


def _check_is_no_foreign_page(request: Request) -> None:
    """Any site's page can open a WebSocket, and the browser would add its user's cookies."""
    origin = request.headers.get("origin")
    is_foreign = origin and origin.partition("://")[2] != request.headers.get("host")
    if is_foreign and (request.cookies or not _is_bearer(request)):
        raise Forbidden(
            "Another site's page may open a WebSocket only with a token and no cookie.", code="foreign_host"
        )


def _check_is_no_foreign_form(request: Request) -> None:
    """Nor does a browser ask the service before it posts a form, such as a deploy, with those cookies."""
    if request.headers.get("sec-fetch-site") == "cross-site" and request.cookies and not _is_bearer(request):
        raise Forbidden("Another site's page cannot act by a cookie. Send a token.", code="foreign_host")


def _is_bearer(request: Request) -> bool:
    return request.headers.get("authorization", "").lower().startswith("bearer ")


def has_credentials(request: Request) -> bool:
    return not request.scope.get(_ANONYMOUS)


async def _ask_the_app(function: Any, request: Request) -> Identity | None:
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


def _check_is_from_this_machine(request: Request) -> None:
    """A web page can make a browser call loopback, and by DNS rebinding read the answer."""
    host, origin = request.headers.get("host", ""), request.headers.get("origin")
    try:
        is_own = is_loopback(urlsplit(f"//{host}").hostname) and origin in (None, f"http://{host}")
    except ValueError:
        is_own = False
    # Serve's proxy may listen on any address, whatever Triga would allow.
    if not (is_own and request.client and is_loopback(request.client.host)):
        raise Forbidden(
            "This service has no auth, so it answers only to localhost, and to no other site's pages. "
            "To reach it under another name, give the App an auth.",
            code="foreign_host",
        )


class _Bearer(HTTPBearer):
    """It also puts the scheme into the OpenAPI document."""

    async def __call__(self, request: HTTPConnection) -> Any:
        return service_in(request.scope)


Served = Annotated[Service, Depends(_Bearer(scheme_name="bearer"))]
"""The service, acting for whoever has called."""


async def _as_operator(request: Request, service: Served) -> Service:
    await service.demand(OPERATOR, f"{request.method} {request.scope['route'].path}")
    return service


Operated = Annotated[Service, Depends(_as_operator)]
"""The same, for an operator alone."""
