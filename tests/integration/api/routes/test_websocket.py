"""A run's events and commands over a WebSocket. The model is scripted."""

import json
from unittest.mock import AsyncMock

import pytest
from support.apps.front_desk_app import desk, gates
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect

from triga.api.service import Service
from triga.testing import TestApp

ANN = {"Authorization": "Bearer ann"}


@pytest.fixture
def ann(service):
    return service.acting_as("ann")


def socket_of(client, run, query="", headers=ANN, **options):
    url = f"{client.url.replace('http', 'ws')}/v1/runs/{run.id}/socket{query}"
    return connect(url, additional_headers=headers, proxy=None, **options)


def read_to(socket, *kinds):
    return next(message for message in map(json.loads, socket) if message["type"] in kinds)


def test_it_gives_the_numbered_events_of_sse_and_resumes(ann):
    run = ann.run("Hello")
    events = [event.model_dump(mode="json") for event in run.events()]
    with socket_of(ann, run) as whole, socket_of(ann, run, "?after=3") as rest:
        assert list(map(json.loads, whole)) == events and list(map(json.loads, rest)) == events[3:]
        assert whole.close_code == 1000


def test_it_takes_a_decision_and_says_what_is_wrong_with_one(ann):
    run = ann.submit("pay Di")
    with socket_of(ann, run) as socket:
        order = {"type": "decide", "decision": read_to(socket, "decision.opened")["data"]["decision"]}
        for wrong, phrase in (
            ("{", "Invalid JSON"),
            (json.dumps(order | {"answer": "yes"}), "approve, deny"),
        ):
            socket.send(wrong)
            assert phrase in read_to(socket, "refused")["detail"]
        socket.send(json.dumps(order | {"answer": "approve", "value": {"to": "Ed"}}))
        assert {"accepted", "run.finished"} <= {json.loads(message)["type"] for message in socket}
    assert run.wait().output.startswith("Result: paid Ed")


@pytest.mark.parametrize("by_leaving", [False, True])
def test_it_cancels(ann, by_leaving):
    run = ann.submit(f"hold socket-{by_leaving}")
    with socket_of(ann, run, f"?cancel_on_disconnect={by_leaving}") as socket:
        read_to(socket, "tool.started")
        if not by_leaving:
            socket.send('{"type": "cancel"}')
            assert "accepted" in {json.loads(message)["type"] for message in socket}
    assert run.wait().status == "cancelled"
    gates[f"socket-{by_leaving}"].set()


def test_a_browser_gives_its_token_as_a_subprotocol(ann):
    offered = {"subprotocols": ["triga", "bearer.ann"], "origin": "https://shop.example"}
    with socket_of(ann, ann.run("Hello"), headers={}, **offered) as socket:
        assert socket.subprotocol == "triga" and read_to(socket, "run.finished")


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({}, 401),
        ({"Authorization": "Bearer bo"}, 404),
        ({"Cookie": "user=ann", "Origin": "https://other.example"}, 403),
    ],
)
def test_only_the_owner_gets_in(ann, headers, status):
    with pytest.raises(InvalidStatus) as refused, socket_of(ann, ann.run("Hello"), headers=headers):
        pass
    assert refused.value.response.status_code == status


def test_an_unknown_query_parameter_is_refused(ann):
    with pytest.raises(InvalidStatus) as refused, socket_of(ann, ann.run("Hello"), "?since=3"):
        pass
    assert refused.value.response.status_code == 422


def test_an_open_socket_takes_no_command_once_its_key_is_revoked(monkeypatch):
    # The stream checks the key too, and could close the socket before the order's own check is reached.
    monkeypatch.setattr(Service, "_confirm_patiently", AsyncMock())
    with TestApp(desk(auth="keys")) as service:
        key, run = service.admin.create_key("ann"), service.acting_as("ann").run("pay Flo")
        with socket_of(service, run, headers={"Authorization": f"Bearer {key.token}"}) as socket:
            service.admin.revoke_key(key.id)
            socket.send(json.dumps({"type": "decide", "decision": run.waiting_on[0].id, "answer": "approve"}))
            assert read_to(socket, "accepted", "refused").get("code") == "unauthorized"
        assert run.wait(0).status == "waiting"
