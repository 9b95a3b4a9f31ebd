"""Both clients and `triga.testing`. Every model here is scripted."""

import asyncio
import subprocess
import sys
import textwrap
import threading
from contextlib import aclosing
from datetime import date
from unittest import mock

import pytest
from support.scripted_runs import Gate, results
from support.waiting import wait_until

from triga import (
    Agent,
    App,
    Approval,
    AsyncClient,
    Client,
    Conflict,
    DefinitionError,
    NotFound,
    RequestError,
    RunError,
    tool,
)
from triga.api.service import Service
from triga.testing import ScriptedModel, TestApp, call
from triga.tools.files import FileStore
from triga.utils.processes import start_time_of


@pytest.fixture(scope="module")
def url():
    model = ScriptedModel(lambda prompt: prompt.text, idle=Gate().hold)
    with TestApp(App(Agent("echo"), Agent("idle"), model=model)) as client:
        yield client.url


def test_the_sync_client(url, tmp_path, monkeypatch):
    monkeypatch.setenv("TRIGA_URL", url)
    (path := tmp_path / "é.txt").write_bytes(b"")
    with Client() as client:
        file = client.upload(path)
        run = client.run("Hello", input={"day": date(2026, 3, 1), "file": file}, files=[file])
        assert '"2026-03-01"' in run.output and f"é.txt (id {file.id})" in run.output
        assert client.get(run.id).to_dict() == run.to_dict() and client.runs(limit=1)[0].id == run.id
        assert client.download(file) == b""
        assert [event.seq for event in run.events(after=5)] == [6, 7, 8]
        with pytest.raises(RequestError, match=r"client\.download"):
            file.read_bytes()
    with pytest.raises(RequestError, match="closed"):
        run.tasks()


async def test_the_async_client_has_many_runs_in_flight(url):
    async with AsyncClient(url) as client:
        runs = await asyncio.gather(*(client.run(f"Goal {n}") for n in range(150)))
        assert [run.output for run in runs] == [f"Goal {n}" for n in range(150)]
        assert [event.type async for event in runs[0].events()][-1] == "run.finished"


async def test_the_sync_client_works_inside_a_running_loop(url):
    with Client(url) as client:
        run = client.submit("Hello")
        assert list(run.events())[-1].data["output"] == run.output == "Hello"


def test_a_run_is_up_to_date_at_its_last_event(url):
    with Client(url) as client:
        run = client.submit("Hello")
        next(event for event in run.events() if event.type == "run.finished")
        assert run.output == "Hello"


def test_events_go_on_through_streams_that_are_closed_early(url):
    whole = Service.events

    async def one_event(*given, **options):
        async with aclosing(whole(*given, **options)) as batches:
            async for batch in batches:
                if batch:
                    yield batch[:1]
                    return

    with Client(url) as client, mock.patch.object(Service, "events", one_event):
        run = client.submit("Hello")
        for _ in ("live", "ended"):
            assert [event.seq for event in run.events()] == list(range(1, 9))
        assert list(client.submit("Hello").events(after=99)) == []


async def test_slow_uploads_hold_up_no_submit(url, tmp_path, monkeypatch):
    monkeypatch.setattr("triga.client.connection._POSTED_AT_ONCE", 2)
    (path := tmp_path / "note.txt").write_text("Hello")
    arrived, let_go, save = threading.Semaphore(0), threading.Event(), FileStore.save

    def save_slowly(*given, **options):
        arrived.release()
        let_go.wait(60)
        return save(*given, **options)

    monkeypatch.setattr(FileStore, "save", save_slowly)
    async with AsyncClient(url) as client:
        uploads = asyncio.gather(*(client.upload(path) for _ in range(3)))
        for _ in range(2):
            await asyncio.to_thread(arrived.acquire)
        try:
            assert (await asyncio.wait_for(client.run("Hello"), 30)).output == "Hello"
        finally:
            let_go.set()
            await uploads


def test_a_text_that_resumes_a_run_reaches_its_model_or_is_refused():
    gate = Gate()

    async def hold_first(prompt):
        await gate.hold(prompt)
        return call("rate")

    desk = Agent("desk", tools=[tool(effect="read")(rate)])
    with TestApp(
        App(desk), model=ScriptedModel(hold_first, lambda prompt: " ".join(prompt.messages))
    ) as client:
        run = client.submit("Paint it")
        with pytest.raises(Conflict, match="not paused"):
            run.resume("Use the blue one")
        wait_until(lambda: run.wait(0).status == "running")
        run.pause().resume("Use the blue one")
        gate.open()
        assert "Use the blue one" in run.wait().output


@pytest.mark.parametrize(("auth", "tenant"), [(None, "local"), ("keys", "default")])
def test_a_test_app_and_those_that_it_acts_as_share_a_tenant(auth, tenant):
    desk = Agent("desk", tools=[tool(approval=Approval(approver="lead"))(rate)])
    with TestApp(App(desk, auth=auth), model=ScriptedModel(call("rate"))) as client:
        [approval] = client.run("Go").waiting_on
        assert client.acting_as("lee", scopes=["lead"]).decisions() == [approval]
        assert approval.tenant == tenant


def test_a_run_that_has_not_ended_has_no_output(url):
    with Client(url) as client:
        run = client.submit("Go", entry="idle").wait(0.05)
        with pytest.raises(RunError, match=r"Call wait\(\)"):
            _ = run.output


def test_a_repeated_submit_with_the_same_paths_is_the_same_run(url, tmp_path):
    (path := tmp_path / "sales.csv").write_text("1")
    with Client(url) as client:
        first, second = (client.submit("Go", files=[path], idempotency_key="sales") for _ in range(2))
        assert first.id == second.id
        path.write_text("2")
        with pytest.raises(Conflict):
            client.submit("Go", files=[path], idempotency_key="sales")


@pytest.mark.parametrize(
    ("act", "kind", "said"),
    [
        (lambda client: client.submit(""), RequestError, "goal"),
        (lambda client: client.submit("\ud800"), RequestError, "cannot be sent as JSON"),
        (lambda client: client.submit("Go", input=object()), RequestError, "cannot be sent as JSON"),
        (lambda client: client.submit("Go", input=float("nan")), RequestError, "cannot be sent as JSON"),
        (lambda client: client.submit("Go", files=["no/such.csv"]), RequestError, "no/such.csv"),
        (lambda client: client.submit("Go", idempotency_key="a\nb"), RequestError, "printable ASCII"),
        (lambda client: Client(client.url, token="secret\n"), RequestError, "printable ASCII"),
        (lambda client: client.get("run_1?x"), NotFound, "run_1?x"),
        (lambda client: client.get("."), NotFound, "'.'"),
        (lambda client: client.download("../runs"), NotFound, "../runs"),
        (lambda _: Client("localhost:8000"), RequestError, "must look like"),
        (lambda _: Client("http://[::1"), RequestError, "must look like"),
        (lambda _: Client("http://127.0.0.1:99999"), RequestError, "must look like"),
    ],
)
def test_a_callers_mistake_is_one_clear_error(url, act, kind, said):
    with Client(url) as client, pytest.raises(kind) as raised:
        act(client)
    assert said in raised.value.message


def test_clients_that_are_never_closed_make_no_noise_and_import_no_server(url, tmp_path):
    script = """
        import asyncio, gc, os, sys
        from triga import AsyncClient, Client

        url = sys.argv[1]
        print(Client(url).run("dropped").output)
        gc.collect()
        kept = Client(url)
        unfinished = kept.submit("Go", entry="idle").events()
        next(unfinished)
        on_two_loops = AsyncClient(url)
        for goal in ("first", "second"):
            print(asyncio.run(on_two_loops.run(goal)).output)
        print(sorted({"ray", "redis", "fastapi", "starlette", "sqlalchemy", "triga.app"} & set(sys.modules)))
    """
    command = [sys.executable, "-W", "always::ResourceWarning", "-c", textwrap.dedent(script), url]
    done = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path, timeout=60)
    assert (done.stdout.split(), done.stderr) == (["dropped", "first", "second", "[]"], "")


def test_a_test_app_that_is_never_closed_stops_quietly_at_exit(tmp_path):
    script = """
        import psutil
        from triga import Agent, App
        from triga.testing import ScriptedModel, TestApp

        TestApp(App(Agent("a"), model=ScriptedModel("Done"))).run("Go")
        print(*(child.pid for child in psutil.Process().children(recursive=True)))
    """
    command = [sys.executable, "-c", textwrap.dedent(script)]
    done = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path, timeout=60)
    assert done.stdout.split() and done.stderr == ""
    assert not any(start_time_of(int(pid)) for pid in done.stdout.split())


def fetch_rate():
    raise AssertionError("this would reach the network")


def rate():
    return fetch_rate()


def test_a_test_app_replaces_every_model_and_sees_mocks(monkeypatch):
    monkeypatch.delenv("OPENAI_API_KEY", raising=False)
    monkeypatch.setenv("TRIGA_REDIS", "not to be used")
    app = App(Agent("a", tools=[rate], output=list, model="openai:gpt-5"))
    with TestApp(app, model=ScriptedModel(call("rate"), results)) as client:
        with mock.patch(f"{__name__}.fetch_rate", return_value=1.5) as fetch:
            assert client.run("Go").output == [1.5]
        fetch.assert_called_once_with()
    with pytest.raises(DefinitionError, match="OPENAI_API_KEY"):
        TestApp(app)
    with pytest.raises(DefinitionError, match="takes an App"):
        TestApp(Agent("a"))


def test_a_sync_reply_may_block_and_use_the_client(start):
    client = start(Agent("a"), model=ScriptedModel(lambda _: client.runs()[0].status))
    assert client.submit("Go").wait(30).output == "running"


@pytest.mark.parametrize(
    ("script", "said"),
    [([call("rate")], "no reply 2 for task 'a'"), ([lambda _: 1 / 0], "ZeroDivisionError")],
)
def test_a_script_that_ends_or_raises_fails_the_run_and_says_why(start, script, said):
    assert said in start(Agent("a"), model=ScriptedModel(*script)).run("Go").error.message
