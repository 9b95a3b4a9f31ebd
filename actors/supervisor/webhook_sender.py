"""Sends JSON that is signed according to the Standard Webhooks specification."""

import asyncio
import base64
import hmac
import ssl
import time

from ...errors import Unavailable
from ...tools.remote.credentials import unlogged_urls

_TIMEOUT = 10


class WebhookSender:
    def __init__(self, key: bytes) -> None:
        self._key = key
        self._tls: ssl.SSLContext | None = None

    async def send(self, url: str, id: str, body: str) -> None:
        """Posts the body, and raises unless it is accepted. A redirect is not followed, and is a refusal."""
        import httpx  # imported late, since only webhooks need it

        from ...utils.proxies import proxy_for

        self._tls = self._tls or httpx.create_ssl_context()  # loading the certificates is slow
        transport = httpx.AsyncHTTPTransport(verify=self._tls, proxy=proxy_for(httpx.URL(url)))
        try:
            with unlogged_urls():
                async with (
                    asyncio.timeout(_TIMEOUT),
                    httpx.AsyncClient(timeout=None, transport=transport) as client,
                    client.stream("POST", url, content=body, headers=self._headers(id, body)) as response,
                ):
                    if not response.is_success:
                        raise Unavailable(f"The webhook answered {response.status_code}.")
        except (httpx.HTTPError, TimeoutError) as error:  # its text may quote the URL, which may hold a token
            raise Unavailable(f"The webhook gave no answer ({type(error).__name__}).") from None

    def _headers(self, id: str, body: str) -> dict[str, str]:
        now = str(int(time.time()))
        signature = hmac.digest(self._key, f"{id}.{now}.{body}".encode(), "sha256")
        return {
            "content-type": "application/json",
            "webhook-id": id,
            "webhook-timestamp": now,
            "webhook-signature": f"v1,{base64.b64encode(signature).decode()}",
        }
