"""Defining a `Model`."""

import dataclasses
import pickle
import subprocess
import sys

import httpx
import pytest
from support.model_server import QUESTION, Sink

from triga.errors import DefinitionError
from triga.runtime.models.model import Model
from triga.utils.proxies import proxy_for

KEY = "sk-not-a-real-key"


@pytest.mark.parametrize("name", ["gpt-5", "openai:", ":gpt-5", "", "acme:big", None])
def test_a_wrong_name_lists_the_providers(name):
    with pytest.raises(DefinitionError, match=r"openai, anthropic, .* compat and local"):
        Model(name)


@pytest.mark.parametrize(
    ("option", "value"),
    [
        ("base_url", "localhost:8000"),
        ("base_url", "http://localhost:port"),
        ("base_url", f"http://user:{KEY}@localhost/v1"),
        ("base_url", KEY),
        ("api_key", 5),
        ("api_key", lambda ctx: KEY),
        ("tool_mode", "auto"),
        ("max_tokens", 0),
        ("max_tokens", 1.5),
        ("temperature", "hot"),
        ("timeout", float("nan")),
        ("idle_timeout", -1),
        ("retries", True),
        ("api", "anthropic"),
        ("instructions", ["Be brief."]),
        ("context_window", 0),
        ("first_byte_timeout", 0),
    ],
)
def test_a_wrong_option_is_named(option, value):
    with pytest.raises(DefinitionError, match=option) as caught:
        Model("compat:m", **{option: value})
    assert KEY not in str(caught.value)


def test_a_model_is_frozen_picklable_and_hides_its_key():
    model = Model("openai:gpt-5", api_key=KEY, max_tokens=10)
    assert pickle.loads(pickle.dumps(model)) == model
    assert KEY not in repr(model)
    with pytest.raises(dataclasses.FrozenInstanceError):
        model.name = "openai:other"


@pytest.mark.parametrize(
    ("name", "variable", "value"),
    [("openai:gpt-5", "OPENAI_API_KEY", KEY), ("compat:m", "TRIGA_MODEL_URL", "http://127.0.0.1/v1")],
)
def test_check_reads_the_environment_late_and_names_what_is_missing(name, variable, value, monkeypatch):
    model = Model(name)
    with pytest.raises(DefinitionError, match=f"Set {variable}"):
        model.check()
    monkeypatch.setenv(variable, value)
    model.check()


@pytest.mark.parametrize("variable", ["TRIGA_MODEL_URL", "TRIGA_MODEL_KEY", "TRIGA_TOOL_MODE"])
def test_check_names_a_wrong_variable(variable, monkeypatch):
    monkeypatch.setenv("TRIGA_MODEL_URL", "http://127.0.0.1/v1")
    monkeypatch.setenv(variable, "two\nlines")
    with pytest.raises(DefinitionError, match=variable):
        Model("compat:m").check()


def test_defining_a_model_imports_no_http_library():
    program = (
        "import sys; from triga.runtime.models.model import Model;"
        "Model('openai:m', api_key='k').check(); print({'httpx', 'aiohttp'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-I", "-c", program], text=True).strip() == "set()"


async def test_compat_takes_its_settings_from_the_environment(server, connect, monkeypatch):
    monkeypatch.setenv("TRIGA_MODEL_URL", server.url)
    monkeypatch.setenv("TRIGA_MODEL_KEY", f"{KEY}\n")
    monkeypatch.setenv("TRIGA_TOOL_MODE", "prompted")
    reply = await connect("compat:qwen3:8b", base_url=None).complete(QUESTION, Sink())
    assert reply.model == "compat:qwen3:8b"
    assert server.body["model"] == "qwen3:8b"
    assert server.requests[0].headers["authorization"] == f"Bearer {KEY}"
    assert "tools" not in server.body


async def test_options_win_over_the_environment(server, connect, monkeypatch):
    monkeypatch.setenv("TRIGA_MODEL_KEY", KEY)
    monkeypatch.setenv("TRIGA_TOOL_MODE", "prompted")
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    await connect(api_key="", tool_mode="native").complete(QUESTION, Sink())
    assert "authorization" not in server.requests[0].headers
    assert "tools" in server.body


@pytest.mark.parametrize(
    ("suffix", "query"), [("", ""), ("/", ""), ("/chat/completions", ""), ("", "?api-version=1")]
)
async def test_forms_of_the_base_url(server, connect, suffix, query):
    await connect(base_url=server.url + suffix + query).complete(QUESTION, Sink())
    assert server.requests[0].target == f"/v1/chat/completions{query}"


def test_the_choice_of_proxy(monkeypatch):
    monkeypatch.setenv("https_proxy", "proxy.invalid:3128")
    monkeypatch.setenv("no_proxy", "inside.invalid")
    assert proxy_for(httpx.URL("https://outside.invalid")).url == "http://proxy.invalid:3128"
    for host in ("inside.invalid", "localhost", "127.0.0.1", "[::1]"):
        assert proxy_for(httpx.URL(f"https://{host}")) is None
    monkeypatch.setenv("https_proxy", "socks5://proxy.invalid")
    with pytest.raises(DefinitionError, match="HTTPS_PROXY"):
        proxy_for(httpx.URL("https://outside.invalid"))


@pytest.mark.parametrize(
    ("name", "is_small"),
    [
        *[
            (name, True)
            for name in ("qwen3:4b", "HuggingFaceTB/SmolLM3-3B", "smollm2-1.7b-instruct-q8_0.gguf")
        ],
        *[(name, False) for name in ("qwen3:8b", "gemma-3-12b", "qwen3-30b-a3b", "mixtral-8x3b", "default")],
        *[(name, False) for name in ("Llama-4-Scout-bnb-4bit", "yi-1.5-34b", "llama3_1b_draft_for_70b")],
        ("gpt-4o-us-east-1b", False),
        ("3f2a9c1e-77aa-4b2c-ab3b-000000000004b", False),
    ],
)
def test_a_model_that_is_small_by_its_name_is_prompted_unless_told_otherwise(name, is_small, monkeypatch):
    monkeypatch.setenv("TRIGA_MODEL_URL", "http://127.0.0.1:1/v1")
    assert Model(f"compat:{name}").is_prompted == is_small
    assert not Model(f"compat:{name}", tool_mode="native").is_prompted
    monkeypatch.setenv("TRIGA_TOOL_MODE", "native")
    assert not Model(f"compat:{name}").is_prompted
