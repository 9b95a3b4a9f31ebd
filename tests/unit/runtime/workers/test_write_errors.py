"""Whether a write that raised may have happened. Each error is a real one, which its library raised."""

import asyncio
import json
import smtplib
import socket
import sqlite3
import struct
import threading
import urllib.request
from contextlib import closing

import aiohttp
import botocore.config
import botocore.session
import httpx
import pytest
import requests
from support.redis_server import free_port
from support.write_errors import (
    HASTY,
    PATIENT,
    REJECTED,
    TABLE,
    never_accepting,
    raised,
    serving,
    through_sqlalchemy,
)

from triga import ToolError
from triga.runtime.workers.write_errors import effect_of
from triga.tools.remote.source import Reported


def behind(error, outer, *, hidden=False):
    try:
        try:
            raise error
        except BaseException:
            if hidden:
                raise outer from None
            raise outer  # noqa: B904
    except BaseException as caught:
        return caught


def http_server(*answers):
    """Gives the answers in turn, and then keeps to the last."""
    left = list(answers)

    def handle(peer):
        head = b"".join(iter(peer.rfile.readline, b"\r\n")).lower()
        peer.rfile.read(int(head.partition(b"content-length:")[2].partition(b"\r")[0] or 0))
        answer = left.pop(0) if len(left) > 1 else left[0]
        if answer == "silence":
            peer.rfile.read()
        elif answer == "reset":
            peer.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            peer.connection.close()
        elif answer == "garbage":
            peer.wfile.write(b"what\r\n\r\n")
        elif answer == "cut":
            peer.wfile.write(b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n9\r\n{")
        elif answer != "hang-up":
            headers = "Location: /made\r\nConnection: close\r\nContent-Length: 2"
            peer.wfile.write(f"HTTP/1.1 {answer} X\r\n{headers}\r\n\r\nOK".encode())

    return serving(handle)


def by_httpx(url, timeout):
    httpx.post(url, timeout=timeout, verify=False, trust_env=False).raise_for_status().json()


def by_async_httpx(url, timeout):
    async def post():
        async with httpx.AsyncClient(timeout=timeout, verify=False, trust_env=False) as client:
            (await client.post(url)).raise_for_status().json()

    asyncio.run(post())


def by_requests(url, timeout):
    response = requests.post(url, timeout=timeout, proxies={"http": ""})
    response.raise_for_status()
    response.json()


def by_aiohttp(url, timeout):
    async def post():
        limits = aiohttp.ClientTimeout(sock_connect=timeout, sock_read=timeout)
        async with aiohttp.ClientSession(timeout=limits) as session:
            response = await session.post(url)
            response.raise_for_status()
            await response.json()

    asyncio.run(post())


def by_urllib(url, timeout):
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url, b"", timeout) as response:
        json.loads(response.read())


AWS = botocore.session.Session()


def by_botocore(url, timeout, attempts=1):
    retries = {"total_max_attempts": attempts}
    config = botocore.config.Config(
        connect_timeout=timeout, read_timeout=timeout, retries=retries, proxies={}, defaults_mode="legacy"
    )
    keys = {"aws_access_key_id": "a", "aws_secret_access_key": "b"}
    client = AWS.create_client("sqs", "us-east-1", endpoint_url=url, config=config, **keys)
    client.send_message(QueueUrl=url, MessageBody="pay")["MessageId"]


CLIENTS = [by_httpx, by_async_httpx, by_requests, by_aiohttp, by_urllib, by_botocore]
ANSWERS = {
    **dict.fromkeys([400, 404, 409, 429], "none"),
    **dict.fromkeys([408, 500, 503, 504, "hang-up", "reset", "silence", "cut", "garbage"], "unknown"),
    200: "possible",
}


@pytest.mark.parametrize("post", CLIENTS)
def test_an_http_write_is_clean_only_if_it_was_refused(post):
    effects = {}
    for answer in ANSWERS:
        with http_server(answer) as port:
            error = raised(post, f"http://127.0.0.1:{port}", 0.2 if answer == "silence" else PATIENT)
        effects[answer] = effect_of(error)
        if effects[answer] != "possible":
            assert effect_of(behind(error, ToolError("No."), hidden=True)) == effects[answer]
    assert effects == ANSWERS


@pytest.mark.parametrize("post", CLIENTS)
def test_a_connection_that_was_never_made_is_clean_unless_an_earlier_one_leaves_doubt(post):
    def post_again(url, timeout):
        try:
            raise TimeoutError
        except TimeoutError:
            post(url, timeout)

    with never_accepting() as full:
        for port, timeout in [(free_port(), PATIENT), (full, HASTY)]:
            assert effect_of(raised(post, f"http://127.0.0.1:{port}", timeout)) == "none"
            assert effect_of(raised(post_again, f"http://127.0.0.1:{port}", timeout)) == "unknown"


@pytest.mark.parametrize("post", CLIENTS)
def test_a_name_that_does_not_resolve_is_clean(post, monkeypatch):
    def fail(*args, **kwargs):
        raise socket.gaierror(socket.EAI_NONAME, "Name or service not known")

    url = f"http://localhost:{free_port()}"
    monkeypatch.setattr(socket, "getaddrinfo", fail)
    monkeypatch.setattr(aiohttp.connector, "DefaultResolver", aiohttp.ThreadedResolver)
    assert effect_of(raised(post, url, PATIENT)) == "none"


def test_a_refusal_after_a_redirect_or_a_retry_is_not_clean():
    for post in (by_httpx, by_requests, by_aiohttp):
        with http_server(303, 404) as port:
            assert effect_of(raised(post, f"http://127.0.0.1:{port}", PATIENT)) == "possible"
    with http_server(500, 400) as port:
        assert effect_of(raised(by_botocore, f"http://127.0.0.1:{port}", PATIENT, attempts=2)) == "possible"


def test_a_refused_connection_is_not_clean_where_the_client_has_hidden_its_earlier_attempts():
    def take_one_and_stop(server):
        with server, server.accept()[0] as peer:
            server.close()
            peer.recv(65536)

    server = socket.create_server(("127.0.0.1", 0))
    url = f"http://127.0.0.1:{server.getsockname()[1]}"
    threading.Thread(target=take_one_and_stop, args=[server]).start()
    error = raised(by_botocore, url, PATIENT, attempts=2)
    assert (type(error).__name__, effect_of(error)) == ("EndpointConnectionError", "possible")


@pytest.mark.parametrize(
    ("stage", "reply", "effect"),
    [
        (b"MAIL", b"550 no", "none"),
        (b"RCPT", b"550 no", "none"),
        (b".", b"554 spam", "none"),
        (b".", None, "unknown"),
        (b"QUIT", b"421 busy", "possible"),
    ],
)
def test_mail(stage, reply, effect):
    def handle(peer):
        peer.wfile.write(b"220 hello\r\n")
        for line in peer.rfile:
            word = line.strip()[:4].upper()
            if word == stage and reply is None:
                return
            usual = {b"DATA": b"354 go on", b"QUIT": b"221 bye"}.get(word, b"250 ok")
            if word != b"TEXT":
                peer.wfile.write((reply if word == stage else usual) + b"\r\n")

    def send(port):
        with smtplib.SMTP("127.0.0.1", port, "localhost") as server:
            server.sendmail("a@example.com", "b@example.com", "text")

    with serving(handle) as port:
        assert effect_of(raised(send, port)) == effect
    assert effect_of(raised(send, free_port())) == "none"


def test_sqlite():
    with closing(sqlite3.connect(":memory:")) as connection:
        connection.execute(TABLE)
        for statement in REJECTED:
            assert effect_of(raised(connection.execute, statement)) == "none"
            assert effect_of(raised(through_sqlalchemy, "sqlite://", TABLE, statement)) == "none"


def test_a_tool_error_is_believed_unless_its_cause_leaves_doubt():
    assert effect_of(ToolError("No such order.")) == "none"
    assert effect_of(behind(KeyError("A-1"), ToolError("No such order."), hidden=True)) == "none"
    assert effect_of(behind(ConnectionRefusedError(), ToolError("The bank is away."))) == "none"
    assert effect_of(behind(KeyError("receipt"), ToolError("The bank failed."))) == "possible"
    assert effect_of(Reported("Error executing tool pay: timed out")) == "possible"
    assert effect_of(behind(raised(json.loads, "OK"), ToolError("The bank failed."))) == "possible"
    assert effect_of(behind(TimeoutError(), ToolError("The bank failed."), hidden=True)) == "unknown"
    assert effect_of(ToolError("It was made, but is too large.", code="result_too_large")) == "possible"


def test_chains_and_groups():
    refused = ConnectionRefusedError()
    assert effect_of(KeyError("id")) == "possible"
    assert effect_of(behind(refused, KeyError("id"))) == "possible"
    assert effect_of(ExceptionGroup("", [refused, ToolError("No.")])) == "none"
    assert effect_of(ExceptionGroup("", [refused, KeyError("id")])) == "possible"
    assert effect_of(ExceptionGroup("", [refused, ExceptionGroup("", [BrokenPipeError()])])) == "unknown"
    first, second = ValueError(), ValueError()
    first.__cause__, second.__cause__ = second, first
    assert effect_of(first) == "possible"
