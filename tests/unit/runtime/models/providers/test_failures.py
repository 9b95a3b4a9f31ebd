"""How a provider's failures are told apart and retried."""

import asyncio
import logging
import socket
import time
import traceback
from dataclasses import replace
from email.utils import formatdate

import pytest
from support.model_server import DONE, QUESTION, Answer, Sink, delta, document, event, refusal, says

from triga.errors import ModelError
from triga.runtime.models.providers import retrying_client, transport

KEY = "sk-not-a-real-key"
HALF = delta(content="It is")
HTML = {"content-type": "text/html"}
JSON = {"content-type": "application/json"}
BLOCKED_BEHIND_A_GATEWAY = {"finish_reason": "stop", "native_finish_reason": "SAFETY"}
PER_DAY = [{"error": {"code": 429, "details": [{"quotaId": "RequestsPerDayPerProject"}]}}]

FAILURES = [
    (refusal(401), "model_key_refused", False),
    (refusal(400, "Please pass a valid API key"), "model_key_refused", False),
    (refusal(404), "model_not_found", False),
    (refusal(400, code="model_not_found"), "model_not_found", False),
    (document({}, 308, location="/v2"), "model_not_found", False),
    (refusal(400, "smol does not support tools"), "model_tools_unsupported", False),
    (refusal(400, "stream_options is wrong, whether sent or not"), "model_bad_request", False),
    (refusal(500, "Context size has been exceeded."), "model_context_overflow", False),
    (refusal(429, "Request too large: Limit 300, Requested 400"), "model_context_overflow", False),
    (refusal(429, "Request too large: Limit 300, Requested 200"), "model_rate_limited", True),
    (refusal(429, "See #token-limit", "insufficient_quota"), "model_rate_limited", True),
    (refusal(429, code="insufficient_quota"), "model_quota_spent", False),
    (document(PER_DAY, 429), "model_quota_spent", False),
    (refusal(503, x_should_retry="false"), "model_unavailable", False),
    (refusal(400, x_should_retry="true"), "model_bad_request", True),
    (Answer([b"<h1>Bad gateway</h1>"], 502, HTML), "model_unavailable", True),
    (Answer([b"{"], 401, JSON, then="drop"), "model_key_refused", False),
    (Answer([HALF, event({"error": {"code": "429"}}), DONE]), "model_rate_limited", True),
    (Answer([HALF, event({"error": "The engine died."}), DONE]), "model_unavailable", True),
    (Answer([HALF, b"event: error\ndata: busy\n\n"]), "model_unavailable", True),
    (Answer([HALF]), "model_incomplete_reply", True),
    (Answer([HALF], then="drop"), "model_incomplete_reply", True),
    (Answer([HALF, delta("error"), DONE]), "model_incomplete_reply", True),
    (Answer([DONE]), "model_incomplete_reply", True),
    (Answer([b"\n\n"], 200, JSON), "model_incomplete_reply", True),
    (b"", "model_incomplete_reply", True),
    (b"This is no HTTP.\r\n\r\n", "model_bad_reply", True),
    (Answer([b"<html>"], 200, HTML), "model_bad_reply", True),
    (document({"status": "ok"}), "model_bad_reply", True),
    (Answer([HALF, b'data: {"choices": [\n\n', DONE]), "model_bad_reply", True),
    (Answer([event({"choices": [5]}), DONE]), "model_bad_reply", True),
    (Answer([HALF, delta("content_filter")]), "model_declined", False),
    (Answer([HALF, delta("content_filter: RECITATION")]), "model_declined", False),
    (Answer([HALF, delta("PROHIBITED_CONTENT"), delta("stop")]), "model_declined", False),
    (Answer([HALF, delta("sensitive")]), "model_declined", False),
    (Answer([HALF, event({"choices": [BLOCKED_BEHIND_A_GATEWAY]})]), "model_declined", False),
    (Answer([HALF, delta("function_call_filter: MALFORMED_FUNCTION_CALL")]), "model_incomplete_reply", True),
    (Answer([delta("stop", refusal="I cannot.")]), "model_declined", False),
]


async def failure_of(model, sink=None):
    with pytest.raises(ModelError) as caught:
        await model.complete(QUESTION, sink or Sink())
    return caught.value


@pytest.fixture
def waits(monkeypatch):
    """Records the waits between attempts, and skips them."""
    waits, choose = [], retrying_client._wait_before_retry

    def record(error, retries):
        waits.append(choose(error, retries))
        return None if waits[-1] is None else 0

    monkeypatch.setattr(retrying_client, "FIRST_BACKOFF", 0.5)
    monkeypatch.setattr(retrying_client, "_wait_before_retry", record)
    return waits


@pytest.mark.parametrize(("answer", "code", "retryable"), FAILURES)
async def test_each_failure_has_its_code(server, connect, answer, code, retryable):
    server.answer(answer)
    error = await failure_of(connect())
    assert (error.code, error.retryable) == (code, retryable)
    assert error.message.startswith(f"compat:m at {server.url} ")


@pytest.mark.parametrize(
    "answer", [refusal(401, f"Bad key {KEY}."), refusal(500, "x" * 380 + KEY), b"This is no HTTP.\r\n\r\n"]
)
async def test_the_key_stays_out_of_errors_and_logs(server, connect, caplog, answer):
    caplog.set_level(logging.DEBUG)
    server.answer(answer)
    error = await failure_of(connect(api_key=KEY, base_url=f"{server.url}?key={KEY}", retries=1))
    assert KEY[:8] not in "".join(traceback.format_exception(error)) + caplog.text


async def test_a_refused_key_names_the_fix(server, connect):
    server.answer(refusal(401, "Unexpected token x."))
    error = await failure_of(connect("openai:m", api_key="x", retries=3))
    assert "(HTTP 401: Unexpected token [key]). Set OPENAI_API_KEY" in error.message
    assert len(server.requests) == 1


async def test_a_closed_port_is_unreachable(connect):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        error = await failure_of(connect(base_url=f"http://127.0.0.1:{closed.getsockname()[1]}/v1"))
    assert error.code == "model_unreachable"


async def test_an_unanswered_handshake_times_out(connect, monkeypatch):
    monkeypatch.setattr(transport, "CONNECT_TIMEOUT", 0.05)
    with socket.create_server(("127.0.0.1", 0)) as deaf:
        error = await failure_of(connect(base_url=f"https://127.0.0.1:{deaf.getsockname()[1]}/v1"))
    assert error.code == "model_connect_timeout"


@pytest.mark.parametrize(
    ("answer", "code"),
    [
        (Answer([], gate=asyncio.Barrier(2)), "model_first_byte_timeout"),
        (Answer([delta(role="assistant"), b": queued\n\n"], then="repeat"), "model_first_byte_timeout"),
        (Answer([b"\n"], 200, JSON, then="repeat"), "model_first_byte_timeout"),
        (Answer([HALF], then="hang"), "model_idle_timeout"),
        (Answer([HALF, delta(content="")], then="repeat"), "model_idle_timeout"),
    ],
)
async def test_silence_times_out_despite_keep_alives(server, connect, answer, code):
    server.answer(answer)
    options = {"first_byte_timeout": 60} if code == "model_idle_timeout" else {}
    assert (await failure_of(connect(idle_timeout=0.5, **options))).code == code


async def test_an_endless_reply_meets_the_total_timeout_once(server, connect):
    server.answer(Answer([HALF], then="repeat"))
    assert (await failure_of(connect(timeout=0.5, retries=3))).code == "model_timeout"
    await server.client_left.wait()
    assert len(server.requests) == 1


async def test_an_endless_reply_meets_the_size_limit(server, connect, monkeypatch):
    monkeypatch.setattr(transport, "LARGEST_REPLY", 1000)
    server.answer(Answer([HALF], then="repeat"))
    assert "larger than 1000 bytes" in (await failure_of(connect())).message


@pytest.mark.parametrize(("end", "then"), [(DONE, "hang"), (delta("stop"), "hang"), (delta("stop"), "drop")])
async def test_a_whole_reply_is_kept_though_its_stream_does_not_end(server, connect, end, then):
    server.answer(Answer([HALF + end], then=then))
    assert (await connect(first_byte_timeout=60, idle_timeout=1).complete(QUESTION, Sink())).text == "It is"


async def test_a_retry_resets_the_sink_only_if_text_was_written(server, connect):
    server.answer(refusal(503), Answer([HALF], then="drop"), refusal(429), says("Mi", "ld."))
    sink = Sink()
    reply = await connect(retries=3).complete(QUESTION, sink)
    assert (reply.text, sink.writes, sink.resets) == ("Mild.", ["Mi", "ld."], 1)


async def test_retries_back_off_and_end(server, connect, waits):
    server.answer(refusal(503))
    assert (await failure_of(connect(retries=3))).code == "model_unavailable"
    assert len(server.requests) == 4
    assert all(top / 2 <= wait <= top for wait, top in zip(waits, [0.5, 1, 2], strict=False))


@pytest.mark.parametrize(
    "answer",
    [
        refusal(429, retry_after="7", retry_after_ms="0"),
        refusal(429, retry_after="soon", retry_after_ms="7000"),
        document([{"error": {"details": [{"retryDelay": "7s"}]}}], 429),
    ],
)
async def test_the_wait_that_the_server_names_is_kept(server, connect, waits, answer):
    server.answer(answer, says("Mild."))
    await connect(retries=1).complete(QUESTION, Sink())
    assert 7 <= waits[0] <= 7.25


@pytest.mark.parametrize(
    ("header", "timeout"),
    [("61", 600), ("50", 40), (formatdate(time.time() + 86400, usegmt=True), 600)],
    ids=range(3),
)
async def test_a_wait_too_long_is_left_to_the_caller(server, connect, header, timeout):
    server.answer(refusal(429, retry_after=header))
    error = await failure_of(connect(retries=3, timeout=timeout))
    assert error.retry_after >= 50
    assert len(server.requests) == 1


async def test_cancelling_closes_the_connection(server, connect):
    server.answer(Answer([HALF], then="hang"))
    sink = Sink()
    call = asyncio.create_task(connect().complete(QUESTION, sink))
    await sink.heard.wait()
    call.cancel()
    await server.client_left.wait()
    with pytest.raises(asyncio.CancelledError):
        await call


async def test_calls_in_turn_share_a_connection(server, connect):
    server.answer(Answer([delta("stop", content="Mild.")]))
    model = connect()
    for _ in range(3):
        await model.complete(QUESTION, Sink())
    assert server.connections == 1


async def test_more_than_a_hundred_calls_are_in_flight_at_once(server, connect):
    server.answer(replace(says("Mild."), gate=asyncio.Barrier(150)))
    model = connect(timeout=60)
    replies = await asyncio.gather(*(model.complete(QUESTION, Sink()) for _ in range(150)))
    assert {reply.text for reply in replies} == {"Mild."}
