"""`effort`, `headers` and `extra_body`, and how instructions and tools are sent to OpenAI."""

import dataclasses
import logging
import pickle
from dataclasses import replace

import pytest
from anthropic.types import OutputConfigParam, ThinkingConfigParam
from openai.types.responses import EasyInputMessageParam
from openai.types.shared_params import Reasoning
from pydantic import TypeAdapter
from support.api_rules import assert_accepted, body_for
from support.model_events import APIS, answers
from support.model_outcomes import failure_of
from support.model_server import CITY, QUESTION, Sink, refusal

from triga import Agent, App
from triga.errors import DefinitionError
from triga.runtime.models.model import Model
from triga.runtime.redaction.provider_keys import without_keys
from triga.runtime.schema.messages import ToolSpec

SECRET = "gw-7f3a9c2e5b8d4a61"
SDK_TYPES = {"reasoning": Reasoning, "output_config": OutputConfigParam, "thinking": ThinkingConfigParam}


@pytest.mark.parametrize(
    ("api", "effort", "fields"),
    [
        ("chat", "minimal", {"reasoning_effort": "minimal"}),
        ("responses", "xhigh", {"reasoning": {"effort": "xhigh"}}),
        ("messages", "low", {"output_config": {"effort": "low"}, "thinking": {"type": "adaptive"}}),
        ("messages", "max", {"output_config": {"effort": "max"}, "max_tokens": 64_000}),
        ("messages", "none", {"thinking": {"type": "disabled"}}),
    ],
)
async def test_effort_takes_each_apis_form(server, connect, api, effort, fields):
    server.answer(answers(api))
    await connect(api=api, effort=effort, context_window=10**6).complete(QUESTION, Sink())
    assert {name: server.body[name] for name in fields} == fields
    for name in SDK_TYPES.keys() & server.body.keys():
        assert TypeAdapter(SDK_TYPES[name]).validate_python(server.body[name]) == server.body[name]


@pytest.mark.parametrize(
    ("api", "options", "field", "kept"),
    [
        ("messages", {"effort": "low"}, "output_config", {"effort": "low"}),
        ("responses", {"extra_body": {"text": {"verbosity": "low"}}}, "text", {"verbosity": "low"}),
    ],
)
async def test_options_join_the_output_schema_and_outlast_it(server, connect, api, options, field, kept):
    server.answer(refusal(400, "The grammar is too large."), answers(api, "{}"))
    await connect(api=api, **options).complete(replace(QUESTION, tools=[], output_schema=CITY), Sink())
    first, second = (request.body[field] for request in server.requests)
    assert (first.keys(), second) == ({"format", *kept}, kept)


def test_chat_waits_for_deep_reasoning_that_it_cannot_see():
    waits = [Model("gemini:m", effort=effort).endpoint().first_byte_timeout for effort in ("low", "high")]
    assert waits == [180, 600]


@pytest.mark.parametrize("api", APIS)
async def test_headers_are_sent_and_never_shown(server, connect, caplog, api):
    headers = {"Helicone-Auth": f"Bearer {SECRET}", "X-Title": "The Acme Support Desk", "X-Pin": "tulip"}
    server.answer(refusal(503, f"Refused {SECRET} and tulip of The Acme Support Desk."))
    client = connect(api=api, headers=headers, retries=1)
    with caplog.at_level(logging.DEBUG):
        error = await failure_of(client)
    server.answer(refusal(404))
    await client.probe()
    for request in server.requests:
        assert {name: request.headers[name.lower()] for name in headers} == headers
    model = Model("openai:m", headers=headers, extra_body={"user": SECRET})
    shown = f"{error} {caplog.text} {model!r} {model.endpoint()!r}"
    assert "Refused" in caplog.text and not any(each in shown for each in (SECRET, "tulip", "Acme"))
    assert without_keys(f"{SECRET} at The Acme Support Desk") == "[key] at The Acme Support Desk"


@pytest.mark.parametrize("name", ["X-Tenant-Id", "X-Session-Id", "OpenAI-Project", "X-Partition-Key"])
def test_an_id_in_a_header_stays_whole_in_a_runs_data(name):
    value = "7c9e6679-7425-40de-944b-e07fc1f90ae7"
    Model("compat:m", base_url="http://127.0.0.1:9/v1", headers={name: value}).check()
    assert without_keys(value) == value


@pytest.mark.parametrize("name", ["openai:m", "azure:m"])
async def test_an_authorization_header_replaces_the_key(server, connect, name):
    server.answer(answers("responses"))
    await connect(name, headers={"Authorization": "Basic dTpw"}).complete(QUESTION, Sink())
    assert server.requests[0].headers["authorization"] == "Basic dTpw"


def test_a_model_keeps_its_own_copy_of_the_options():
    body = {"provider": {"order": ["a"]}}
    model = Model("openai:m", effort="low", headers={"X-A": "b"}, extra_body=body)
    body["provider"]["order"].clear()
    assert model.extra_body == {"provider": {"order": ["a"]}}
    assert {model} == {pickle.loads(pickle.dumps(model)), dataclasses.replace(model)}


@pytest.mark.parametrize(
    ("name", "options", "complaint"),
    [
        ("openai:m", {"effort": "extreme"}, "one of none, minimal, low"),
        ("bedrock:claude", {"effort": "minimal"}, "one of none, low"),
        ("local:a/b", {"effort": "low"}, "takes no effort"),
        ("openai:m", {"headers": [SECRET]}, "must be a dict"),
        ("openai:m", {"headers": {f"Bearer {SECRET}": "x"}}, "name that is not valid"),
        ("openai:m", {"headers": {"X-Key": f"{SECRET}\r\nHost: x"}}, "value for X-Key"),
        ("openai:m", {"headers": {"X-Key": None}}, "value for X-Key"),
        ("openai:m", {"headers": {"Content-Length": "1"}}, "sets itself"),
        ("openai:m", {"headers": {"x-a": "1", "X-A": "2"}}, "twice"),
        ("openai:m", {"extra_body": {"seed": float("nan")}}, "only JSON"),
        ("openai:m", {"extra_body": {"seed": {SECRET}}}, "only JSON"),
        ("openai:m", {"extra_body": "{}"}, "must be a dict"),
        ("openai:m", {"extra_body": {"stream": False}}, "may not replace stream"),
        ("openai:m", {"extra_body": {"max_output_tokens": 9}}, "Use max_tokens="),
        ("openai:m", {"extra_body": {"text": None}}, "text.format"),
        ("openai:m", {"extra_body": {"output_config": {"format": {}}}}, "output="),
        ("openai:m", {"effort": "low", "extra_body": {"reasoning": {"effort": "high"}}}, "effort= sets"),
    ],
)
def test_a_bad_option_names_its_fault_and_no_secret(name, options, complaint):
    with pytest.raises(DefinitionError, match=complaint) as caught:
        Model(name, **options)
    assert SECRET not in str(caught.value)


async def test_instructions_lead_the_input_where_gpt_caches_them(server, connect):
    server.answer(refusal(400, "prompt_cache_breakpoint is not supported"), answers("responses"))
    await connect("openai:gpt-6.2-sol", api_key="k").complete(QUESTION, Sink())
    marked, plain = (request.body for request in server.requests)
    part = {"type": "input_text", "text": "Be brief.", "prompt_cache_breakpoint": {"mode": "explicit"}}
    message = TypeAdapter(EasyInputMessageParam).validate_python(marked["input"][0])
    assert message == {"role": "developer", "content": [part]} and "instructions" not in marked
    assert plain["input"][0] == {"role": "developer", "content": "Be brief."}
    assert body_for("azure:prod", QUESTION)["input"] == plain["input"]
    assert_accepted(QUESTION, ["openai:gpt-6.3-astra"])
    await connect(api="responses").complete(QUESTION, Sink())
    assert server.body["instructions"] == "Be brief."


async def test_too_many_tools_fail_before_the_request(server, connect):
    tools = [ToolSpec(f"t{n}", "", CITY) for n in range(129)]
    model = connect("azure:m", api="chat", api_key="k")
    error = await failure_of(model, replace(QUESTION, tools=tools))
    assert (error.code, server.requests) == ("model_tools_unsupported", [])
    assert "at most 128 tools, and would get 129" in error.message
    await model.complete(replace(QUESTION, tools=tools[1:]), Sink())
    await connect("openai:m", api="chat", api_key="k").complete(replace(QUESTION, tools=tools), Sink())
    assert len(server.requests) == 2


def test_too_many_tools_stop_an_app_from_starting():
    def check(model, tool_search=False, **options):
        helpers = [Agent(f"a{n}", description="Helps.", **options) for n in range(129)]
        desk = Agent("desk", tools=helpers, tool_search=tool_search)
        App(desk, model=Model(model, api_key="k"))._blueprint.check_models()

    with pytest.raises(DefinitionError, match="'desk' has too many tools: deepseek:m takes at most 128"):
        check("deepseek:m")
    check("deepseek:m", requires="staff")
    check("deepseek:m", tool_search=None)
    check("openai:m")


async def test_the_environments_key_does_not_go_along_with_ones_own_authorization(server, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_API_KEY", SECRET)
    server.answer(answers("messages"))
    client = Model("anthropic:m", base_url=server.url, headers={"Authorization": "Bearer gateway"}).connect()
    await client.complete(QUESTION, Sink())
    await client.aclose()
    assert SECRET not in str(server.requests[0].headers)
