"""Each mistake on the command line gives one clear message."""

import json
import socket

import pytest

MODEL_APP = """
from triga import Agent, App, Model

def look_up(city: str) -> str:
    "Find a city."

app = App(Agent("guide", tools=[look_up]), model={model})
"""


@pytest.fixture
def closed_port():
    """Ours, so that nothing else can be listening on it."""
    with socket.socket() as holder:
        holder.bind(("127.0.0.1", 0))
        yield holder.getsockname()[1]


@pytest.mark.parametrize(
    ("source", "phrases"),
    [
        ("x = (\n", ["app.py:1", "never closed"]),
        ("x = 1\0\n", ["app.py", "null bytes"]),
        ("\nimport not_installed\n", ["app.py:2", "not_installed"]),
        ("from . import sibling\n", ["package.module:app"]),
        ("x = 1\n", ["defines no App"]),
        ("from triga import *\na, b = App(Agent('a')), App(Agent('b'))\n", ["app.py:a", "app.py:b"]),
        ("from triga import *\ndef f(x): ...\napp = App(Agent('a', tools=[f]))\n", ["app.py:2", "'x'"]),
        ("from triga import *\napp = App(Agent('a'))\napp.run('Hi')\n", ["app.py:3", "__main__"]),
    ],
)
def test_a_malformed_app_names_the_place(triga, source, phrases):
    (triga.folder / "app.py").write_text(source)
    triga("check", "app.py").assert_refused(2, *phrases)


@pytest.mark.parametrize(
    ("words", "phrases"),
    [
        (["missing.py", "Hi"], ["no Python file missing.py"]),
        (["shop.py", " "], ["goal", "empty"]),
        (["shop.py", "Hi", "--entry", "nobody"], ["no entry 'nobody'", "calculator"]),
        (["shop.py", "Hi", "--file", "missing.csv"], ["missing.csv cannot be read"]),
        (["shop.py", "Hi", "--file", "."], ["takes an ordinary file"]),
        (["shop.py", "Hi", "--input", "{week: 12}"], ["--input is not JSON"]),
        (["shop.py", "Hi", "--out", "shop.py/out"], ["shop.py is not a folder"]),
        (["shop.py", "Hi", "--executors", "0"], ["executors"]),
        (["shop.py", "Hi", "--model", "gpt-5"], ["provider:name"]),
        (["shop.py", "Hi", "--model", "openai:gpt-5"], ["OPENAI_API_KEY"]),
    ],
)
def test_misuse_is_refused_before_anything_starts(triga, words, phrases):
    triga("run", *words).assert_refused(2, *phrases)
    assert not (triga.folder / "data").exists()


@pytest.mark.parametrize(
    ("plan", "phrase"), [("{tasks", "plan.json is not JSON"), ('{"tasks": [{"id": "a"}]}', "tasks.0.agent")]
)
def test_a_malformed_plan_is_refused(triga, plan, phrase):
    (triga.folder / "plan.json").write_text(plan)
    triga("submit", "Hi", "--plan", "plan.json").assert_refused(2, phrase)


def test_check_shows_the_tools_and_then_the_missing_key(triga):
    (triga.folder / "app.py").write_text(MODEL_APP.format(model="'openai:gpt-5'"))
    checked = triga("check", "app.py")
    assert checked.code == 2 and "OPENAI_API_KEY" in checked.err
    assert 'look_up (write, pool default)\n    Find a city.\n      city: {"type": "string"}' in checked.out


def test_check_as_json_has_what_the_model_is_sent(triga):
    checked = triga("check", "shop.py", "--json")
    [tool] = json.loads(checked.out)["agents"][0]["tools"]
    assert (checked.code, tool["description"], tool["parameters"]["required"]) == (
        0,
        "Add two numbers.",
        ["a"],
    )


def test_an_unreachable_model_fails_the_run(triga, closed_port):
    model = f"Model('compat:m', base_url='http://127.0.0.1:{closed_port}/v1', retries=0)"
    (triga.folder / "app.py").write_text(MODEL_APP.format(model=model))
    ran = triga("run", "app.py", "Hi", "--inline")
    assert ran.code == 1 and f"127.0.0.1:{closed_port}" in ran.err
    assert "Traceback" not in ran.err and "scripted" not in ran.err


def test_an_unreachable_redis_is_named_without_its_password(triga, closed_port):
    ran = triga("run", "shop.py", "Hi", "--inline", "--redis", f"redis://:hunter2@127.0.0.1:{closed_port}")
    ran.assert_refused(1, "Redis", str(closed_port))
    assert "hunter2" not in ran.err


def test_a_port_in_use_is_refused(triga):
    with socket.create_server(("127.0.0.1", 0)) as holder:
        port = holder.getsockname()[1]
        triga("serve", "shop.py", "--port", port).assert_refused(1, f"Port {port} is in use")


def test_a_client_with_no_service_says_how_to_start_one(triga, closed_port):
    triga("submit", "Hi").assert_refused(1, "triga serve APP")
    triga("runs", TRIGA_URL=f"http://127.0.0.1:{closed_port}").assert_refused(1, "does not answer")


def test_debug_shows_the_traceback(triga):
    (triga.folder / "app.py").write_text("1 / 0\n")
    assert "Traceback" in triga("check", "app.py", "--debug").err
