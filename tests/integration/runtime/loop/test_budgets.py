"""Budgets and cost. The model is a scripted HTTP server."""

import json
import threading
from datetime import UTC, datetime, timedelta

import pytest
from support.goal_scripts import Bank, http
from support.web_server import completion, web_server

from triga import Agent, DefinitionError, Limits, Model, Quota, RequestError, Team
from triga.cli.render.event_lines import summary
from triga.runtime.models.providers import retrying_client

ROOMY = {"turns": 100, "tool_calls": 100}
PRICES = {"input_price": 2, "output_price": 10}


class Greedy:
    """It bills a token for every two bytes, writes all that it may, and never stops calling."""

    def __init__(self):
        self.bills = []

    def __call__(self, path, headers, body):
        self.bills.append(tokens := (len(body) // 2, json.loads(body)["max_tokens"] - 1))
        return 200, completion(calls=[("query", {"sql": str(len(self.bills))})], tokens=tokens)

    @property
    def tokens(self):
        return sum(map(sum, self.bills))

    @property
    def cost(self):
        return sum(2 * sent + 10 * written for sent, written in self.bills) / 1e6


@pytest.fixture
def greedy():
    with web_server(greedy := Greedy()) as url:
        greedy.model = Model("compat:greedy", base_url=url, **PRICES)
        yield greedy


def clerk(**limits):
    return Agent("a", tools=[Bank().query()], limits=Limits(**ROOMY, **limits))


def test_a_run_stops_short_of_its_tokens(start, greedy):
    run = start(clerk(tokens=20_000), model=greedy.model).run("Go")
    assert run.error.code == "budget_exceeded"
    assert 15_000 < run.usage.input_tokens + run.usage.output_tokens == greedy.tokens <= 20_000


def test_a_run_stops_short_of_its_money_which_a_request_can_only_lower(start, greedy):
    client = start(clerk(cost_usd=0.2), model=greedy.model)
    for asked, most in [(5, 0.2), (0.1, 0.1)]:
        greedy.bills.clear()
        run = client.run("Go", limits={"cost_usd": asked})
        assert run.error.code == "budget_exceeded"
        assert 0.8 * most < run.usage.cost_usd == pytest.approx(greedy.cost) and greedy.cost <= most


def test_parallel_tasks_wait_for_each_others_reservations_and_all_finish(start):
    with web_server(lambda *_: (200, completion("Done"))) as url:
        team = Team("t", [Agent("a")], limits=Limits(tokens=12_000))
        plan = {
            "tasks": [{"id": f"t{n}", "agent": "a", "instruction": "Go"} for n in range(10)],
            "inspect": False,
        }
        run = start(team, model=Model("compat:m", base_url=url)).run("Go", plan=plan)
    assert (run.status, run.usage.input_tokens, run.usage.estimated_calls) == ("succeeded", 100, 0)


def test_a_tenants_runs_share_its_day_and_leave_another_tenant_its_own(start, greedy):
    quotas = {"*": Quota(daily_tokens=30_000), "acme": Quota(weight=2), "banned": Quota(daily_cost_usd=0)}
    client = start(clerk(), model=greedy.model, quotas=quotas)
    runs = [client.acting_as(f"user{number}", tenant="acme").submit("Go") for number in range(5)]
    assert {run.wait().error.code for run in runs} == {"quota_exceeded"}
    assert 25_000 < greedy.tokens <= 30_000
    assert client.acting_as("ann", tenant="banned").run("Go").usage.model_calls == 0
    assert client.acting_as("ann", tenant="other").run("Go").usage.model_calls > 1


@pytest.mark.parametrize(("status", "estimated"), [(200, 2), (503, 0)])
def test_an_attempt_that_broke_off_is_charged_in_full_and_a_refused_one_is_free(
    start, monkeypatch, status, estimated
):
    monkeypatch.setattr(retrying_client, "FIRST_BACKOFF", 0.001)
    answers = [(status, b'{"choi'), (status, b'{"choi'), (200, completion("Done"))]
    with web_server(lambda *_: answers.pop(0)) as url:
        run = start(clerk(tokens=50_000), model=Model("compat:m", base_url=url, max_tokens=500)).run("Go")
    assert (run.output, run.usage.estimated_calls, run.usage.output_tokens) == (
        "Done",
        estimated,
        5 + 500 * estimated,
    )


def cap_in(body):
    return json.loads(body).get("max_tokens")


def reasoner(needs, caps):
    def answer(path, headers, body):
        caps.append(cap_in(body))
        reply = completion("Done", tokens=(10, min(needs, caps[-1])))
        if caps[-1] < needs:
            reply["choices"] = [{"message": {"content": ""}, "finish_reason": "length"}]
        return 200, reply

    return answer


def side_by_side(number):
    return {
        "tasks": [{"id": f"t{n}", "agent": "a", "instruction": "Go"} for n in range(number)],
        "inspect": False,
    }


def test_a_reply_may_take_what_the_budget_has_left(start):
    caps = []
    with web_server(reasoner(20_000, caps)) as url:
        client = start(clerk(tokens=10**6), model=Model("compat:m", base_url=url, context_window=100_000))
        assert client.run("Go", limits={"tokens": 25_000}).output == client.run("Go").output == "Done"
    assert 23_000 < caps[0] < 25_000 and 98_000 < caps[1] < 100_000


def test_parallel_tasks_share_what_is_left_and_none_waits(start):
    caps, together = [], threading.Barrier(4, timeout=20)

    def answer(*request):
        together.wait()
        return reasoner(10_000, caps)(*request)

    with web_server(answer) as url:
        model = Model("compat:m", base_url=url, context_window=400_000, retries=0)
        run = start(Team("t", [Agent("a")], limits=Limits(tokens=100_000)), model=model).run(
            "Go", plan=side_by_side(4)
        )
    assert (run.status, len(caps)) == ("succeeded", 4)
    assert min(caps) > 20_000 and sum(caps) < 100_000


def test_a_reply_that_its_share_cut_off_gets_all_the_rest(start):
    caps = []
    with web_server(reasoner(80_000, caps)) as url:
        model = Model("compat:m", base_url=url, context_window=400_000)
        client = start(clerk(), model=model, quotas={"*": Quota(daily_tokens=100_000)})
        client.run("Go")
    assert 70_000 < caps[0] < 75_000 and caps[1] > 23_000, (
        "at first a quarter is left for the tenant's other runs"
    )


@pytest.mark.parametrize(
    ("complaint", "then"),
    [
        ("max_tokens is too large: {}. This model supports at most 8192 completion tokens.", 8192),
        ("Invalid max_tokens value, the valid range of max_tokens is [1, 8192]", 8192),
        ("This model's maximum context length is 8192 tokens. However, you requested {} tokens.", None),
    ],
)
def test_a_cap_above_the_models_own_maximum_gives_way(start, complaint, then):
    caps = []

    def answer(path, headers, body):
        caps.append(cap := cap_in(body))
        if cap and cap > 8192:
            return 400, {"error": {"message": complaint.format(cap)}}
        return 200, completion("Done")

    with web_server(answer) as url:
        run = start(clerk(tokens=30_000), model=Model("compat:m", base_url=url, retries=0)).run("Go")
    assert (run.output, caps[1:]) == ("Done", [then])


def test_a_broken_attempt_that_had_the_whole_budget_leaves_the_rest_to_its_retry(start, monkeypatch):
    monkeypatch.setattr(retrying_client, "FIRST_BACKOFF", 0.001)
    caps = []

    def answer(path, headers, body):
        caps.append(cap_in(body))
        return 200, b'{"choi' if len(caps) == 1 else completion("Done")

    with web_server(answer) as url:
        run = start(clerk(tokens=20_000), model=Model("compat:m", base_url=url)).run("Go")
    assert (run.output, run.usage.output_tokens) == ("Done", 4096 + 5)
    assert 10_000 < caps[1] < caps[0] - 4096


def test_a_cost_limit_on_an_unpriced_model_is_refused(start):
    unpriced = Model("compat:m", base_url="http://127.0.0.1:9/v1")
    for options in ({"limits": Limits(cost_usd=1)}, {"quotas": {"*": Quota(daily_cost_usd=1)}}):
        with pytest.raises(DefinitionError, match="compat:m has none"):
            start(Agent("a"), model=unpriced, **options)
    with pytest.raises(RequestError, match="compat:m has none"):
        start(Agent("a"), model=unpriced).submit("Go", limits={"cost_usd": 1})


def test_a_published_price_counts_cached_tokens_for_less(start):
    reply = completion("Done", tokens=(1_000_000, 100_000), prompt_tokens_details={"cached_tokens": 500_000})
    with web_server(lambda *_: (200, reply)) as url:
        run = start(Agent("a"), model=Model("openai:gpt-4o-mini", base_url=url, api="chat", api_key="k")).run(
            "Go"
        )
    assert run.usage.cost_usd == pytest.approx(0.5 * 0.15 + 0.5 * 0.075 + 0.1 * 0.6)


def test_usage_adds_up_by_any_of_its_groups_and_outlives_its_runs(start):
    with web_server(lambda *_: (200, completion("Done", tokens=(1000, 100)))) as url:
        client = start(Agent("a"), Agent("b"), model=Model("compat:m", base_url=url, **PRICES))
        acme = client.acting_as("ann", tenant="acme")
        acme.run("Go", label="cards", session="s")
        assert client.admin.usage()[0].model_calls == 1
        acme.run("Go", label="cards", entry="b")
        acme.run("Go", label="loans")
        client.run("Go")
    acme.delete_session("s")

    def table(*by, **within):
        return [
            (*(getattr(row, name) for name in by), row.cost_usd) for row in client.admin.usage(by, **within)
        ]

    assert table("tenant", "label") == [
        ("acme", "cards", 0.006),
        ("acme", "loans", 0.003),
        ("local", "", 0.003),
    ]
    assert table("agent", "model", tenant="acme") == [("a", "compat:m", 0.006), ("b", "compat:m", 0.003)]
    assert table("day", since=datetime.now(UTC).date() + timedelta(days=1)) == []
    assert (
        'triga_input_tokens_total{model="compat:m",tenant="acme"} 3000.0' in http(client).get("/metrics").text
    )


def test_with_no_budget_an_attempt_that_broke_off_is_still_counted(start, monkeypatch):
    monkeypatch.setattr(retrying_client, "FIRST_BACKOFF", 0.001)
    answers = [(200, b'{"choi'), (503, b""), (200, completion("Done"))]
    with web_server(lambda *_: answers.pop(0)) as url:
        usage = start(clerk(), model=Model("compat:m", base_url=url, **PRICES)).run("Go").usage
    assert (usage.model_calls, usage.estimated_calls, usage.unpriced_calls) == (2, 1, 0)
    assert usage.input_tokens > 10
    assert usage.cost_usd == pytest.approx((usage.input_tokens * 2 + 5 * 10) / 1e6)


def test_a_model_with_no_price_is_not_reported_as_free(start):
    with web_server(lambda *_: (200, completion("Done"))) as url:
        client = start(clerk(), model=Model("compat:m", base_url=url))
        run = client.run("Go")
    assert run.usage.unpriced_calls == 1 and "1 call of unknown cost" in summary(run)
    assert [row.uncharged_calls for row in client.admin.usage()] == [1]
