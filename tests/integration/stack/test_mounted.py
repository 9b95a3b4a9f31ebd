"""An app inside a user's FastAPI. It is a service, so its streams and webhooks are at work too."""

import base64
import contextlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import httpx
import pytest
import uvicorn
from fastapi import FastAPI, Request
from standardwebhooks import Webhook
from support.apps.front_desk_app import desk, paid, who
from support.command_line import CommandLine
from support.redis_server import RedisServer
from support.waiting import wait_until

from triga import Client, GoalStream, RequestError, Schedule
from triga.api.sockets import listen_on, url_of

SECRET = base64.b64encode(b"s" * 32).decode()


@pytest.fixture(scope="module")
def receiver():
    """It refuses the first delivery of each notice, and always at /down."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = Webhook(SECRET).verify(
                self.rfile.read(int(self.headers["Content-Length"])), dict(self.headers)
            )
            is_taken = self.headers["webhook-id"] in server.seen and self.path != "/down"
            server.seen.add(self.headers["webhook-id"])
            server.taken += [body] * is_taken
            self.send_response(204 if is_taken else 503)
            self.end_headers()

        def log_message(self, *args):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.seen, server.taken, server.url = set(), [], f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


@contextlib.contextmanager
def serving(folder, app):
    @contextlib.asynccontextmanager
    async def lifespan(host):
        yield {"greeting": "mine"}

    host = FastAPI(lifespan=lifespan)

    @host.get("/own")
    def own(request: Request):
        return request.state.greeting

    app.mount(host, "/agents", workers="inline", data=folder / "data")
    server, socket = uvicorn.Server(uvicorn.Config(host, log_config=None)), listen_on("127.0.0.1", 0)
    url, thread = url_of(*socket.getsockname()), threading.Thread(target=server.run, args=[[socket]])
    thread.start()
    try:
        wait_until(lambda: server.started or not thread.is_alive())
        with Client(f"{url}/agents", token="ann") as client:
            yield SimpleNamespace(url=url, client=client, folder=folder)
    finally:
        server.should_exit = True
        thread.join()


@pytest.fixture(scope="module")
def theirs(tmp_path_factory, receiver):
    """Another service's Redis."""
    with RedisServer(tmp_path_factory.mktemp("redis")) as server, pytest.MonkeyPatch.context() as patch:
        patch.setenv("TRIGA_STREAM_REDIS", server.url)
        patch.setenv("TRIGA_WEBHOOK_HOSTS", f"hooks.example, {receiver.url}")
        patch.setenv("TRIGA_WEBHOOK_SECRET", SECRET)
        yield server.client


@pytest.fixture(scope="module")
def mounted(tmp_path_factory, theirs):
    triggers = [GoalStream("goals"), Schedule("yearly", "0 0 1 1 *", "Go", timezone="Asia/Tokyo")]
    with serving(tmp_path_factory.mktemp("mounted"), desk(auth=who, triggers=triggers)) as mounted:
        yield mounted


def reply_to(theirs, id, stream="goals"):
    return wait_until(lambda: next((f for _, f in theirs.xrange(f"{stream}:replies") if f["id"] == id), None))


def test_the_routes_work_under_a_prefix_beside_the_hosts_own(mounted):
    assert mounted.client.run("Hello").output == "Hello"
    with httpx.Client(base_url=mounted.url, trust_env=False) as http:
        assert http.get("/own").json() == "mine"
        assert http.get("/agents/v1/runs").status_code == 401
        assert http.get("/agents/readyz").status_code == http.get("/agents/docs").status_code == 200
        accepted = http.post("/agents/v1/runs", json={"goal": "Hi"}, headers={"Cookie": "user=bo"})
        assert http.get(accepted.headers["Location"], headers={"Cookie": "user=bo"}).json()["user"] == "bo"


def test_the_command_line_finds_it_and_lists_its_schedules(mounted):
    [schedule] = json.loads(CommandLine(mounted.folder)("schedules", "--json").out)
    assert (schedule["name"], schedule["entry"], schedule["next_at"][4:]) == (
        "yearly",
        "clerk",
        "-12-31T15:00:00Z",
    )


def test_a_webhook_hears_of_a_wait_and_of_the_end_though_another_is_down(mounted, receiver):
    mounted.client.run("Hello", webhook=f"{receiver.url}/down")
    run = mounted.client.run("pay Fi", webhook=f"{receiver.url}/hook")
    wait_until(lambda: receiver.taken)
    mounted.client.decide(run.waiting_on[0], "approve")
    wait_until(lambda: len(receiver.taken) > 1)
    heard = [
        (notice["type"], notice["data"]["status"], notice["data"]["run_id"]) for notice in receiver.taken
    ]
    assert heard == [("run.waiting", "waiting", run.id), ("run.finished", "succeeded", run.id)]


@pytest.mark.parametrize(
    "url",
    [
        "http://hooks.example/",
        "https://hooks.example.net/",
        "https://hooks.example@a.example/",
        "file:///a",
        pytest.param("https://a.example/" + "é" * 900, id="too long once it is escaped"),
    ],
)
def test_a_webhook_on_any_other_host_is_refused(mounted, url):
    with pytest.raises(RequestError, match="webhook"):
        mounted.client.submit("Hello", webhook=url)


def test_a_streams_bad_entries_are_answered_and_hold_up_no_other(mounted, theirs):
    faults = {
        "goal: Field required": {"label": "sales"},
        "unicode": {"goal": b"\xff"},
        "input must hold JSON": {"goal": "Go", "input": "{"},
        "gaol: Extra inputs": {"goal": "Go", "gaol": "Go"},
        "needs the scope": {"goal": "Go", "entry": "vault"},
    }
    ids = {phrase: theirs.xadd("goals", fields) for phrase, fields in faults.items()}
    twins = [theirs.xadd("goals", {"goal": "Go", "input": "[1]", "idempotency_key": "k"}) for _ in range(2)]
    assert all(phrase in reply_to(theirs, id)["detail"] for phrase, id in ids.items())
    assert len({reply_to(theirs, id)["run_id"] for id in twins}) == 1
    wait_until(lambda: theirs.xpending("goals", "triga")["pending"] == 0)


def test_an_entry_that_was_not_acknowledged_gives_the_same_run_after_a_restart(theirs, tmp_path):
    app, id = desk(triggers=[GoalStream("orders")]), theirs.xadd("orders", {"goal": "pay Gus"})
    with serving(tmp_path, app):
        run_id = reply_to(theirs, id, "orders")["run_id"]
    theirs.delete("orders:replies")
    theirs.xgroup_setid("orders", "triga", "0")
    theirs.xreadgroup("triga", "supervisor", {"orders": ">"})  # as a crash before the XACK leaves it
    with serving(tmp_path, app) as again:
        assert reply_to(theirs, id, "orders")["run_id"] == run_id
        run = again.client.get(run_id).wait()
        again.client.decide(run.waiting_on[0], "approve")
        assert run.wait().output == "Result: paid Gus" and paid.count("Gus") == 1
        assert [(each.user, each.id) for each in again.client.runs()] == [("stream:orders", run_id)]
