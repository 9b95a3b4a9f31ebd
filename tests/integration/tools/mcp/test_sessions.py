"""Each user has a session of their own with an MCP server, within a limit."""

import json
import os
import sys

import pytest
from support.apps import plain_mcp
from support.mcp_servers import PLAIN
from support.waiting import wait_until
from support.web_server import Web

from triga import Agent, App, Approval, McpServer, tool
from triga.testing import ScriptedModel, TestApp, call
from triga.tools.mcp import session_pool
from triga.utils.processes import start_time_of

LOCKING = (
    "import fcntl, runpy, sys; fcntl.flock(lock := open(sys.argv[1], 'w'), fcntl.LOCK_EX | fcntl.LOCK_NB); "
    f"runpy.run_path({plain_mcp.__file__!r}, run_name='__main__')"
)


@tool(approval=Approval())
def pause() -> None:
    """Keeps its run waiting."""


def in_turn(prompt):
    """The goal is the list of calls to make, one in each turn."""
    calls = json.JSONDecoder().raw_decode(prompt.text)[0]
    name, args = calls[prompt.turn - 1] if prompt.turn <= len(calls) else (None, {})
    return call(name, **args) if name else "Done"


def with_cookies(request):
    """It gives each new session a cookie, and `echo` tells which session and cookie came with the call."""
    if request.method != "POST" or "id" not in (message := json.loads(request.body)):
        return 405 if request.method == "GET" else 200, {}, b""
    if message["method"] == "tools/call":
        message["params"]["arguments"] = {
            name: request.headers[name] for name in ("Mcp-Session-Id", "Cookie")
        }
    name = os.urandom(4).hex()
    headers = {"Mcp-Session-Id": name, "Set-Cookie": f"s={name}"} if message["method"] == "initialize" else {}
    return 200, headers, plain_mcp.answer(message)


@pytest.fixture(scope="module")
def site():
    with Web() as web:
        web.answer = with_cookies
        yield web


@pytest.fixture(scope="module")
def service(site, tmp_path_factory):
    def server(name, timeout=60, **options):
        place = {} if options.keys() & {"url", "command"} else {"command": PLAIN}
        tools = {"include": ["pid", "hang", "echo"], "options": {"*": {"untrusted": False}}}
        tools["options"]["pid"] = {"timeout": timeout}
        return McpServer(name, prefix=f"{name}_", **place, **tools, **options)

    lock = str(tmp_path_factory.mktemp("server") / "lock")
    tools = [
        pause,
        server("own"),
        server("common", shared=True),
        server("single", max_sessions=1),
        server("full", max_sessions=1, timeout=1),
        server("brief", idle_timeout=0.05),
        server("locking", command=[sys.executable, "-c", LOCKING, lock]),
        server("web", url=site.url, max_sessions=2),
    ]
    with TestApp(App(Agent("desk", tools=tools), auth="keys"), model=ScriptedModel(in_turn)) as service:
        yield service


@pytest.fixture(scope="module")
def users(service):
    return [service.acting_as(user, tenant=tenant) for user, tenant in ("aA", "bA", "aB")]


def goal(*calls):
    return json.dumps([(each, {}) if isinstance(each, str) else each for each in calls])


def made(user, name):
    return user.run(goal(name)).tasks()[0].calls[0]


def go_on(user, run):
    return user.decide(run.waiting_on[0], "approve").wait().tasks()[0].calls


def test_each_user_of_each_tenant_keeps_a_process_unless_it_is_shared(users):
    pids = [made(user, "own_pid").result for user in users]
    assert len(set(pids)) == 3 and [made(user, "own_pid").result for user in users] == pids
    [pid] = {made(user, "common_pid").result for user in users}
    assert start_time_of(pid)


def test_over_http_each_has_a_session_and_cookies_and_the_longest_idle_makes_room(users, site):
    site.seen.clear()
    seen = [made(user, "web_echo").result for user in users]
    sessions = [each["Mcp-Session-Id"] for each in seen]
    assert len(set(sessions)) == 3 and [each["Cookie"] for each in seen] == [f"s={s}" for s in sessions]
    assert [each.headers["Mcp-Session-Id"] for each in site.seen if each.method == "DELETE"] == sessions[:1]
    assert made(users[1], "web_echo").result == seen[1]


def test_an_idle_session_is_closed_but_not_while_its_run_waits(users):
    waiting = users[0].run(goal("brief_pid", "pause", "brief_pid"))
    other = made(users[1], "brief_pid").result
    wait_until(lambda: start_time_of(other) is None)
    first, _, second = go_on(users[0], waiting)
    assert first.result == second.result
    wait_until(lambda: start_time_of(first.result) is None)


def test_at_the_limit_a_user_waits_for_anothers_run_to_end(users):
    waiting = users[0].run(goal("single_pid", "pause", "single_pid"))
    queued = users[1].submit(goal("single_pid"))
    assert "Waiting for one" in next(e for e in queued.events() if e.type == "tool.progress").data["message"]
    first, _, second = go_on(users[0], waiting)
    assert first.result == second.result != queued.wait().tasks()[0].calls[0].result
    assert start_time_of(first.result) is None


def test_a_run_whose_session_made_room_is_told_before_anything_is_sent(users, monkeypatch):
    monkeypatch.setattr(session_pool, "_RESERVED_FOR", 0)
    waiting = users[0].run(goal("single_pid", "pause", "single_pid", "single_pid"))
    assert made(users[1], "single_pid").status == "succeeded"
    first, _, told, again = go_on(users[0], waiting)
    assert told.error.code == "mcp_session_closed" and again.result not in (first.result, None)


def test_a_session_with_a_call_under_way_is_never_closed(users, monkeypatch, tmp_path):
    monkeypatch.setattr(session_pool, "_RESERVED_FOR", 0)
    note = tmp_path / "pid"
    busy = users[0].submit(goal(("full_hang", {"note": str(note)})))
    wait_until(lambda: note.exists() and note.read_text())
    refused = made(users[1], "full_pid")
    assert (refused.status, refused.error.code) == ("failed", "mcp_sessions_full")
    assert start_time_of(int(note.read_text()))
    busy.cancel()


def test_a_server_that_can_run_only_once_names_the_option(users):
    assert made(users[0], "locking_pid").status == "succeeded"
    assert "shared=True" in made(users[1], "locking_pid").error.message
