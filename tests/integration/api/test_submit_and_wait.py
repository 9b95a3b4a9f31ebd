"""One request both submits and waits. The model is scripted."""

import asyncio
import json
import threading
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest
from support.waiting import wait_until

from triga import Agent, App, AsyncClient
from triga.testing import ScriptedModel, TestApp


@pytest.fixture
def held():
    may_answer = threading.Event()

    async def answer(prompt):
        while not may_answer.is_set():
            await asyncio.sleep(0.05)
        return "done"

    with TestApp(App(Agent("a")), model=ScriptedModel(answer)) as client:
        yield client, may_answer


def test_the_headers_come_at_once_and_the_body_at_the_end(held):
    client, may_answer = held
    assert client.submit("Go", wait=0.01).status in ("queued", "running")
    with httpx.stream(
        "POST", f"{client.url}/v1/runs?wait=60", json={"goal": "Go"}, trust_env=False
    ) as answer:
        may_answer.set()
        run = json.loads(answer.read())
    assert (answer.status_code, answer.headers["Location"], run["output"]) == (
        202,
        f"/v1/runs/{run['id']}",
        "done",
    )


def test_a_connection_that_breaks_during_the_wait_costs_nothing(held):
    client, may_answer = held
    pool, broken = client._client._connection, []
    read = pool.read

    async def break_once(kind, response):
        if response.status_code == 202:
            broken.append(response)
            response.stream._stream._aiohttp_response.close()
        return await read(kind, response)

    pool.read = break_once
    with ThreadPoolExecutor() as threads:
        running = threads.submit(client.run, "Go")
        wait_until(lambda: broken)
        may_answer.set()
        assert running.result().output == "done" and len(client.runs()) == 1


async def test_more_runs_can_wait_than_may_be_posted_at_once(held):
    service, may_answer = held
    async with AsyncClient(service.url) as client:
        runs = asyncio.gather(*(client.run("Go") for _ in range(150)))
        await asyncio.to_thread(wait_until, lambda: len(service.runs(limit=200)) == 150)
        may_answer.set()
        assert {run.output for run in await runs} == {"done"}
