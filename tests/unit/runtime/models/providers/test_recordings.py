"""Replies collected from many servers, with the official SDKs as the judges of what the real ones say."""

import json

import anthropic
import httpx2
import openai
import pytest
from support.api_rules import assert_accepted
from support.model_events import APIS
from support.model_outcomes import cases, failure_of, outcome, splits
from support.model_server import QUESTION, Answer, Sink

from triga.runtime.schema.messages import Request, ToolResult, UserMessage


@pytest.mark.parametrize("case", cases("wire_cases.jsonl", "name"))
async def test_odd_reply_however_it_is_split(case, server, connect):
    holds_output = '"choices"' in case["body"]  # a bare error may come in any API
    for api in ["chat"] if holds_output else APIS:
        client = connect(api=api)
        for pieces in splits(case["body"].encode()):
            server.answer(Answer(pieces, case["status"], case["headers"]))
            assert await outcome(client) == case["expect"]


def sdk(maker, case):
    def replay(request):
        headers = {"content-type": case["content_type"]}
        return httpx2.Response(case["status"], headers=headers, content=case["body"].encode())

    http = httpx2.Client(transport=httpx2.MockTransport(replay))
    return maker(api_key="none", base_url="http://127.0.0.1/v1", http_client=http, max_retries=0)


def read_chat(case, streamed):
    chat = sdk(openai.OpenAI, case).chat.completions
    if streamed:
        with chat.stream(model="m", messages=[]) as stream:
            completion = stream.until_done().current_completion_snapshot
    else:
        completion = chat.create(model="m", messages=[])
    message, usage = completion.choices[0].message, completion.usage
    calls = [
        (call.function.name, json.loads(call.function.arguments or "{}")) for call in message.tool_calls or []
    ]
    return (
        message.content or "",
        calls,
        usage and (usage.prompt_tokens, usage.completion_tokens, usage.total_tokens),
    )


def read_responses(case, streamed):
    response = sdk(openai.OpenAI, case).responses.create(model="m", input="", stream=streamed)
    if streamed:
        (response,) = [event.response for event in response if event.type == "response.completed"]
    calls = [
        (item.name, json.loads(item.arguments)) for item in response.output if item.type == "function_call"
    ]
    usage = response.usage
    return response.output_text, calls, (usage.input_tokens, usage.output_tokens, usage.total_tokens)


def read_messages(case, streamed):
    messages = sdk(anthropic.Anthropic, case).messages
    if streamed:
        with messages.stream(model="m", messages=[], max_tokens=1) as stream:
            message = stream.get_final_message()
    else:
        message = messages.create(model="m", messages=[], max_tokens=1)
    text = "".join(block.text for block in message.content if block.type == "text")
    calls = [(block.name, block.input) for block in message.content if block.type == "tool_use"]
    usage = message.usage
    sent = usage.input_tokens + usage.cache_read_input_tokens + usage.cache_creation_input_tokens
    return text, calls, (sent, usage.output_tokens, sent + usage.output_tokens)


ORACLES = {"chat": read_chat, "responses": read_responses, "messages": read_messages}


def expected_code(case):
    if case["status"] == 429:
        return "model_rate_limited"
    return "model_context_overflow" if "context_length_exceeded" in case["source"] else "model_bad_request"


@pytest.mark.parametrize("case", cases("provider_replies.jsonl", "source"))
async def test_a_real_reply_is_read_as_the_sdk_reads_it(case, server, connect):
    server.answer(Answer([case["body"].encode()], case["status"], {"content-type": case["content_type"]}))
    name = {"chat": "deepseek:m", "responses": "openai:m", "messages": "anthropic:m"}[case["api"]]
    client = connect(name, api_key="none")
    try:
        text, calls, usage = ORACLES[case["api"]](case, "event-stream" in case["content_type"])
    except (openai.APIError, anthropic.APIError):
        assert (await failure_of(client)).code == expected_code(case)
        return

    sink = Sink()
    reply = await client.complete(QUESTION, sink)
    assert reply.text == sink.text == text
    assert [(call.name, call.arguments) for call in reply.calls] == calls
    assert not reply.cut_short
    if usage:
        sent, written, total = usage
        # Some providers bill reasoning that only the total shows.
        assert (reply.tokens.input, reply.tokens.output) == (sent, max(written, total - sent))

    results = [ToolResult(call, "ok") for call in reply.calls]
    assert_accepted(Request("", [UserMessage("Go."), reply, *(results or [UserMessage("More.")])]))
