"""Listing and calling the tools of MCP servers that break the rules."""

import asyncio
import logging

from support.apps import odd_mcp
from support.mcp_servers import ODD, speak
from support.waiting import wait_until

from triga import Agent, McpServer
from triga.tools.mcp.session import Exchange
from triga.tools.mcp.stdout import Stdout

PEM = "-----BEGIN KEY-----\nfirst-line-of-the-key\nsecond-line-of-the-key\n-----END KEY-----"


async def test_an_answer_with_no_id_goes_to_the_call_that_gets_no_other():
    stream, stdout = asyncio.StreamReader(), Stdout(print)
    stdout.waiting |= {1: Exchange(), 2: Exchange()}
    stream.feed_data(b'{"id": null, "error": "Oops"}\n{"jsonrpc": "2.0", "id": 1, "result": {"cut\n')
    stream.feed_data(b'{"id": 1, "result": "Fine"}\n')
    stream.feed_eof()
    found = [message async for message in stdout.messages(stream)]
    assert found == [{"id": 1, "result": "Fine"}, {"id": 2, "error": "Oops"}]


def test_a_sloppy_tool_costs_only_itself_and_is_named(caplog):
    server = McpServer("odd", command=ODD, trust_hints=True)
    tools = Agent("user", tools=[server]).tools
    renamed, mended = {"odd_read_result", "_1_odd_name"}, {"bad_type", "bad_properties"}
    assert set(tools) == {"say", "later", "no_schema", "no_type", "doubted", "cut"} | renamed | mended
    assert {tool.options.effect for tool in tools.values()} == {"write"}
    assert tools["no_type"].signature.schema["properties"] == {"n": {}}
    assert tools["cut"].signature.description == "Party \ufffd"
    skipped = {"cut.duplicate", "a_list", "a_text", "entry_15", "entry_16"}
    assert set(server.skipped) == skipped | {"later_pages"}
    [warning] = [each.getMessage() for each in caplog.records if each.levelno >= logging.WARNING]
    assert all(f"{name}: {reason}" in warning for name, reason in server.skipped.items())


def test_pages_that_never_end_cost_no_tool(web):
    def answer(request):
        if b"tools/list" not in request.body:
            return speak(request)
        return 200, {}, {"id": 0, "result": {"tools": [odd_mcp.SAY], "nextCursor": "again"}}

    web.answer = answer
    server = McpServer("circle", url=web.url)
    assert [tool.name for tool in server.as_tools()] == ["say"]
    assert server.skipped == {"later_pages": "the server's pages never end"}


def test_no_line_of_a_key_is_logged_from_stderr(caplog):
    caplog.set_level(logging.DEBUG)
    McpServer("odd", command=ODD, env={"KEY": PEM}).as_tools()
    wait_until(lambda: caplog.text.count("[credential]") == 4)
    assert "line-of-the-key" not in caplog.text
