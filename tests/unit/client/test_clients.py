"""Both clients, with no Triga service behind them."""

import socket
import threading
from contextlib import contextmanager
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest

from triga import (
    AsyncClient,
    AsyncRun,
    Client,
    RequestError,
    Run,
    Unavailable,
)


@contextmanager
def serving(handler):
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield f"127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


def public(thing):
    return {name for name in dir(thing) if not name.startswith("_")}


def test_the_two_clients_offer_the_same():
    assert public(Client) ^ public(AsyncClient) == {"close", "aclose"}
    assert public(Run) == public(AsyncRun)


@pytest.mark.parametrize(("token", "sent"), [(None, "Basic bWU6cEBzcw=="), ("key", "Bearer key")])
def test_credentials_are_sent_for_a_proxy_to_check(token, sent):
    heard = []

    class Proxy(SimpleHTTPRequestHandler):
        def do_GET(self):
            heard.append(self.headers["Authorization"])
            self.send_error(401)

    with serving(Proxy) as address, pytest.raises(RequestError, match="refused the credentials"):
        Client(f"http://me:p%40ss@{address}", token=token).get("x")
    assert heard == [sent]


def test_a_service_that_is_not_there_is_named_without_its_password():
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{unheard.getsockname()[1]}"
        with Client(f"http://me:secret@{address}") as client, pytest.raises(Unavailable) as raised:
            client.submit("Go")
    assert f"at http://{address}." in raised.value.message


@pytest.mark.parametrize("page", ["<html>", '{"hello": 1}', "[]", None])
def test_another_server_is_told_from_triga(tmp_path, page):
    (tmp_path / "v1/runs").mkdir(parents=True)
    if page:
        (tmp_path / "v1/runs/x").write_text(page)
    folder = partial(SimpleHTTPRequestHandler, directory=tmp_path)
    with serving(folder) as address, pytest.raises(Unavailable, match=r"not (as )?Triga"):
        Client(f"http://{address}").get("x")
