"""Finds the HTTP proxy that the environment names for a URL."""

import ipaddress
import urllib.request
from contextlib import suppress

import httpx

from ..errors import DefinitionError


def proxy_for(url: httpx.URL) -> httpx.Proxy | None:
    """Returns the proxy for `url`. Loopback gets none, since a proxy could not reach it."""
    local = url.host == "localhost"
    with suppress(ValueError):
        local = ipaddress.ip_address(url.host).is_loopback
    proxies = urllib.request.getproxies()
    proxy = proxies.get(url.scheme) or proxies.get("all")
    if not proxy or local or urllib.request.proxy_bypass(url.netloc.decode()):
        return None
    proxy = proxy if "://" in proxy else f"http://{proxy}"
    if not proxy.lower().startswith(("http://", "https://")):
        raise DefinitionError(
            f"The proxy for {url.host} is not an HTTP proxy. "
            f"Name one in {url.scheme.upper()}_PROXY, or add the host to NO_PROXY."
        )
    return httpx.Proxy(proxy)
