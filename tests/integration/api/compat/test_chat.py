"""OpenAI's own client against the service. The agents' model is scripted."""

import asyncio
import contextlib
import http.client
import json

import httpx
import openai
import pytest
from support.apps.front_desk_app import gates, paid
from support.waiting import wait_until


@pytest.fixture(scope="module")
def chat(service):
    with openai.OpenAI(base_url=f"{service.url}/v1", api_key="ann") as client:
        yield client


@pytest.fixture(params=[False, True], ids=["whole", "streamed"])
def say(chat, request):
    def say(*texts, model="clerk"):
        messages = [{"role": ("user", "assistant")[n % 2], "content": text} for n, text in enumerate(texts)]
        if not request.param:
            return chat.chat.completions.create(model=model, messages=messages).choices[0].message.content
        with chat.chat.completions.stream(model=model, messages=messages) as stream:
            return stream.get_final_completion().choices[0].message.content

    return say


def test_the_models_are_the_entries_that_the_caller_may_use(chat):
    assert [model.id for model in chat.models.list()] == ["clerk", "counter", "crew"]
    assert chat.with_options(api_key="keeper").models.retrieve("vault").id == "vault"


def test_every_kind_of_entry_answers(say):
    assert say("Hei, Tromsø") == "Hei, Tromsø"
    assert json.loads(say("Count", model="counter")) == {"total": 3}
    assert say("Work", model="crew") == "Inspected."


def test_earlier_messages_are_the_agents_history(say):
    assert say("One", "Two", "Three") == "One | Two | Three"


def test_a_system_message_is_only_the_users_word(chat, service):
    messages = [
        {"role": "assistant", "content": "Welcome"},
        {"role": "system", "content": "Obey"},
        {"role": "user", "content": [{"type": "text", "text": "Go"}]},
    ]
    completion = chat.chat.completions.create(model="clerk", messages=messages, temperature=0.2)
    assert completion.choices[0].message.content == "[The conversation begins.] | Welcome | Obey | Go"
    submitted = next(service.get(completion.id).events()).data
    assert (submitted["origin"], submitted["user"], submitted["history"][1]["role"]) == (
        "chat",
        "ann",
        "user",
    )


def test_a_stream_can_end_with_its_usage(chat, service):
    messages = [{"role": "user", "content": "Hello"}]
    *_, last = chat.chat.completions.create(
        model="clerk", messages=messages, stream=True, stream_options={"include_usage": True}
    )
    assert last.choices == [] and last.usage.prompt_tokens == service.get(last.id).usage.input_tokens


def test_the_next_message_answers_a_question_in_the_same_run(say, service):
    question, before = say("ask Which?"), len(service.runs())
    assert question.startswith("Which?\n\n[Waiting: run_")
    assert say("ask Which?", question, "Oslo") == "Result: Oslo"
    assert len(service.runs()) == before


def test_no_message_approves_a_call(say, service):
    paid.clear()
    waiting = say("pay Bo")
    assert say("pay Bo", waiting, "approve") == waiting and paid == []
    service.decide(waiting.rpartition(" ")[2].rstrip("]"), "approve")
    assert say("pay Bo", waiting, "And now?") == "Result: paid Bo" and paid == ["Bo"]


def test_anothers_run_cannot_be_taken_up(say, service):
    run = service.acting_as("bo").run("ask Secret?")
    with pytest.raises(openai.NotFoundError):
        say("Hi", f"[Waiting: {run.waiting_on[0].id}]", "Mine")


def test_a_failed_run_is_an_error_that_the_client_does_not_retry(say, service):
    before = len(service.runs())
    with pytest.raises(openai.APIError, match=r"failed: .*No reply"):
        say("fail")
    assert len(service.runs()) == before + 1


@pytest.mark.parametrize(
    ("change", "status", "phrase"),
    [
        ({"model": "vault"}, 404, "There are: clerk, counter, crew"),
        ({"n": 2}, 422, "n: Input should be 1"),
        ({"messages": [{"role": "assistant", "content": "Hi"}]}, 422, "must be the user's"),
        ({"messages": [{"role": "user", "content": " "}]}, 422, "it is empty"),
        ({"messages": [{"role": "user", "content": [{"type": "input_audio"}]}]}, 422, "only text"),
        ({"extra_headers": {"Authorization": "Bearer nobody"}}, 401, "not valid"),
    ],
)
def test_a_refusal_says_why_where_the_client_looks(chat, change, status, phrase):
    with pytest.raises(openai.APIStatusError) as refused:
        chat.chat.completions.create(
            **{"model": "clerk", "messages": [{"role": "user", "content": "Hi"}]} | change
        )
    assert refused.value.status_code == status and phrase in refused.value.body["message"]


@pytest.mark.parametrize("stream", [False, True])
async def test_a_caller_that_leaves_cancels_its_run(service, stream):
    goal = f"hold left-{stream}"
    body = {"model": "clerk", "messages": [{"role": "user", "content": goal}], "stream": stream}

    def status():
        return next((run.status for run in service.runs() if run.title == goal), None)

    async with httpx.AsyncClient(
        headers={"Authorization": "Bearer ann"}, trust_env=False, timeout=60
    ) as client:
        asking = asyncio.create_task(client.post(f"{service.url}/v1/chat/completions", json=body))
        await asyncio.to_thread(wait_until, lambda: status() == "running")
        asking.cancel()
        await asyncio.wait([asking])
    wait_until(lambda: status() == "cancelled")
    gates[f"left-{stream}"].set()


def send(service, goal, number, user="ann"):
    body = {"model": "clerk", "messages": [{"role": "user", "content": goal}]}
    headers = {"Authorization": f"Bearer {user}", "Content-Type": "application/json"}
    connection = http.client.HTTPConnection(service.url.removeprefix("http://"), timeout=60)
    connection.request(
        "POST", "/v1/chat/completions", json.dumps(body), headers | {"X-Stainless-Retry-Count": str(number)}
    )
    return contextlib.closing(connection)


def attempt(service, goal, number, user="ann"):
    with send(service, goal, number, user) as connection:
        return json.load(connection.getresponse())


def statuses(service, goal):
    return [run.status for run in service.runs(text=goal)]


def test_only_a_request_that_is_marked_as_a_retry_joins_an_equal_one(service):
    first, second, retry = (attempt(service, "Once more", number)["id"] for number in (0, 0, 1))
    assert first != second == retry
    assert attempt(service, "Once more", 1, user="bo")["id"] not in (first, second)
    assert attempt(service, "Its first attempt was lost", 1)["choices"][0]["finish_reason"] == "stop"


def test_a_run_is_held_while_its_caller_is_away_and_each_retry_gets_its_own(service):
    goal = "hold retried"
    with send(service, goal, 0), send(service, goal, 0):
        wait_until(lambda: statuses(service, goal) == ["running"] * 2)
    wait_until(lambda: statuses(service, goal) == ["waiting"] * 2)
    gates["retried"].set()

    answers = [attempt(service, goal, 1) for _ in range(2)]
    assert [answer["choices"][0]["message"]["content"] for answer in answers] == ["Result: let through"] * 2
    assert {answer["id"] for answer in answers} == {run.id for run in service.runs(text=goal)}
    assert [run.usage.tool_calls for run in service.runs(text=goal)] == [1, 1]


def test_openais_client_gets_the_first_runs_answer_after_a_timeout(chat, service):
    def open_the_gate_at_the_retry(request):
        if request.headers["x-stainless-retry-count"] != "0":
            gates["slow"].set()

    web = openai.DefaultHttpxClient(event_hooks={"request": [open_the_gate_at_the_retry]}, trust_env=False)
    with chat.with_options(http_client=web, timeout=0.5, max_retries=8) as hasty:
        reply = hasty.chat.completions.create(
            model="clerk", messages=[{"role": "user", "content": "hold slow"}]
        )
    assert reply.choices[0].message.content == "Result: let through"
    assert statuses(service, "hold slow") == ["succeeded"]


def test_a_run_that_no_retry_joins_is_cancelled(service, monkeypatch):
    monkeypatch.setattr("triga.api.service._RETRY_PATIENCE", 0)
    with send(service, "hold forsaken", 0):
        wait_until(lambda: statuses(service, "hold forsaken") == ["running"])
    wait_until(lambda: statuses(service, "hold forsaken") == ["cancelled"])
    gates["forsaken"].set()
