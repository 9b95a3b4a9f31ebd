"""Nothing more is sent once a caller's credentials have ended. The model is scripted."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest
from support.waiting import wait_until
from websockets.exceptions import ConnectionClosed
from websockets.sync.client import connect

from triga import Agent, App, Identity, call, tool
from triga.api.auth import middleware
from triga.testing import ScriptedModel, TestApp

reached, released = threading.Event(), threading.Event()
signed_in = {}


@tool(effect="read")
def hold() -> str:
    reached.set()
    released.wait(60)
    return "PRIVATE"


def by_session(request):
    return signed_in.get(request.headers.get("authorization"))


@pytest.fixture(scope="module")
def service():
    app = App(Agent("clerk", tools=[hold]), auth=["keys", by_session])
    with TestApp(app, model=ScriptedModel(call("hold"), "PRIVATE")) as service:
        yield service


def post(url, headers, body):
    headers = headers | {"Accept": "application/json, text/event-stream"}
    return httpx.post(url, headers=headers, json=body, trust_env=False, timeout=60).text


def events(url, headers, is_open):
    run_id = json.loads(post(f"{url}/v1/runs", headers, {"goal": "Go"}))["id"]
    with httpx.stream("GET", f"{url}/v1/runs/{run_id}/events", headers=headers, trust_env=False) as answer:
        is_open.set()
        return answer.read().decode()


def socket(url, headers, is_open):
    run_id, heard = json.loads(post(f"{url}/v1/runs", headers, {"goal": "Go"}))["id"], ""
    with connect(f"ws{url[4:]}/v1/runs/{run_id}/socket", additional_headers=headers, proxy=None) as line:
        is_open.set()
        try:
            while True:
                heard += line.recv()
        except ConnectionClosed:
            return heard


def one_request(path, body):
    def follow(url, headers, is_open):
        is_open.set()
        return post(url + path, headers, body)

    return follow


CHAT = {"model": "clerk", "messages": [{"role": "user", "content": "Go"}]}
MCP = {
    "jsonrpc": "2.0",
    "id": 1,
    "method": "tools/call",
    "params": {"name": "clerk", "arguments": {"goal": "Go"}},
}
WAYS = {
    "events": events,
    "socket": socket,
    "wait": one_request("/v1/runs?wait=60", {"goal": "Go"}),
    "chat": one_request("/v1/chat/completions", CHAT),
    "chat stream": one_request("/v1/chat/completions", CHAT | {"stream": True}),
    "mcp": one_request("/mcp", MCP),
}


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("change", ["none", "key revoked", "scope lost"])
def test_a_long_answer_stops_with_its_credentials(service, way, change):
    key = service.admin.create_key("ann")
    signed_in["Bearer session"] = Identity(user="ann", scopes=["staff"])
    headers = {"Authorization": f"Bearer {'session' if change == 'scope lost' else key.token}"}
    reached.clear()
    released.clear()
    with ThreadPoolExecutor() as threads:
        answer = threads.submit(WAYS[way], service.url, headers, is_open := threading.Event())
        assert reached.wait(60) and is_open.wait(60)
        if change == "key revoked":
            service.admin.revoke_key(key.id)
        signed_in["Bearer session"] = Identity(user="ann")
        released.set()
        assert ("PRIVATE" in answer.result()) == (change == "none")


def test_a_body_that_was_held_back_does_not_act_by_a_key_that_has_ended(service, monkeypatch):
    monkeypatch.setattr(middleware, "_SLOW_BODY", 0)
    key, api_keys = service.admin.create_key("op", scopes=["operator"]), service._stack.store.api_keys

    def body():
        yield b'{"user": '
        wait_until(lambda: key.id in api_keys._cache)
        service.admin.revoke_key(key.id)
        yield b'"late"}'

    headers = {"Authorization": f"Bearer {key.token}", "Content-Type": "application/json"}
    answer = httpx.post(f"{service.url}/v1/keys", content=body(), headers=headers, trust_env=False)
    assert answer.status_code == 401 and "late" not in [each.user for each in service.admin.api_keys()]
