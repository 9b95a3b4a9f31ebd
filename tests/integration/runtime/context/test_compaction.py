"""Summaries, overflows and large results."""

import json

import pytest
from support.in_process_runtime import Fake, down, size_of

from triga import Agent, ContextStrategy, Limits, call, tool

ROOMY = Limits(turns=40, tool_calls=40)
ROWS = [{"id": number, "name": "Needle" if number == 2500 else "hay"} for number in range(5000)]


@tool(effect="read")
async def page(number: int) -> str:
    """Read a page."""
    return f"page {number} " * 80


@tool(effect="read")
async def rows() -> list[dict]:
    """List the rows."""
    return ROWS


def read_20_pages(prompt):
    return "done" if prompt.turn > 20 else call("page", number=prompt.turn)


def reader(context):
    return Agent("reader", instructions="Read on.", tools=[page], context=context, limits=ROOMY)


async def test_a_cheaper_model_writes_the_summaries_and_its_tokens_count(start_runtime):
    main, cheap = Fake(read_20_pages, window=2000), Fake(name="cheap", summariser="Pages were read.")
    runtime = await start_runtime(reader(ContextStrategy(model=cheap)), model=main)
    run = await runtime.run("Read it all")

    assert run.output == "done" and cheap.summaries and not main.summaries
    assert max(map(size_of, main.requests)) < 2000
    assert "Pages were read." in main.requests[-1].messages[1].text
    assert run.usage.model_calls == 21 + len(cheap.summaries)
    assert run.usage.input_tokens == sum(map(size_of, main.requests + cheap.summaries))


async def test_a_summariser_that_is_down_costs_the_summary_and_not_the_run(start_runtime):
    strategy = ContextStrategy("facts", model=Fake(name="cheap", summariser=down))
    runtime = await start_runtime(reader(strategy), model=Fake(read_20_pages, window=2000))
    run = await runtime.run()

    assert run.output == "done"
    assert {cut["error"]["code"] for cut in await runtime.events(run.id, "context.compacted")} == {
        "model_unavailable"
    }


@pytest.mark.parametrize("kind", ["window", "summary", "facts", "full"])
async def test_an_overflow_compacts_and_retries_unless_all_is_to_be_kept(start_runtime, kind):
    runtime = await start_runtime(reader(kind), model=Fake(read_20_pages, takes=1500))
    run = await runtime.run()
    assert (run.output or run.error.code) == ("model_context_overflow" if kind == "full" else "done")


async def test_a_goal_that_cannot_fit_fails_at_once(start_runtime):
    runtime = await start_runtime(reader("summary"), model=(model := Fake(read_20_pages, takes=500)))
    assert (await runtime.run("word " * 1000)).error.code == "model_context_overflow"
    assert len(model.requests) == 1


async def test_a_large_result_is_outlined_and_can_be_searched_and_paged_to_its_end(start_runtime):
    pages = []

    def browse(prompt):
        if prompt.turn == 1:
            return call("rows")
        if prompt.turn == 2:
            assert "a JSON list of 5000 items" in prompt.last and len(prompt.last) < 20_000
            return call("read_result", result="call00001", search="needle")
        if prompt.turn == 3:
            assert "2500" in prompt.last
            return call("read_result", result="call00001")
        text, _, note = prompt.last.rpartition("\n")
        pages.append(text)
        more = call("read_result", result="call00001", offset=sum(map(len, pages)))
        return "done" if note == "[The end.]" else more

    runtime = await start_runtime(Agent("reader", tools=[rows], limits=ROOMY), model=Fake(browse))
    assert (await runtime.run()).output == "done"
    assert json.loads("".join(pages)) == ROWS
