"""Workflows under schedules, MCP, chat, a restore and a change of code."""

import shutil

import httpx2
from mcp import Client
from mcp.client.streamable_http import streamable_http_client
from support.backups import serve, store_bugs
from support.goal_scripts import http
from support.waiting import wait_until
from support.warehouse import Warehouse

from triga import App, Flow, Schedule, backup, restore, workflow


@workflow
async def add(flow: Flow, a: int = 1, b: int = 2) -> int:
    return a + b + (await flow.wait_for("more") if flow.goal == "Wait" else 0)


def test_a_schedule_starts_a_workflow_with_its_input(tmp_path):
    app = App(add, triggers=[Schedule("often", "* * * * * *", input={"a": 5})])
    with serve(app, is_service=True, data=tmp_path) as stack:
        client = stack.client()
        assert client.get(wait_until(client.runs)[0].id).wait().output == 7


async def test_an_mcp_client_sees_the_parameters_and_a_chat_client_is_told_of_a_wait(start):
    app = start(add)
    async with (
        httpx2.AsyncClient(trust_env=False) as web,
        Client(streamable_http_client(f"{app.url}/mcp", http_client=web)) as client,
    ):
        [tool] = (await client.list_tools()).tools
        assert list(tool.input_schema["properties"]["input"]["properties"]) == ["a", "b"]
        assert (await client.call_tool("add", {"input": {"a": 5}})).structured_content["output"] == 7
        assert (
            "waits for the signal more" in (await client.call_tool("add", {"goal": "Wait"})).content[0].text
        )
    chat = {"model": "add", "messages": [{"role": "user", "content": "Wait"}], "stream": True}
    assert "waits for the signal more" in http(app).post("/v1/chat/completions", json=chat).text


def test_a_restored_workflow_keeps_its_timers_and_its_signals(tmp_path):
    @workflow
    async def job(flow: Flow) -> list:
        try:
            await flow.wait_for("never", timeout=1.5)
        except TimeoutError:
            return [await flow.wait_for("early")]

    with serve(App(job), data=tmp_path / "data") as stack:
        run = stack.client().run().signal("early", 7)
        backup(tmp_path / "backup", data=tmp_path / "data")
    shutil.rmtree(tmp_path / "data")
    restore(tmp_path / "backup", data=tmp_path / "data")
    with serve(App(job), data=tmp_path / "data") as stack:
        client = stack.client()
        assert wait_until(lambda: (found := client.get(run.id)).status == "succeeded" and found.output) == [7]
        assert store_bugs(client) == []


def test_a_run_that_is_moved_to_other_code_goes_on_or_names_where_that_departs(tmp_path):
    house = Warehouse()
    reserve = house.reserve()

    @workflow(name="job")
    async def old(flow: Flow, sku: str) -> str:
        await flow.call(reserve, sku=sku)
        return await flow.wait_for("go")

    @workflow(name="job")
    async def new(flow: Flow, sku: str) -> str:
        await flow.call(reserve, sku="a")
        return f"new {await flow.wait_for('go')}"

    with serve(App(old), data=tmp_path) as stack:
        ids = [stack.client().run(input={"sku": sku}).id for sku in "ab"]
    with serve(App(new), data=tmp_path) as stack:
        client = stack.client()
        for decision in wait_until(lambda: len(found := client.decisions()) == 2 and found):
            client.decide(decision, "continue")
        wait_until(lambda: client.get(ids[1]).error)
        assert client.get(ids[0]).signal("go", "code").wait().output == "new code"
        assert (
            'has reserve(sku="b"), but the code asks for reserve(sku="a")' in client.get(ids[1]).error.message
        )
    assert house.log == ["reserve a", "reserve b"]
