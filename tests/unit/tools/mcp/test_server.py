"""Defining an MCP server, and listing its tools."""

import asyncio
import pickle
import secrets
import subprocess
import sys

import pytest
from support.mcp_servers import PLAIN, speak_mcp
from support.remote_tools import KEY
from support.web_server import Web

from triga import Agent, App, DefinitionError, McpServer
from triga.control_plane.shipping.loading import AppPackage, load_blueprint


@pytest.mark.parametrize("option", [{"max_sessions": 0}, {"idle_timeout": None}, {"shared": "no"}])
def test_a_bad_limit_is_refused(option):
    with pytest.raises(DefinitionError, match=next(iter(option))):
        McpServer("plain", command=PLAIN, **option)


def test_hints_count_only_when_trusted_and_a_remote_reference_is_skipped():
    wary, trusting = (McpServer("plain", command=PLAIN, trust_hints=trust) for trust in (False, True))
    assert {tool.options.effect for tool in wary.as_tools()} == {"write"}
    assert [tool.name for tool in trusting.as_tools() if tool.options.effect == "read"] == ["echo"]
    assert "never fetched" in wary.skipped["far"]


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
