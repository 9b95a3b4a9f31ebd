"""Reading streamed Chat Completions replies."""

import json

import pytest
from support.model_server import DONE, QUESTION, Answer, Sink, delta, document, event, fragment, says, usage

from triga.runtime.schema.messages import Reply, Tokens

OSLO, QUITO = '{"city":"Oslo"}', '{"city":"Quito"}'
ONE = [("lookup", {"city": "Oslo"})]
TWO = [*ONE, ("lookup", {"city": "Quito"})]


def start(arguments="", **fields):
    return fragment(arguments, "lookup", **fields)


CALLS = {
    "interleaved, from index 1": (
        [start(index=1, id="a"), start(index=2, id="b"), fragment(QUITO, index=2), fragment(OSLO, index=1)],
        TWO,
    ),
    "interleaved by id alone": (
        [start(id="a"), start(id="b"), fragment(OSLO, id="a"), fragment(QUITO, id="b")],
        TWO,
    ),
    "one id twice": ([start(OSLO, index=0, id="a"), start(OSLO, index=1, id="a")], ONE * 2),
    "one index twice": ([start(OSLO, index=0, id="a"), start(OSLO, index=0, id="b")], ONE * 2),
    "neither index nor id": ([start(OSLO), fragment("", "ping")], [*ONE, ("ping", {})]),
    "equal calls in one event": (
        [delta(tool_calls=[{"id": "", "function": {"name": "ping", "arguments": "{}"}}] * 2)],
        [("ping", {})] * 2,
    ),
    "a new id on each piece": (
        [start('{"city":', index=0, id="a"), fragment('"Oslo"}', index=0, id="b")],
        ONE,
    ),
    "text between pieces": ([start('{"city":'), delta(content="Hm."), fragment('"Oslo"}')], ONE),
    "glued": ([start(OSLO + QUITO)], TWO),
    "resent": ([start('{"city":'), fragment('"Oslo"}'), fragment(OSLO)], ONE),
    "cumulative": ([start('{"ci'), fragment('{"city":"O'), fragment(OSLO)], ONE),
    "only looks cumulative": ([start('{"a":'), fragment('{"a":1}}')], [("lookup", {"a": {"a": 1}})]),
    "an empty placeholder first": ([start("{}"), fragment(OSLO)], ONE),
    "an object": ([start({"city": "Oslo"})], ONE),
    "encoded twice": ([start(json.dumps(OSLO))], ONE),
    "null": ([fragment("null", "ping")], [("ping", {})]),
    "a raw line break": ([start('{"city":"a\nb"}')], [("lookup", {"city": "a\nb"})]),
    "a lone surrogate": ([start('{"city":"\\ud83d"}')], [("lookup", {"city": "\ufffd"})]),
    "a split pair": ([start('{"city":"\ud83d'), fragment('\ude00"}')], [("lookup", {"city": "😀"})]),
}


@pytest.fixture
def read(server, connect):
    async def read(*pieces, sink=None, **options):
        server.answer(Answer(list(pieces)))
        return await connect(**options).complete(QUESTION, sink or Sink())

    return read


@pytest.mark.parametrize(("pieces", "expected"), CALLS.values(), ids=CALLS)
async def test_calls_are_assembled(read, pieces, expected):
    reply = await read(*pieces, delta("stop"), DONE)
    assert [(call.name, call.arguments) for call in reply.calls] == expected
    assert Reply.model_validate_json(reply.model_dump_json()) == reply


@pytest.mark.parametrize(
    "text",
    [
        "{city: Oslo}",
        "[1]",
        '"Oslo"',
        '{"days": NaN}',
        OSLO + " or " + QUITO,
        '{"a":' * 300 + "1" + "}" * 300,
    ],
    ids=lambda text: text[:20],
)
async def test_arguments_that_are_no_object_are_kept_as_written(read, text):
    reply = await read(start(text), delta("tool_calls"))
    assert [call.arguments for call in reply.calls] == [text]


@pytest.mark.parametrize(
    "pieces",
    [
        [start(OSLO), delta("length")],
        [start(OSLO), delta("length"), delta("tool_calls")],
        [start(OSLO, index=0), start('{"city":"Qui', index=1), delta("tool_calls")],
        [start(OSLO + '{"city"'), delta("tool_calls")],
        [start('{"city":"\\ud83d", "days": 1'), DONE],
        [start(json.dumps('{"city":')), delta("tool_calls")],
        [start("{}"), delta("tool_calls"), usage(5, 50)],
        [delta(content="It is"), delta("length")],
    ],
)
async def test_a_reply_that_ended_early_has_no_calls(read, pieces):
    reply = await read(*pieces, max_tokens=50)
    assert reply.cut_short
    assert reply.calls == []


async def test_a_server_that_ignores_the_cap_has_cut_nothing(read):
    reply = await read(start(OSLO), delta("tool_calls"), usage(5, 51), max_tokens=50)
    assert len(reply.calls) == 1


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
async def test_framing_survives_a_split_at_every_byte(read, newline):
    text = "a\u2028b\u2029c\x85 ø 😀"
    chunk = json.dumps({"choices": [{"delta": {"content": text}}]}, ensure_ascii=False)
    body = f"\ufeffdata:{chunk}\n\n: wait\n\nevent: ping\ndata: ping\n\ndata: [DONE]\n\n".replace(
        "\n", newline
    )
    reply = await read(*(bytes([byte]) for byte in body.encode()))
    assert reply.text == text


async def test_surrogates_are_mended_for_the_sink_too(server, connect):
    server.answer(says("a\ud83d", "\ude00b\ude00", "c\ud83d"))
    sink = Sink()
    reply = await connect().complete(QUESTION, sink)
    assert reply.text == sink.text == "a😀b\ufffdc\ufffd"


async def test_reasoning_is_not_text(read):
    parts = [{"type": "thinking", "thinking": []}, {"type": "text", "text": "Mild."}]
    sink = Sink()
    reply = await read(
        delta(reasoning="Let "), delta(reasoning="me."), delta("stop", content=parts), sink=sink
    )
    assert (reply.text, sink.text, reply.provider_data) == ("Mild.", "Mild.", {"reasoning": "Let me."})


async def test_a_whole_document_is_read_though_a_stream_was_asked_for(server, connect):
    call = {"id": "a", "function": {"name": "lookup", "arguments": OSLO}}
    answer = document({"choices": [{"message": {"content": "Looking.", "tool_calls": [call, call]}}]})
    answer.pieces.insert(0, b"\n\n")
    server.answer(answer)
    sink = Sink()
    reply = await connect().complete(QUESTION, sink)
    assert sink.text == "Looking."
    assert [(call.name, call.arguments) for call in reply.calls] == ONE * 2


async def test_the_last_usage_counts_with_hidden_reasoning(read):
    reply = await read(usage(35, 1), delta("stop", content="Hi"), usage(35, 12, 109), event({"usage": None}))
    assert reply.tokens == Tokens(input=35, output=74)


async def test_missing_usage_is_estimated(read, server):
    reply = await read(delta("stop", content="word" * 100))
    assert reply.tokens.input == int(server.requests[0].headers["content-length"]) // 4
    assert 100 <= reply.tokens.output < 110
