import asyncio
import json
import os
import pickle
import secrets
import subprocess
import sys

import pytest
from support.apps import plain_mcp
from support.remote_tools import KEY, MODEL, make, one
from support.waiting import wait_until
from support.web_server import Web

from triga import Agent, App, DefinitionError, McpServer
from triga.control_plane.shipping.loading import AppPackage, load_blueprint
from triga.testing import TestApp
from triga.utils.processes import birth_of

PLAIN = [sys.executable, plain_mcp.__file__]
TRUSTED = {"*": {"untrusted": False}}


def speak_mcp(web):
    web.session = "first"

    def answer(request):
        if request.method != "POST":
            return 405, {}, b""
        if request.headers.get("Mcp-Session-Id", web.session) != web.session:
            return 404, {}, b""
        if "id" not in (message := json.loads(request.body)):
            return 202, {}, b""
        if message.get("params", {}).get("name") == "die":
            return web.on_die
        return 200, {"Mcp-Session-Id": web.session}, plain_mcp.answer(message)

    web.answer = answer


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


def test_hints_count_only_when_trusted_and_a_remote_reference_is_skipped():
    wary, trusting = (McpServer("plain", command=PLAIN, trust_hints=trust) for trust in (False, True))
    assert {tool.options.effect for tool in wary.as_tools()} == {"write"}
    assert [tool.name for tool in trusting.as_tools() if tool.options.effect == "read"] == ["echo"]
    assert "never fetched" in wary.skipped["far"]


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
    wait_until(lambda: birth_of(first) is None)
    assert one(client, "pid").result not in (first, None)


def test_a_write_whose_server_is_lost_has_an_unknown_outcome(client):
    run, [made] = make(client, ("die", {}))
    assert made.status == "unknown" and "no answer from" in run.waiting_on[0].reason
    assert one(client, "pid").status == "succeeded"


def test_a_hung_server_is_replaced(client, tmp_path):
    stuck = one(client, "pid").result
    assert one(client, "hang", note=str(tmp_path / "pid")).error.code == "tool_timeout"
    assert one(client, "pid").result not in (stuck, None)
    wait_until(lambda: birth_of(stuck) is None)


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


def test_an_app_starts_again_as_the_same_version_while_its_server_is_down():
    def version(name):
        return App(Agent("user", tools=[McpServer(name, url=web.url)]))._blueprint.version

    with Web() as web:
        speak_mcp(web)
        before = version("known")
    assert version("known") == before
    with pytest.raises(DefinitionError, match="cannot be listed"):
        version("never_seen")


def test_a_key_in_the_url_stays_hidden_however_many_tokens_follow_it(web):
    server = McpServer("web", url=f"{web.url}?key={KEY}", headers={"X-Key": secrets.token_hex})
    credentials = server._credentials

    async def read_many():
        for _ in range(600):
            await credentials.read("headers")

    asyncio.run(read_many())
    assert credentials.hide(KEY) == "[credential]"


def test_a_server_on_this_machine_is_not_called_through_a_proxy(site, proxy):
    assert McpServer("near", url=site.url, headers={"X-Key": KEY}).as_tools()
    assert proxy.seen == []


def test_no_part_of_a_key_is_quoted_from_an_answer_that_is_no_message(web, caplog):
    web.answer = lambda request: (200, {}, {"key": request.headers["X-Key"], "more": "x" * 100})
    with pytest.raises(DefinitionError, match="could not be read") as raised:
        McpServer("garbled", url=web.url, headers={"X-Key": KEY * 3}).as_tools()
    assert KEY[:8] not in f"{raised.value}{caplog.text}"


def test_a_server_that_cannot_start_is_quoted_without_its_key():
    command = [sys.executable, "-c", "import os; raise SystemExit('No use: ' + os.environ['KEY'])"]
    with pytest.raises(DefinitionError, match=r"No use: \[credential\]"):
        Agent("user", tools=[McpServer("broken", command=command, env={"KEY": KEY})])


def test_a_worker_is_sent_the_listing_and_imports_no_sdk(tmp_path):
    (path := tmp_path / "listed_app.py").write_text(
        "from triga import Agent, App, McpServer\n"
        f"app = App(Agent('a', tools=[McpServer('p', command={PLAIN})]))"
    )
    blueprint = load_blueprint(str(path))
    script = (
        "import pickle, sys\n"
        "for parcel in pickle.load(sys.stdin.buffer): print(parcel.open(None).code_digest)\n"
        "print({'mcp', 'jsonschema'} & set(sys.modules))"
    )
    packages = pickle.dumps([AppPackage.of(blueprint, address) for address in (str(path), None)])
    said = subprocess.check_output([sys.executable, "-c", script], input=packages)
    assert said.decode().split() == [blueprint.code_digest, blueprint.code_digest, "set()"]


def test_a_busy_server_ends_with_its_killed_worker(tmp_path):
    note = tmp_path / "pid"
    script = f"""
import asyncio
from triga import Context, McpServer
[hang] = McpServer("p", command={PLAIN}, include=["hang"]).as_tools()
context = Context(run_id="r", trace_id="t", idempotency_key="k", files=None, usage=None)
asyncio.run(hang.function({{"note": "{note}"}}, context))
"""
    with subprocess.Popen([sys.executable, "-c", script]) as worker:
        wait_until(lambda: worker.poll() is not None or (note.exists() and note.read_text()))
        worker.kill()
    wait_until(lambda: birth_of(int(note.read_text())) is None)
