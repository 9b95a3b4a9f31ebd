"""What is sent to a Chat Completions server."""

import json
import re
from dataclasses import replace

import pytest
from jsonschema import Draft202012Validator
from pydantic import BaseModel
from support.model_server import CITY, DONE, QUESTION, TOOLS, Answer, Sink, delta, fragment, refusal, says

from triga.runtime.models.schemas import inline_references, portable_name
from triga.runtime.schema.messages import Reply, Request, ToolCall, ToolResult, ToolSpec, UserMessage


@pytest.fixture
def send(server, connect):
    async def send(request, name="compat:m", **options):
        await connect(name, **options).complete(request, Sink())
        return server.body

    return send


def wire_call(call_id, name, arguments):
    return {"id": call_id, "type": "function", "function": {"name": name, "arguments": arguments}}


async def test_a_conversation_on_the_wire(send):
    good = ToolCall(name="lookup", arguments={"city": "Oslo"}, id="c1")
    bad = ToolCall(name="lookup", arguments="{oops", id="c2")
    messages = [
        UserMessage("One \ud83d"),
        Reply(model="compat:m", cut_short=True),
        UserMessage("Two"),
        Reply(model="compat:m", calls=[good, bad]),
        ToolResult(good, "mild"),
        ToolResult(bad, "not JSON", failed=True),
    ]
    calls = [
        wire_call("c1", "lookup", '{"city":"Oslo"}'),
        wire_call("c2", "lookup", '{"invalid_json":"{oops"}'),
    ]
    assert await send(Request("Be brief.", messages)) == {
        "model": "m",
        "stream": True,
        "stream_options": {"include_usage": True},
        "messages": [
            {"role": "system", "content": "Be brief."},
            {"role": "user", "content": "One \ufffd\n\nTwo"},
            {"role": "assistant", "content": "", "tool_calls": calls},
            {"role": "tool", "tool_call_id": "c1", "content": "mild"},
            {"role": "tool", "tool_call_id": "c2", "content": "Error: not JSON"},
        ],
    }


@pytest.mark.parametrize(("name", "cap"), [("openai:m", "max_completion_tokens"), ("compat:m", "max_tokens")])
async def test_sampling_options(send, name, cap):
    body = await send(QUESTION, name, api="chat", api_key="k", max_tokens=9, temperature=0)
    assert {key: body[key] for key in body if "tokens" in key} == {cap: 9}
    assert body["temperature"] == 0


async def test_reasoning_and_signatures_go_back_only_to_their_model(server, connect, send):
    signature = {"google": {"thought_signature": "c2ln"}}
    thought = {"type": "reasoning.text", "index": 0}
    sealed = {"type": "reasoning.encrypted", "id": "theirs", "data": "x"}
    pieces = [
        delta(reasoning_content="Hm.", reasoning_details=[thought | {"text": "H"}]),
        delta(reasoning_details=[thought | {"text": "m.", "signature": "s"}, sealed]),
        fragment("{}", "ping", index=0, id="theirs", extra_content=signature),
        fragment("{}", "ping", index=1, id="unsigned"),
        DONE,
    ]
    server.answer(Answer(pieces))
    reply = await connect().complete(QUESTION, Sink())
    for number, call in enumerate(reply.calls):
        call.id = f"c{number}"
    request = Request("", [UserMessage("Go."), reply, *(ToolResult(call, "ok") for call in reply.calls)])

    _, turn, *results = (await send(request))["messages"]
    assert turn["reasoning_content"] == "Hm."
    assert turn["reasoning_details"] == [thought | {"text": "Hm.", "signature": "s"}, sealed]
    assert turn["tool_calls"][0] == wire_call("theirs", "ping", "{}") | {"extra_content": signature}
    assert [result["tool_call_id"] for result in results] == ["theirs", "c1"]

    _, turn, *results = (await send(request, "compat:other"))["messages"]
    calls = [wire_call("c0", "ping", "{}"), wire_call("c1", "ping", "{}")]
    assert turn == {"role": "assistant", "content": "", "tool_calls": calls}
    assert [result["tool_call_id"] for result in results] == ["c0", "c1"]


async def test_tool_names_are_made_portable_and_mapped_back(server, connect):
    names = ["files.read", "files/read", "files_read", "2fa", "x" * 100, "søk"]
    server.answer(Answer([*(fragment("{}", portable_name(name)) for name in names), DONE]))
    request = replace(QUESTION, tools=[ToolSpec(name, "", CITY) for name in names])
    reply = await connect().complete(request, Sink())
    sent = {tool["function"]["name"] for tool in server.body["tools"]}
    assert len(sent) == len(names)
    assert all(re.fullmatch(r"[A-Za-z_][A-Za-z0-9_-]{0,63}", name) for name in sent)
    assert [call.name for call in reply.calls] == names


class Place(BaseModel):
    city: str


class Trip(BaseModel):
    stop: Place
    onward: "list[Trip]" = []


async def test_references_are_inlined(send):
    schema = {
        "properties": {"to": {"$ref": "#/$defs/Place", "description": "Where"}},
        "$defs": {"Place": CITY},
    }
    body = await send(replace(QUESTION, tools=[ToolSpec("go", "", schema)]))
    assert body["tools"][0]["function"]["parameters"] == {
        "type": "object",
        "properties": {"to": CITY | {"description": "Where"}},
    }


def test_a_recursive_schema_keeps_its_meaning():
    schema = inline_references(Trip.model_json_schema())
    assert list(schema["$defs"]) == ["Trip"]
    validator = Draft202012Validator(schema)
    assert validator.is_valid({"stop": {"city": "a"}, "onward": [{"stop": {"city": "b"}}]})
    assert not validator.is_valid({"stop": {"city": "a"}, "onward": [{"stop": {"city": 1}}]})


PROSE = [UserMessage("Where?"), Reply(model="compat:m", text="Oslo."), UserMessage("That is not JSON.")]
FOLLOW_UP = [UserMessage("Where?"), Reply(model="compat:m", text='{"city":"Oslo"}'), UserMessage("And now?")]


@pytest.mark.parametrize(
    ("name", "tools", "messages", "enforced"),
    [
        ("compat:m", [], QUESTION.messages, True),
        ("openai:m", TOOLS, QUESTION.messages, True),
        ("compat:m", TOOLS, QUESTION.messages, False),
        ("compat:m", TOOLS, FOLLOW_UP, False),
        ("compat:m", TOOLS, PROSE, True),
    ],
)
async def test_a_schema_is_enforced_only_where_it_blocks_no_call(send, name, tools, messages, enforced):
    body = await send(Request("Be brief.", messages, tools, CITY), name, api="chat", api_key="k")
    assert json.dumps(CITY) in body["messages"][0]["content"]
    assert "tool_choice" not in body
    assert body.get("response_format", {}).get("json_schema", {}).get("schema") == (
        CITY if enforced else None
    )


async def test_a_code_fence_is_taken_off_structured_output_only(server, connect):
    fenced = '```json\n{"city": "Oslo"}\n```'
    server.answer(says(fenced))
    assert (
        await connect().complete(replace(QUESTION, output_schema=CITY), Sink())
    ).text == '{"city": "Oslo"}'
    assert (await connect().complete(QUESTION, Sink())).text == fenced


async def test_optional_fields_that_the_server_refuses_are_left_out(server, send):
    server.answer(
        refusal(422, "Extra inputs are not permitted: stream_options"),
        refusal(400, "This response_format type is unavailable now"),
        refusal(400, "Use 'max_completion_tokens' instead."),
        says("{}"),
    )
    body = await send(Request("", QUESTION.messages, output_schema=CITY), max_tokens=9)
    assert set(body) == {"model", "messages", "stream", "max_completion_tokens"}
