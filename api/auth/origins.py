"""Refuses a request that a foreign page made a browser send, or that a proxy passed off as a local one."""

from urllib.parse import urlsplit

from fastapi import Request

from ...errors import Forbidden
from ...runtime.settings import Settings
from ..sockets import is_loopback

_OF_PROXIES = ("forwarded", "via", "x-forwarded", "x-original-", "x-envoy-", "x-real-ip", "x-client-ip")
_OF_NETWORKS = ("cf-connecting-ip", "true-client-ip", "fastly-client-ip", "fly-client-ip")


def check_is_from_this_machine(request: Request) -> None:
    """A web page can make a browser call loopback, and by DNS rebinding read the answer."""
    host, origin = request.headers.get("host", ""), request.headers.get("origin")
    try:
        is_own = is_loopback(urlsplit(f"//{host}").hostname) and origin in (None, f"http://{host}")
    except ValueError:
        is_own = False
    is_relayed = any(name.startswith(_OF_PROXIES + _OF_NETWORKS) for name in request.headers)
    # Serve's proxy may listen on any address, whatever Triga would allow.
    if is_relayed or not (is_own and request.client and is_loopback(request.client.host)):
        raise Forbidden(
            "This service has no auth, so it answers only to localhost, and to no proxy or other site's "
            "page. To reach it from elsewhere, give the App an auth.",
            code="foreign_host",
        )


def check_is_no_foreign_page(request: Request, settings: Settings, *, is_socket: bool) -> None:
    """A browser adds its user's cookies to a form or a WebSocket of any page, and asks nobody first.

    It does ask before it sends a page's own Authorization header, which a WebSocket cannot have.
    """
    acts = request.method not in ("GET", "HEAD") or "cancel_on_disconnect" in request.query_params
    has_token = request.headers.get("authorization", "").lower().startswith("bearer ")
    is_vouched_for = has_token and not (is_socket and request.cookies)
    if (acts or is_socket) and not is_vouched_for and _is_foreign(request, settings):
        raise Forbidden(
            "Another site's page may act only by a bearer token, and open a WebSocket only with no cookie. "
            "If the page is yours, add its origin to TRIGA_ALLOWED_ORIGINS.",
            code="foreign_host",
        )


def _is_foreign(request: Request, settings: Settings) -> bool:
    """Over plain HTTP a browser sends no Sec-Fetch-Site, and with a GET no Origin."""
    headers = request.headers
    page = _origin_of(headers.get("origin") or headers.get("referer", ""))
    if page and page in map(_origin_of, [settings.public_url, *settings.allowed_origins.split(",")]):
        return False
    if site := headers.get("sec-fetch-site"):  # it holds also where a proxy has rewritten Host
        return site not in ("same-origin", "none")
    return bool(page) and page.partition("://")[2] != headers.get("host", "").lower()


def _origin_of(url: str) -> str:
    return "/".join(url.strip().lower().split("/")[:3])
