"""An MCP server's tools, called from a run."""

import os
import sys

import pytest
from support.mcp_servers import PLAIN, speak_mcp
from support.remote_tools import KEY, MODEL, make, one
from support.waiting import wait_until
from support.web_server import Web

from triga import Agent, App, McpServer
from triga.testing import TestApp
from triga.utils.processes import start_time_of

TRUSTED = {"*": {"untrusted": False}}


@pytest.fixture(scope="module")
def site():
    with Web() as web:
        speak_mcp(web)
        yield web


@pytest.fixture(scope="module")
def client(site):
    with Web() as gone:
        speak_mcp(gone)
        down = McpServer("down", url=gone.url, prefix="down_", include=["pid"], options=TRUSTED)
        down.as_tools()
    options = TRUSTED | {"hang": {"effect": "read", "timeout": 2}}
    tools = [
        down,
        McpServer("plain", command=PLAIN, env={"KEY": lambda: KEY}, options=options),
        McpServer("web", url=site.url, headers={"X-Key": KEY}, prefix="web_", options=TRUSTED),
        McpServer("time", command=[sys.executable, "-m", "mcp_server_time"], trust_hints=True),
    ]
    with TestApp(App(Agent("user", tools=tools)), model=MODEL) as client:
        yield client


def test_a_third_partys_server_works_and_taints_the_task(client):
    zones = {"source_timezone": "UTC", "targetTimezone": "Asia/Tokyo", "time": "12:00"}
    run, [made] = make(client, ("convert_time", zones))
    assert made.result["time_difference"] == "+9.0h"
    assert client.runs()[0].untrusted == "a result of convert_time"
    assert run.output == "Done"


def test_arguments_are_repaired_and_validated(client):
    assert one(client, "echo", MaxCount="3").result == {"max_count": 3}
    for wrong in ({"max_count": 0}, {"max_count": True}, {"other": 1}):
        assert one(client, "echo", **wrong).error.code == "bad_arguments"


def test_a_parameter_whose_name_a_provider_would_refuse_is_shown_under_another(client):
    made = one(client, "page", _top="3", filter_id_2="a", filter_id="b")
    assert made.result == {"$top": 3, "filter[id]": "a", "filter_id": "b"}
    assert "'_top' is a required property" in one(client, "page").error.message


def test_a_key_is_hidden_and_an_image_is_a_file(client):
    assert one(client, "leak").error.message.splitlines()[0] == "Bad key [credential]"
    image = one(client, "draw").result
    assert (image["media_type"], client.download(image)) == ("image/png", b"PNG")


def test_a_server_that_died_while_idle_is_started_again(client):
    os.kill(first := one(client, "pid").result, 9)
    wait_until(lambda: start_time_of(first) is None)
    assert one(client, "pid").result not in (first, None)


def test_a_write_whose_server_is_lost_has_an_unknown_outcome(client):
    run, [made] = make(client, ("die", {}))
    assert made.status == "unknown" and "no answer from" in run.waiting_on[0].reason
    assert one(client, "pid").status == "succeeded"


def test_a_hung_server_is_replaced(client, tmp_path):
    stuck = one(client, "pid").result
    assert one(client, "hang", note=str(tmp_path / "pid")).error.code == "tool_timeout"
    assert one(client, "pid").result not in (stuck, None)
    wait_until(lambda: start_time_of(stuck) is None)


def test_a_forgotten_session_is_opened_again(client, site):
    assert one(client, "web_echo", max_count=1).result == {"max_count": 1}
    site.session = "second"
    assert one(client, "web_echo", max_count=2).result == {"max_count": 2}
    assert {request.headers["X-Key"] for request in site.seen} == {KEY}


@pytest.mark.parametrize(
    ("answer", "status"), [(None, "unknown"), (500, "unknown"), (401, "failed"), (307, "failed")]
)
def test_a_write_is_sent_once_and_to_one_host(client, site, web, answer, status):
    site.seen.clear()
    site.on_die = answer and (answer, {"Location": web.url}, b"")
    assert one(client, "web_die").status == status
    assert (sum(b'"die"' in request.body for request in site.seen), web.seen) == (1, [])


def test_a_write_is_not_sent_again_because_the_reply_to_a_ping_within_it_was_refused(web):
    speak_mcp(web)
    server, speak = McpServer("web", url=web.url, include=["die"], options=TRUSTED), web.answer

    def events():
        yield b'data: {"jsonrpc": "2.0", "id": "ping", "method": "ping"}\n\n'
        wait_until(lambda: any(b'"ping"' in request.body for request in web.answered))

    def answer(request):
        if b'"die"' in request.body:
            return 200, {"Content-Type": "text/event-stream"}, events()
        return (404, {}, b"") if b'"ping"' in request.body else speak(request)

    web.answer = answer
    with TestApp(App(Agent("user", tools=[server])), model=MODEL) as client:
        status = one(client, "die").status
    assert (sum(b'"die"' in request.body for request in web.seen), status) == (1, "unknown")


def test_an_unsent_write_and_a_huge_answer_fail_plainly(client):
    assert one(client, "down_pid").error.code == "unreachable"
    assert one(client, "web_flood").error.code == "result_too_large"
    pid = one(client, "pid").result
    assert (one(client, "flood").error.code, one(client, "pid").result) == ("result_too_large", pid)


def test_a_server_on_this_machine_is_not_called_through_a_proxy(site, proxy):
    assert McpServer("near", url=site.url, headers={"X-Key": KEY}).as_tools()
    assert proxy.seen == []
