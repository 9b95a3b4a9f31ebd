"""The form in which each API is sent images and PDFs, and what counts as a server's refusal of them."""

from dataclasses import replace

import pytest
from anthropic.types.message_create_params import MessageCreateParamsStreaming
from openai.types.chat.completion_create_params import CompletionCreateParamsStreaming
from openai.types.responses.response_create_params import ResponseCreateParamsStreaming
from pydantic import TypeAdapter
from support.api_rules import assert_accepted, body_for
from support.model_server import DONE, TOOLS, Answer, Sink, delta, refusal

from triga import DefinitionError, Model
from triga.errors import ModelError
from triga.runtime.models.local.client import _chat_turns
from triga.runtime.schema.messages import PDF, Attachment, Reply, Request, ToolCall, ToolResult, UserMessage

CHART = Attachment("file_1", "chart.png", "[The chart:]", "image/png", "AAAA", 100)
REPORT = Attachment("file_2", "report", "[The report:]", PDF, "BBBB", 2000)
FIRST, SECOND = (ToolCall(id=id, name="ping", arguments={}) for id in ("call00001", "call00002"))
ASKED = Request("", [UserMessage("What is it?", attachments=(CHART,))])
WITH_FILES = Request(
    "Be brief.",
    [
        UserMessage("Compare.", attachments=(CHART, REPORT)),
        Reply(model="", calls=[FIRST, SECOND]),
        ToolResult(FIRST, "Drawn.", attachments=(CHART, REPORT)),
        ToolResult(SECOND, "Pong."),
        UserMessage("Hurry."),
    ],
    TOOLS,
)


def as_read(value):
    if isinstance(value, dict):
        return {key: as_read(item) for key, item in value.items()}
    return value if isinstance(value, str | int | float | None) else [as_read(item) for item in value]


def kinds(parts):
    return [part["type"] for part in parts]


@pytest.mark.parametrize(
    ("name", "parameters"),
    [
        ("compat:m", CompletionCreateParamsStreaming),
        ("openai:m", ResponseCreateParamsStreaming),
        ("anthropic:m", MessageCreateParamsStreaming),
    ],
)
def test_bodies_with_files_fit_the_sdks_parameter_types(name, parameters):
    body, adapter = body_for(name, WITH_FILES), TypeAdapter(parameters)
    assert as_read(adapter.validate_python(body)) == body
    assert str(body).count("AAAA") == str(body).count("BBBB") == 2


def test_requests_with_files_keep_each_apis_rules():
    assert_accepted(WITH_FILES)
    assert_accepted(replace(WITH_FILES, messages=WITH_FILES.messages[:-1]))


def test_chat_sends_a_results_files_after_the_turns_last_result():
    *_, first, second, user = body_for("gemini:m", WITH_FILES)["messages"]
    assert (first["content"], second["content"], user["role"]) == ("Drawn.", "Pong.", "user")
    assert kinds(user["content"]) == ["text", "text", "image_url", "text", "file", "text", "text"]
    assert user["content"][5]["text"].endswith("earlier request:]\nCompare.")
    assert user["content"][2]["image_url"] == {"url": "data:image/png;base64,AAAA"}
    assert user["content"][4]["file"] == {
        "filename": "file_2.pdf",
        "file_data": "data:application/pdf;base64,BBBB",
    }


@pytest.mark.parametrize("name", ["openai:m", "azure:m", "bedrock:openai.gpt-6.1-sol"])
def test_responses_sends_a_results_files_in_its_output(name):
    output = next(item["output"] for item in body_for(name, WITH_FILES)["input"] if "output" in item)
    assert kinds(output) == ["input_text", "input_text", "input_image", "input_text", "input_file"]


@pytest.mark.parametrize(
    "name", ["anthropic:m", "azure:claude-haiku-5-5", "bedrock:anthropic.claude-haiku-5-5"]
)
def test_messages_sends_files_before_a_question_and_within_a_result(name):
    goal, _, results = body_for(name, WITH_FILES)["messages"]
    assert kinds(goal["content"]) == ["text", "image", "text", "document", "text"]
    assert kinds(results["content"][0]["content"]) == ["text", "text", "image", "text", "document"]


async def test_prompted_mode_keeps_a_results_image(server, connect):
    await connect(tool_mode="prompted").complete(WITH_FILES, Sink())
    assert [turn["role"] for turn in server.body["messages"]] == ["system", "user", "assistant", "user"]
    assert "image_url" in kinds(server.body["messages"][-1]["content"])


def test_attachments_that_are_all_text_leave_a_message_a_string():
    request = Request("", [UserMessage("Sum up.", attachments=(Attachment("file_2", "a.pdf", "Page one"),))])
    turns = [{"role": "user", "content": "Sum up.\n\nPage one"}]
    assert body_for("deepseek:m", request)["messages"] == _chat_turns(request) == turns


@pytest.mark.parametrize(
    ("name", "sight"),
    [
        *((name, "pdfs") for name in ("openai:m", "anthropic:m", "azure:m", "vertex:claude-haiku-5-5")),
        *(
            (name, "images")
            for name in ("gemini:gemini-3.8-flash", "vertex:gemini-3.8-flash", "compat:SmolVLM-256M")
        ),
        *((name, "images") for name in ("ollama:qwen2.5vl:7b", "openrouter:anthropic/claude-haiku-5-5")),
        *(
            (name, "text")
            for name in ("deepseek:m", "compat:vllm-model", "ollama:gpt-oss", "bedrock:m", "local:a/b-vl")
        ),
    ],
)
def test_a_model_sees_only_if_its_provider_or_its_name_says_so(name, sight):
    assert Model(name).sight == sight


def test_the_option_outranks_the_variable_which_outranks_the_default(monkeypatch):
    assert (Model("compat:m", vision=True).sight, Model("openai:m", vision=False).sight) == ("images", "text")
    monkeypatch.setenv("TRIGA_VISION", "1")
    assert (Model("compat:m").sight, Model("compat:m", vision=False).sight) == ("images", "text")
    monkeypatch.setenv("TRIGA_VISION", "perhaps")
    with pytest.raises(DefinitionError, match="TRIGA_VISION must be 1 or 0"):
        Model("openai:m", api_key="k").check()
    with pytest.raises(DefinitionError, match="takes only text"):
        Model("local:a/b", vision=True)


@pytest.mark.parametrize(
    ("status", "message", "code"),
    [
        (400, "unknown variant `image_url`, expected `text`", "model_cannot_see"),
        (400, "my-vision is not a multimodal model", "model_cannot_see"),
        (404, "No endpoints found that support image input", "model_cannot_see"),
        (500, "image input is not supported - hint: provide the mmproj", "model_cannot_see"),
        (500, "The image service is overloaded", "model_unavailable"),
        (400, "my-vision takes no top_k", "model_bad_request"),
    ],
)
async def test_a_refusal_of_images_is_told_from_other_errors(server, connect, status, message, code):
    server.answer(refusal(status, message))
    with pytest.raises(ModelError) as raised:
        await connect("compat:my-vision").complete(ASKED, Sink())
    assert raised.value.code == code and message in raised.value.message


async def test_an_images_bytes_do_not_count_as_text(server, connect):
    server.answer(Answer([delta("stop", content="Red."), DONE]))
    large = Request("", [UserMessage("What?", attachments=(replace(CHART, base64="A" * 400_000),))])
    assert 100 < (await connect("ollama:llava").complete(large, Sink())).tokens.input < 200
