"""`Oidc`: callers who bear a JWT from an OpenID Connect provider."""

import asyncio
import logging
import math
import time
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from itertools import combinations
from typing import Any
from urllib.parse import urlsplit

from ...errors import DefinitionError, Forbidden, Unavailable
from ...runtime.access import ADMIN
from ...tools.identity import DEFAULT_TENANT, EVERY_SCOPE, LOCAL, SCOPE, Identity
from ..sockets import is_loopback

log = logging.getLogger(__name__)

# Never a shared secret: a provider's public key could be passed off as one.
_ALGORITHMS = ["RS256", "RS384", "RS512", "PS256", "PS384", "PS512", "ES256", "ES384", "ES512", "EdDSA"]
_KEYS_FRESH_FOR = 300.0
_ASK_AT_MOST_EVERY = 5.0  # or made-up key IDs would turn every request into one to the provider
_LEEWAY = 30


@dataclass(frozen=True)
class Oidc:
    """Its keys are found through `issuer`'s discovery document.

    Args:
        audience: What a token's `aud` must name.
        tenant: The one tenant of all its users. It then cannot grant the installation's scope.
        tenant_claim: Where a token names its user's tenant. With neither, that is "default".
        scopes_claim: A list, or a string of scopes with spaces between.
    """

    issuer: str
    _: KW_ONLY
    audience: str
    user_claim: str = "sub"
    tenant: str | None = None
    tenant_claim: str | None = None
    scopes_claim: str = "scope"

    def __post_init__(self) -> None:
        if not _is_safe(self.issuer):
            raise DefinitionError(f"Oidc: issuer must be an https URL, not {self.issuer!r:.80}.")
        if not isinstance(self.audience, str) or not self.audience:
            raise DefinitionError("Oidc: audience must name this service, as the provider's tokens do.")
        if self.tenant is not None and (self.tenant_claim or not _is_tenant(self.tenant)):
            raise DefinitionError('Oidc: give either tenant_claim, or as tenant a name other than "local".')


def check_providers(providers: Sequence[Oidc]) -> None:
    """Two providers may each have a user "1001", so no tenant may have users of both."""
    for one, other in combinations(providers, 2):
        may_meet = _tenant_of(one) == _tenant_of(other) or not (one.tenant or other.tenant)
        if one.issuer != other.issuer and may_meet:
            raise DefinitionError(
                f"App: the users of {one.issuer} and {other.issuer} could be taken for each other. Give one "
                'a tenant of its own, as in Oidc(..., tenant="customers"). The other keeps its stored data.'
            )


class Verifier:
    def __init__(self, oidc: Oidc, providers: Sequence[Oidc]) -> None:
        """`providers` are all of the app's."""
        self._oidc = oidc
        others = (_tenant_of(each) for each in providers if each.issuer != oidc.issuer)
        self._foreign_tenants = {LOCAL.tenant, *others}
        self._keys: dict[str | None, Any] = {}
        self._asked_at = self._fetched_at = -math.inf
        self._fetching = asyncio.Lock()

    async def identify(self, token: str) -> Identity | None:
        """None if the token is not this provider's. Raises `Forbidden` if it is, and does not hold."""
        import jwt  # slow to import, and every worker imports the app

        oidc = self._oidc
        try:
            if jwt.decode(token, options={"verify_signature": False}).get("iss") != oidc.issuer:
                return None
            key_id = jwt.get_unverified_header(token).get("kid")
        except jwt.PyJWTError:
            return None
        try:
            key = await self._key(key_id)
            required: Any = {"require": ["exp"]}
            claims = jwt.decode(token, key, _ALGORITHMS, required, audience=oidc.audience, leeway=_LEEWAY)
            return self._identity(claims)
        except (jwt.PyJWTError, TypeError) as error:
            raise Forbidden(f"The token is not valid: {error}.", code="unauthorized") from None

    def _identity(self, claims: dict[str, Any]) -> Identity:
        oidc = self._oidc
        given = claims.get(oidc.scopes_claim) or []
        try:
            # A group's name may hold spaces. It is then no scope, and no reason to turn its member away.
            scopes = [s for s in (given.split() if isinstance(given, str) else given) if _is_grantable(s)]
            tenant = _tenant_of(oidc) or claims[oidc.tenant_claim or ""]
            scopes = [scope for scope in scopes if scope != ADMIN or not oidc.tenant]
            identity = Identity(user=claims[oidc.user_claim], tenant=tenant, scopes=tuple(scopes))
        except (KeyError, ValueError):
            needed = " and ".join(filter(None, (oidc.user_claim, oidc.tenant_claim)))
            raise Forbidden(f"The token must have {needed} as text.", code="unauthorized") from None
        if tenant in self._foreign_tenants:
            raise Forbidden(f"The tenant {tenant!r:.80} is not this issuer's.", code="unauthorized")
        return identity

    async def _key(self, key_id: str | None) -> Any:
        is_stale = time.monotonic() - self._fetched_at > _KEYS_FRESH_FOR
        if key_id not in self._keys or (is_stale and not self._fetching.locked()):
            async with self._fetching:
                if time.monotonic() - self._asked_at > _ASK_AT_MOST_EVERY:
                    await self._fetch()
                    self._asked_at = time.monotonic()
        if not self._keys:
            raise Unavailable("The identity provider's keys cannot be fetched.", code="auth_unavailable")
        if key_id not in self._keys:
            raise Forbidden(
                "The token is signed with a key that its issuer does not list.", code="unauthorized"
            )
        return self._keys[key_id]

    async def _fetch(self) -> None:
        """While the provider is away, the keys that it last gave stay in use."""
        import httpx
        import jwt

        issuer = self._oidc.issuer
        try:
            async with httpx.AsyncClient(timeout=5, trust_env=issuer.startswith("https")) as client:
                where = f"{issuer.rstrip('/')}/.well-known/openid-configuration"
                document = (await client.get(where)).raise_for_status().json()
                if document["issuer"] != issuer or not _is_safe(document["jwks_uri"]):
                    raise ValueError("its discovery document names another issuer, or keys without https")
                listed = (await client.get(document["jwks_uri"])).raise_for_status().json()
            keys = [key for key in jwt.PyJWKSet.from_dict(listed).keys if key.public_key_use in (None, "sig")]
        except (httpx.HTTPError, jwt.PyJWTError, ValueError, LookupError, TypeError) as error:
            log.warning("The keys of %s cannot be fetched: %s", issuer, error)
            return
        self._keys = {key.key_id: key.key for key in keys} | ({None: keys[0].key} if len(keys) == 1 else {})
        self._fetched_at = time.monotonic()


def _tenant_of(oidc: Oidc) -> str | None:
    """Returns None if each token names its own."""
    return None if oidc.tenant_claim else oidc.tenant or DEFAULT_TENANT


def _is_tenant(name: Any) -> bool:
    return isinstance(name, str) and 0 < len(name) <= 255 and name.isprintable() and name != LOCAL.tenant


def _is_grantable(scope: Any) -> bool:
    """Some providers grant whatever scope a client asks for, so none may stand for all."""
    return isinstance(scope, str) and scope != EVERY_SCOPE and bool(SCOPE.fullmatch(scope))


def _is_safe(url: Any) -> bool:
    try:
        parts = urlsplit(url)
        return bool(parts.hostname) and (
            parts.scheme == "https" or (parts.scheme == "http" and is_loopback(parts.hostname))
        )
    except (ValueError, AttributeError):
        return False
