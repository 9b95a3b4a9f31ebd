"""The MCP SDK's own client against the service. The agents' model is scripted."""

import asyncio
import contextlib

import httpx2
import pytest
from mcp import Client
from mcp.client.streamable_http import streamable_http_client
from support.apps.front_desk_app import gates
from support.waiting import wait_until


@contextlib.asynccontextmanager
async def connect(service, user="ann", mode="auto"):
    async with (
        httpx2.AsyncClient(headers={"Authorization": f"Bearer {user}"}, trust_env=False, timeout=60) as http,
        Client(streamable_http_client(f"{service.url}/mcp", http_client=http), mode=mode) as client,
    ):
        yield client


@pytest.mark.parametrize("mode", ["auto", "legacy"])
async def test_each_entry_is_a_tool(service, mode):
    steps = []

    async def note(progress, total, message):
        steps.append(message)

    async with connect(service, mode=mode) as client:
        tools = (await client.list_tools()).tools
        counted = await client.call_tool("counter", {"goal": "Count"})
        worked = await client.call_tool("crew", {"goal": "WorkQueue"}, progress_callback=note)
    assert [tool.name for tool in tools] == ["clerk", "counter", "crew"]
    assert tools[0].description == "Answers the desk." and tools[0].input_schema["required"] == ["goal"]
    assert counted.structured_content["output"] == {"total": 3}
    assert worked.content[0].text == "Inspected." and steps[-1] == "inspect.1"
    submitted = next(service.get(worked.structured_content["id"]).events()).data
    assert (submitted["origin"], submitted["user"]) == ("mcp", "ann")


async def test_a_question_is_answered_by_the_next_call_and_an_approval_is_not(service):
    async with connect(service) as client:
        for goal, status in (("ask Which?", "succeeded"), ("pay Cy", "waiting")):
            waiting = (await client.call_tool("clerk", {"goal": goal})).content[0].text
            given = {"goal": "approve", "waiting": waiting.rpartition(" ")[2].rstrip("]")}
            assert (await client.call_tool("clerk", given)).structured_content["status"] == status


@pytest.mark.parametrize(
    ("name", "arguments", "phrase"),
    [
        ("vault", {"goal": "Open"}, "needs the scope 'vault'"),
        ("nobody", {"goal": "Go"}, "There is no entry"),
        ("clerk", {}, "goal: Field required"),
        ("clerk", {"goal": "fail"}, "No reply"),
    ],
)
async def test_a_fault_is_a_result_that_says_why(service, name, arguments, phrase):
    async with connect(service) as client:
        result = await client.call_tool(name, arguments)
    assert result.is_error and phrase in result.content[0].text


async def test_a_cancelled_call_cancels_its_run(service):
    def status():
        return next((run.status for run in service.runs() if run.title == "hold mcp"), None)

    async with connect(service) as client:
        calling = asyncio.create_task(client.call_tool("clerk", {"goal": "hold mcp"}))
        await asyncio.to_thread(wait_until, lambda: status() == "running")
        calling.cancel()
        await asyncio.to_thread(wait_until, lambda: status() == "cancelled")
    gates["mcp"].set()


async def test_a_call_with_an_idempotency_key_outlives_its_caller_and_is_joined_by_its_repeat(service):
    arguments, meta = {"goal": "hold keyed"}, {"idempotency_key": "call-1"}
    async with connect(service) as client:
        calling = asyncio.create_task(client.call_tool("clerk", arguments, meta=meta))
        await asyncio.to_thread(wait_until, lambda: service.runs(text="hold keyed", status="running"))
        calling.cancel()
        await asyncio.wait([calling])
    async with connect(service) as client:
        gates["keyed"].set()
        result = await client.call_tool("clerk", arguments, meta=meta)
    assert result.content[0].text == "Result: let through"
    assert [run.id for run in service.runs(text="hold keyed")] == [result.structured_content["id"]]


async def test_the_next_call_of_a_session_answers_its_question(service):
    async with connect(service) as client:
        for goal in ("ask Where?", "Oslo"):
            result = await client.call_tool("clerk", {"goal": goal, "session": "trip"})
    assert result.content[0].text == "Result: Oslo"


def test_it_needs_credentials(service):
    assert httpx2.post(f"{service.url}/mcp", json={}, trust_env=False).status_code == 401
