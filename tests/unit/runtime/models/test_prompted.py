"""Tools and outputs for a model that is told of them in its prompt."""

import json
from dataclasses import replace

import pytest
from jsonschema import Draft202012Validator
from support.model_server import CITY, QUESTION, Answer, Sink, delta, says

from triga.runtime.models.prompted import to_prompted
from triga.runtime.schema.messages import Reply, Request, ToolCall, ToolResult, ToolSpec, UserMessage

CALL = '{"tool": "lookup", "arguments": {"city": "Oslo"}}'


@pytest.fixture
def model(connect):
    return connect(tool_mode="prompted", retries=1)


async def test_a_call_and_then_an_answer(server, model):
    server.answer(says(*CALL), says(*json.dumps({"answer": 'It is "mild" 😀.'})))
    sink = Sink()
    first = await model.complete(QUESTION, sink)
    assert (first.text, sink.text) == ("", "")
    assert first.calls == [ToolCall(name="lookup", arguments={"city": "Oslo"})]

    messages = [*QUESTION.messages, first, ToolResult(first.calls[0], "mild"), UserMessage("Hurry.")]
    second = await model.complete(replace(QUESTION, messages=messages), sink)
    assert second.text == sink.text == 'It is "mild" 😀.'
    assert len(sink.writes) > 1
    assert sink.resets == 0

    system, _, call, result = server.body["messages"]
    assert "tools" not in server.body
    assert system["content"].startswith("Be brief.")
    assert "lookup: Look up a forecast." in system["content"]
    assert call == {"role": "assistant", "content": CALL}
    assert result["role"] == "user"
    assert result["content"].startswith("Result of lookup: mild")
    assert result["content"].endswith("Hurry.")


async def test_the_reply_schema_allows_no_empty_answer(server, model):
    await model.complete(QUESTION, Sink())
    fits = Draft202012Validator(server.body["response_format"]["json_schema"]["schema"]).is_valid
    assert fits({"answer": "Mild."}) and not fits({"answer": ""})


async def test_the_reply_schema_allows_only_right_calls_and_answers(server, model):
    await model.complete(replace(QUESTION, output_schema=CITY), Sink())
    fits = Draft202012Validator(server.body["response_format"]["json_schema"]["schema"]).is_valid
    assert fits(json.loads(CALL))
    assert fits({"answer": {"city": "Oslo"}})
    assert not fits({"answer": "Oslo"})
    assert not fits({"tool": "lookup", "arguments": {}})
    assert not fits({"tool": "other", "arguments": {}})


async def test_recursive_schemas_of_one_name_stay_apart(server, model):
    def chain(kind):
        link = {"type": "object", "properties": {"value": {"type": kind}, "next": {"$ref": "#/$defs/Link"}}}
        return {"$ref": "#/$defs/Link", "$defs": {"Link": link}}

    request = replace(QUESTION, tools=[ToolSpec("walk", "", chain("integer"))], output_schema=chain("string"))
    await model.complete(request, Sink())
    fits = Draft202012Validator(server.body["response_format"]["json_schema"]["schema"]).is_valid
    numbers, words = ({"next": {"next": {"next": {"value": value}}}} for value in (1, "a"))
    assert fits({"tool": "walk", "arguments": numbers})
    assert fits({"answer": words})
    assert not fits({"answer": numbers})


@pytest.mark.parametrize(
    ("written", "text"),
    [
        ('{"answer": {"city": "Oslo"}}', '{"city": "Oslo"}'),
        ('```json\n{"answer": "Mild."}\n```', "Mild."),
        ("Mild, in plain words.", "Mild, in plain words."),
    ],
)
async def test_forms_of_an_answer(server, model, written, text):
    server.answer(says(*written))
    sink = Sink()
    assert (await model.complete(QUESTION, sink)).text == sink.text == text


@pytest.mark.parametrize(("written", "finish"), [(CALL, "length"), (CALL[:-1], "stop")])
async def test_a_cut_off_call_is_not_repaired(server, model, written, finish):
    server.answer(says(written, finish=finish))
    reply = await model.complete(QUESTION, Sink())
    assert (reply.cut_short, reply.calls) == (True, [])


async def test_a_retry_resets_the_streamed_answer(server, model):
    server.answer(Answer([delta(content='{"answer": "Col')]), says('{"answer": "Mi', 'ld."}'))
    sink = Sink()
    await model.complete(QUESTION, sink)
    assert (sink.writes, sink.resets) == (["Mi", "ld."], 1)


@pytest.mark.parametrize("schema", [None, CITY])
async def test_without_tools_it_is_the_native_request(server, connect, model, schema):
    server.answer(says(CALL))
    request = Request("Be brief.", QUESTION.messages, output_schema=schema)
    assert await model.complete(request, Sink()) == await connect().complete(request, Sink())
    assert server.requests[0].body == server.requests[1].body


def test_history_is_shown_in_the_form_that_is_wanted_now():
    call = ToolCall(name="ping", arguments={})
    history = [
        Reply(model="m", text="Hi."),
        Reply(model="m", calls=[call]),
        ToolResult(call, "down", failed=True),
    ]
    with_tools = to_prompted(replace(QUESTION, messages=history)).messages
    assert with_tools[0].text == '{"answer": "Hi."}'
    assert to_prompted(Request("", history)).messages == [
        history[0],
        Reply(model="m", text='{"tool": "ping", "arguments": {}}'),
        UserMessage("ping failed: down"),
    ]


def test_after_a_result_the_model_is_reminded_of_both_forms():
    call = ToolCall(name="ping", arguments={})
    history = [Reply(model="m", calls=[call]), ToolResult(call, "up")]
    reminder = to_prompted(replace(QUESTION, messages=history)).messages[-1].text
    assert '{"tool":' in reminder and '{"answer":' in reminder
