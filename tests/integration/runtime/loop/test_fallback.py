"""Chains of models, rules and a person; breakers and probes."""

import asyncio
from collections import Counter

from support.in_process_runtime import Fake, down
from support.model_server import ModelServer, document, refusal, says
from support.waiting import async_wait_until

from triga import Agent, Model, call, tool
from triga.errors import ModelError
from triga.runtime.store.redis import breakers
from triga.tools.identity import Identity

ACME, OTHER = Identity(user="u", tenant="acme"), Identity(user="u", tenant="other")


@tool(effect="read")
async def look() -> str:
    """Look."""
    return "seen"


def targets(server):
    return Counter(request.target for request in server.requests)


async def test_200_runs_finish_on_the_second_model_and_the_first_then_gets_only_probes(
    start_runtime, monkeypatch
):
    monkeypatch.setattr(breakers, "PROBE_EVERY", 0.5)
    async with ModelServer() as first, ModelServer() as second:
        first.answer(refusal(503))
        second.answer(lambda request: says("second") if request.body else document({"data": []}))
        chain = [Model("compat:a", base_url=first.url), Model("compat:b", base_url=second.url)]
        runtime = await start_runtime(Agent("clerk"), model=chain)

        async def crowd():
            runs = await asyncio.gather(*(runtime.run(caller=ACME) for _ in range(200)))
            return Counter(run.output for run in runs)

        def is_open(caller):
            return runtime.store.breakers.open_among(caller.tenant, [chain[0].address])

        assert await crowd() == {"second": 200}
        assert await is_open(ACME)
        assert targets(first)["/v1/chat/completions"] <= 200, "no call is retried once the breaker is open"

        first.requests.clear()
        assert await crowd() == {"second": 200}
        await async_wait_until(lambda: len(first.requests) >= 2)
        assert set(targets(first)) == {"/v1/models"}

        # The endpoint now takes calls and still fails its probes, so only a shut breaker leads to it.
        first.answer(lambda request: says("first") if request.body else refusal(503))
        assert not await is_open(OTHER)
        assert (await runtime.run(caller=OTHER)).output == "first"
        assert (await runtime.run(caller=ACME)).output == "second"

        first.answer(lambda request: says("first") if request.body else document({"data": []}))

        async def is_shut():
            return not await is_open(ACME)

        await async_wait_until(is_shut)
        assert (await runtime.run(caller=ACME)).output == "first"


async def test_failed_probes_open_the_breaker_of_an_endpoint_in_use_and_spare_an_unused_one(
    start_runtime, monkeypatch
):
    monkeypatch.setattr(breakers, "PROBE_EVERY", 0.1)
    async with ModelServer() as first, ModelServer() as second:
        first.answer(lambda request: says("first") if request.body else refusal(500))
        chain = [Model("compat:a", base_url=first.url), Model("compat:b", base_url=second.url)]
        runtime = await start_runtime(Agent("clerk"), model=chain)
        assert (await runtime.run()).output == "first"

        await async_wait_until(lambda: runtime.store.breakers.open_among("local", [chain[0].address]))
        assert targets(first)["/v1/models"] >= 3
        assert second.requests == []


async def test_a_task_stays_on_its_model_even_after_a_crash(start_runtime):
    async def fail_once(prompt):
        return await down(prompt) if len(first.requests) == 1 else "first"

    async def die_once(prompt):
        return "second" if runtime.kills else await runtime.die_here()

    first, second = Fake(fail_once, name="a"), Fake(call("look"), die_once, name="b")
    runtime = await start_runtime(Agent("clerk", tools=[look]), model=[first, second])

    run = await runtime.run()
    assert (run.output, len(first.requests)) == ("second", 1)
    assert [failed["model"] for failed in await runtime.events(run.id, "model.failed")] == ["a"]
    assert (await runtime.run()).output == "first"


async def test_a_fault_of_the_request_opens_no_breaker(start_runtime):
    async def decline(prompt):
        raise ModelError("No.", code="model_declined")

    runtime = await start_runtime(
        Agent("clerk"), model=[first := Fake(decline, name="a"), Fake("second", name="b")]
    )
    assert [(await runtime.run()).output for _ in range(8)] == ["second"] * 8
    assert len(first.requests) == 8


async def test_rules_come_after_the_models_and_may_pass_raise_or_call_tools(start_runtime):
    def broken(prompt):
        raise ValueError("oops")

    async def by_rote(prompt):
        return f"It was {prompt.results[0]}" if prompt.results else call("look")

    runtime = await start_runtime(
        Agent("clerk", tools=[look]), model=[Fake(down), lambda prompt: None, broken, by_rote]
    )
    run = await runtime.run()

    assert run.output == "It was seen"
    assert {reply["model"] for reply in await runtime.events(run.id, "model.replied")} == {"rule:by_rote"}
    assert "rule_failed" in {
        failed["error"]["code"] for failed in await runtime.events(run.id, "model.failed")
    }


async def test_a_person_comes_last_holds_no_worker_and_is_held_to_the_output_type(start_runtime):
    runtime = await start_runtime(
        Agent("clerk", output=list[int]), model=[Fake(down), lambda prompt: None, "person"]
    )
    run = await runtime.run("Count to two")
    [question] = run.waiting_on
    assert question.kind == "question" and "Count to two" in question.reason
    assert await runtime.holds() == 0

    await runtime.restart()
    [again] = (await runtime.reply(question, "one, two")).waiting_on
    assert "cannot be used" in again.reason
    assert (await runtime.reply(again, '{"value": [1, 2]}')).output == [1, 2]


async def test_when_all_fail_the_error_names_each(start_runtime):
    runtime = await start_runtime(Agent("clerk"), model=[Fake(down, name="a"), Fake(down, name="b")])
    for _ in range(8):  # past the point at which both breakers open
        run = await runtime.run()
        assert run.error.code == "model_unavailable" and run.error.message.count("is down") == 2
