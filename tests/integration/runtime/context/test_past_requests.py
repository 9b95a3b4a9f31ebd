"""A model call's record, against what a provider received over HTTP. The provider's replies are scripted."""

import io
import json

import pytest
from PIL import Image
from pydantic import BaseModel
from support.in_process_runtime import Fake
from support.model_server import DONE, Answer, ModelServer, delta, fragment, refusal, says, usage
from support.waiting import async_wait_until

from triga import Agent, ContextStrategy, Limits, Model, NotFound, Redaction, Team, call, tool
from triga.runtime.schema import events as ev
from triga.runtime.store.redis.keys import key
from triga.tools.identity import LOCAL

ROOMY = Limits(turns=200, tool_calls=200)


@tool(effect="read")
async def page(number: int) -> str:
    """Read a page of the almanac."""
    return f"page {number} by ann@example.com " * (2000 if number == 2 else 25)


def asks(name, **arguments):
    return Answer(
        [fragment(json.dumps(arguments), name, index=0, id="x"), delta("tool_calls"), usage(7, 3), DONE]
    )


def reader(**options):
    return Agent("reader", instructions="Read with care.", tools=[page], limits=ROOMY, **options)


@pytest.fixture
async def server():
    async with ModelServer() as server:
        yield server


def model_at(server, name="mock", **options):
    return Model(
        f"openai:{name}",
        **{"base_url": server.url, "api_key": "sk-mock-key", "api": "chat", "retries": 0} | options,
    )


async def calls_of(runtime, *runs):
    return [
        await runtime.service.model_call(run.id, event.seq)
        for run in runs
        for event in await runtime.store.reader.journal(run.id)
        if isinstance(event, ev.ModelCallEvent)
    ]


def as_received(body):
    def calls(message):
        asked = message.get("tool_calls", [])
        return [(c["id"], c["function"]["name"], json.loads(c["function"]["arguments"])) for c in asked]

    messages = [(m["role"], m["content"] or "", m.get("tool_call_id"), calls(m)) for m in body["messages"]]
    tools = [
        (t["function"]["name"], t["function"]["description"], t["function"]["parameters"])
        for t in body.get("tools", [])
    ]
    return messages, tools, "response_format" in body


def as_recorded(recorded):
    request = recorded.request
    messages = [
        (m.role, m.text, m.call, [(c.id, c.name, c.arguments) for c in m.calls]) for m in request.messages
    ]
    tools = [(t["name"], t["description"], t["parameters"]) for t in request.tools]
    # Chat Completions gets a user's neighbouring messages as one.
    for n in reversed(range(1, len(messages))):
        if messages[n - 1][0] == messages[n][0] == "user":
            messages[n - 1 : n + 1] = [("user", f"{messages[n - 1][1]}\n\n{messages[n][1]}", None, [])]
    return [("system", request.instructions, None, []), *messages], tools, bool(request.reply_schema)


def assert_same(calls, requests):
    assert all(each.exact for each in calls)
    assert list(map(as_recorded, calls)) == [as_received(each.body) for each in requests]


@pytest.mark.parametrize("is_masked", [False, True])
async def test_records_equal_requests_through_large_results_summaries_a_session_and_a_crash(
    start_runtime, server, is_masked
):
    pages, hung = iter(range(1, 100)), []

    def answer(request):
        if "tools" not in request.body:
            return says("Pages were read.")
        if (number := next(pages)) == 5:
            hung.append(request)
            return Answer([], then="hang")
        return asks("page", number=number) if number % 9 else says("Write to bo@example.com")

    server.answer(answer)
    model = model_at(server, instructions="Think little.")
    agent = reader(context=ContextStrategy(tokens=2500))
    runtime = await start_runtime(agent, model=model, redaction=Redaction(towards_model=is_masked))
    first = await runtime.submit("Read, with password: hunter22", session="s")

    async def has_hung():
        return hung

    await async_wait_until(has_hung)
    await runtime.kill()
    runs = [await runtime.wait(first), await runtime.run("More", session="s")]
    await runtime.archive()
    runs.append(await runtime.run("Yet more", session="s"))

    calls = await calls_of(runtime, *runs)
    assert_same(calls, [each for each in server.requests if each is not hung[0]])
    shown = "".join(each.model_dump_json() for each in calls)
    assert "call read_result" in shown and sum(each.kind == "summary" for each in calls) > 1
    assert ("ann@example.com" in shown) == ("hunter22" in shown) == (not is_masked)


class Verdict(BaseModel):
    is_mild: bool


@pytest.mark.parametrize("mode", ["native", "prompted"])
async def test_each_link_of_a_chain_shows_its_own_form_of_the_request(start_runtime, server, mode):
    final = '{"is_mild": true}' if mode == "native" else '{"answer": {"is_mild": true}}'
    server.answer(refusal(400, "Against our policy."), refusal(503, "Busy.", retry_after="0"), says(final))
    chain = [model_at(server, "big"), model_at(server, "small", tool_mode=mode, retries=1)]
    runtime = await start_runtime(reader(output=Verdict), model=chain)
    refused, answered = await calls_of(runtime, await runtime.run())

    assert_same([refused, answered, answered], server.requests)
    assert refused.model == "openai:big" and "Against our policy" in refused.error.message
    assert "Busy" in answered.retries[0].message and json.loads(answered.reply.text) == {"is_mild": True}


async def test_a_prompted_request_that_another_release_worded_is_not_called_exact(
    start_runtime, server, monkeypatch
):
    server.answer(says('{"answer": "Hello."}'))
    monkeypatch.setattr("triga.runtime.context.recorded_requests.WORDING", "Other words.")
    runtime = await start_runtime(reader(), model=model_at(server, tool_mode="prompted"))
    [answered] = await calls_of(runtime, await runtime.run())
    assert not answered.exact and "another release" in answered.note and answered.reply.text == "Hello."


@pytest.mark.parametrize(
    ("answer", "code"),
    [
        (refusal(400, "Against our policy."), "model_bad_request"),
        (says("", finish="content_filter"), "model_declined"),
        (refusal(400, "Too long.", "context_length_exceeded"), "model_context_overflow"),
        (Answer([], then="hang"), "task_timeout"),
    ],
)
async def test_a_lone_models_failure_is_one_step(start_runtime, server, answer, code):
    server.answer(answer)
    agent = Agent("clerk", limits=Limits(timeout=1 if code == "task_timeout" else 60))
    runtime = await start_runtime(agent, model=model_at(server))
    [failed] = await calls_of(runtime, await runtime.run())
    assert failed.error.code == code and failed.request.messages[0].text == "Go" and failed.exact


async def test_a_handoff_a_given_history_and_an_attachment_are_shown(start_runtime):
    second = Agent("second", instructions="Be second.")
    model = Fake(lambda prompt: "Seen." if prompt.agent == "second" else call("transfer_to_second"))
    runtime = await start_runtime(Agent("first", handoffs=[second]), model=model)
    Image.new("RGB", (9, 9)).save(picture := io.BytesIO(), "PNG")
    file = runtime.store.files.of(LOCAL).save("chart.png", io.BytesIO(picture.getvalue()))
    run = await runtime.run("Look", files=[file.id], history=[{"role": "user", "text": "Earlier"}])

    last = (await calls_of(runtime, run))[-1]
    assert (
        last.exact and last.task != "first" and last.request.instructions == model.requests[-1].instructions
    )
    assert [m.text for m in last.request.messages] == [m.text for m in model.requests[-1].messages]
    assert [(a.name, a.media_type) for a in last.request.messages[1].attachments] == [
        ("chart.png", "image/png")
    ]


async def test_a_deleted_run_leaves_no_word_in_a_later_runs_record(start_runtime):
    model = Fake(lambda prompt: "Noted.", window=1500, summariser="It was about marzipan.")
    runtime = await start_runtime(reader(), model=model)
    first = await runtime.run("marzipan " * 100, session="s")
    later = [await runtime.run("nougat " * 130, session="s") for _ in range(5)]
    before = await calls_of(runtime, *later)
    assert model.summaries and all("marzipan" in each.model_dump_json() for each in before)

    await runtime.store.deletion.delete_run(LOCAL, first.id)
    after = await calls_of(runtime, *later)
    assert len(after) == len(before) and not any(
        each.exact or "marzipan" in each.model_dump_json() for each in after
    )
    assert "deleted" in after[0].note and "marzipan" not in "".join(
        [await stored(runtime, run) for run in later]
    )


async def stored(runtime, run):
    return "".join(await runtime.store.reader._texts(run.id, 0))


async def test_records_do_not_grow_with_turns_or_with_a_sessions_runs(start_runtime):
    model = Fake(lambda p: call("page", number=p.turn + 2) if p.text == "Long" and p.turn < 30 else "Done.")
    runtime = await start_runtime(reader(), model=model)
    runs = [await runtime.run(goal, session="s") for goal in ["Long", *["Short"] * 10]]
    journals = [await runtime.store.reader.journal(run.id) for run in runs]
    sizes = [
        len(json.dumps([e.request, e.parts])) for j in journals for e in j if isinstance(e, ev.ModelReplied)
    ]
    assert len(sizes) == 40 and max(sizes[1:30]) < 150 and set(sizes[30:]) == {sizes[0]}


async def test_a_map_stores_its_prompt_and_tools_once(start_runtime):
    model = Fake(lambda prompt: list(range(200)) if prompt.task == "list" else "Done.")
    runtime = await start_runtime(Team("team", [reader()]), model=model)
    task = {"agent": "reader", "instruction": "Read"}
    tasks = [task | {"id": "list"}, task | {"id": "all", "each": "list"}]
    run = await runtime.run(plan={"tasks": tasks, "inspect": False})
    journal = str(runtime.redis.client.xrange(key("journal", run.id)))
    assert journal.count("model.replied") == 201
    assert journal.count("Read with care.") == journal.count("Read a page of the almanac.") == 1
    last = [e for e in await runtime.store.reader.journal(run.id) if isinstance(e, ev.ModelReplied)][-1]
    assert "Read with care." in (await runtime.service.model_call(run.id, last.seq)).request.instructions


async def test_a_run_of_an_earlier_release_says_that_it_has_no_record(start_runtime, monkeypatch):
    monkeypatch.setattr("triga.runtime.journal.request_log.RequestLog.open", lambda *_: None)
    runtime = await start_runtime(reader(), model=Fake("Done."))
    [old] = await calls_of(runtime, run := await runtime.run())
    assert old.request is None and "earlier release" in old.note and old.reply.text == "Done."
    for seq in (1, 999):
        with pytest.raises(NotFound, match="not a model call"):
            await runtime.service.model_call(run.id, seq)
