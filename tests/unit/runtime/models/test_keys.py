"""A model's API keys."""

import asyncio
import logging
import pickle
import random
import threading
import traceback
from collections import Counter
from dataclasses import replace

import cloudpickle
import pytest
from support.model_events import APIS, answers
from support.model_outcomes import failure_of
from support.model_server import QUESTION, Sink, refusal, says

from triga.errors import DefinitionError
from triga.runtime.models import keys
from triga.runtime.models.model import Model
from triga.runtime.schema.messages import UserMessage

A, B, C = (f"sk-not-real-{letter * 4}" for letter in "abc")
SPENT = refusal(429, code="insufficient_quota")


def key_of(request):
    return request.headers["authorization"].removeprefix("Bearer ")


def used(server):
    return [key_of(request) for request in server.requests]


def refuse(server, refusals):
    server.answer(lambda request: refusals.get(key_of(request)) or says("Mild."))


async def test_keys_share_new_conversations_by_weight(server, connect, monkeypatch):
    monkeypatch.setattr(keys, "random", random.Random(0))
    client = connect(api_key={A: 3, B: 1})
    for _ in range(200):
        await client.complete(QUESTION, Sink())
    assert 130 <= Counter(used(server))[A] <= 170


async def test_a_conversation_keeps_its_key_in_any_process(server, connect):
    refuse(server, {A: refusal(429)})
    reply = await connect(api_key={A: 1e9, B: 1}).complete(QUESTION, Sink())
    refuse(server, {})
    request = replace(QUESTION, messages=[*QUESTION.messages, reply, UserMessage("More.")])
    await connect(api_key={A: 1e9, B: 1}).complete(request, Sink())
    assert used(server) == [A, B, B]
    assert server.body["messages"][2] == {"role": "assistant", "content": "Mild."}


@pytest.mark.parametrize("answer", [SPENT, refusal(401), refusal(429)], ids=["spent", "refused", "throttled"])
async def test_a_failing_key_is_passed_over_and_later_tried_again(server, connect, monkeypatch, answer):
    clock = [1.0]
    monkeypatch.setattr(keys, "monotonic", lambda: clock[0])
    client = connect(api_key={A: 1e9, B: 1})
    refuse(server, {A: answer})
    for _ in range(2):
        await client.complete(QUESTION, Sink())
    assert used(server) == [A, B, B]
    refuse(server, {})
    clock[0] += 301
    await client.complete(QUESTION, Sink())
    assert used(server)[3:] == [A]


async def test_with_every_key_spent_each_call_still_tries_one(server, connect):
    client = connect(api_key=[A, B, C], retries=3)
    server.answer(SPENT)
    assert (await failure_of(client)).code == "model_quota_spent"
    assert sorted(used(server)) == [A, B, C]
    await failure_of(client)
    assert len(server.requests) == 4
    refuse(server, {})
    await client.complete(QUESTION, Sink())


async def test_a_throttled_key_is_retried_though_a_spent_one_is_due_first(server, connect, monkeypatch):
    monkeypatch.setitem(keys.COOLDOWNS, "model_quota_spent", 2)
    server.answer(refusal(429), SPENT, says("Mild."))
    await connect(api_key={A: 1e9, B: 1}, retries=1).complete(QUESTION, Sink())
    assert used(server) == [A, B, A]


async def test_an_outage_is_not_blamed_on_the_key(server, connect):
    server.answer(refusal(503))
    await failure_of(connect(api_key=[A, B]))
    assert len(server.requests) == 1


@pytest.mark.parametrize("form", ["sync", "async", "returns an awaitable"])
async def test_a_function_is_asked_once_and_again_after_a_refusal(server, connect, form):
    vault, threads = [A, B], []

    def fetch():
        threads.append(threading.current_thread())
        return f"{vault.pop(0)}\n"

    async def fetch_async():
        return fetch()

    client = connect(api_key={"sync": fetch, "async": fetch_async}.get(form, lambda: fetch_async()))
    await asyncio.gather(*(client.complete(QUESTION, Sink()) for _ in range(5)))
    assert used(server) == [A] * 5
    refuse(server, {A: refusal(401)})
    await asyncio.gather(*(client.complete(QUESTION, Sink()) for _ in range(5)))
    assert len(threads) == 2
    assert (threading.current_thread() in threads) == (form != "sync")


async def test_a_refused_key_that_comes_back_unchanged_is_not_sent_twice(server, connect):
    server.answer(refusal(401))
    assert (await failure_of(connect(api_key=lambda: A, retries=3))).code == "model_key_refused"
    assert used(server) == [A]


def sealed():
    raise PermissionError(A)


@pytest.mark.parametrize(
    ("fetch", "said"),
    [
        (sealed, "raised PermissionError"),
        (lambda: A.encode(), "returned bytes"),
        (lambda: f"{A}\n{A}", "not printable"),
    ],
)
async def test_a_function_that_gives_no_key(server, connect, fetch, said):
    error = await failure_of(connect(api_key=fetch))
    assert (error.code, error.retryable) == ("model_key_unavailable", True)
    assert said in error.message
    assert A not in "".join(traceback.format_exception(error))
    await connect(api_key={fetch: 1e9, B: 1}).complete(QUESTION, Sink())
    assert used(server) == [B]


async def test_a_function_that_hangs_is_bound_by_the_timeout(connect):
    release = threading.Event()
    assert "in time" in (await failure_of(connect(api_key=release.wait, timeout=0.1))).message
    release.set()


@pytest.mark.parametrize("api", APIS)
async def test_no_key_is_in_an_error_or_a_log(server, connect, caplog, api):
    caplog.set_level(logging.DEBUG)
    server.answer(lambda request: refusal(429, f"Slow down, {key_of(request)} at {request.target}."))
    client = connect(api=api, api_key=[A, lambda: B], base_url=f"{server.url}?key={C}", retries=1)
    shown = "".join(traceback.format_exception(await failure_of(client))) + caplog.text
    assert "Slow down" in caplog.text
    assert "sk-not" not in shown


@pytest.mark.parametrize("given", [A, [A, B], {A: 2, B: 0.5}, sealed, [sealed, A]], ids=range(5))
def test_a_model_with_any_keys_is_hashable_picklable_and_discreet(given):
    model = Model("openai:m", api_key=given, base_url=f"http://127.0.0.1/v1?key={C}")
    assert len({model, pickle.loads(pickle.dumps(model)), replace(model), replace(model, api_key=C)}) == 2
    assert "sk-not" not in f"{model!r} {vars(model)['api_key']} {model.endpoint()} {model.address}"
    model.check()


def test_a_lambda_travels_with_the_app():
    assert hash(cloudpickle.loads(cloudpickle.dumps(Model("openai:m", api_key=lambda: A))))


@pytest.mark.parametrize(
    "given", [[], [A, None], [A, ""], {A: 0}, {A: B}, {A: True}, A.encode(), f"{A}é"], ids=range(8)
)
def test_wrong_keys_are_refused_unquoted(given):
    with pytest.raises(DefinitionError, match="api_key") as caught:
        Model("openai:m", api_key=given)
    assert "sk-not" not in str(caught.value)


async def test_before_retry_takes_over_the_wait_and_can_end_the_call(server, connect):
    heard = []

    async def before_retry(error, wait):
        heard.append(error.code)
        return len(heard) < 2

    server.answer(refusal(503), refusal(503), answers("chat"))
    await failure_of(connect(retries=3), replace(QUESTION, before_retry=before_retry))
    assert (heard, len(server.requests)) == (["model_unavailable"] * 2, 2)
