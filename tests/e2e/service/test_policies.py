"""Budgets, rates, redaction and approvals on Ray, under kills. The model is a scripted server."""

import base64
import csv
import json
import os
import signal
import time

import httpx
import pytest
from standardwebhooks import Webhook
from support.command_line import CommandLine
from support.goal_scripts import goal, http, use
from support.paths import APPS
from support.service import Served
from support.waiting import wait_until
from support.web_server import completion, web_server

from triga import Client

MODEL_KEY = "a-provider-key-of-no-known-form"
WEBHOOK_SECRET = "whsec_" + base64.b64encode(b"s" * 32).decode()
PLANTED = ["4111111111111111", "13800138000", "11010519491231002X", "ann@example.com", "sk-" + "k" * 30]
PET = "Quixley"


class Outside:
    """The model, the collector of spans and the webhook."""

    def __init__(self):
        self.billed, self.spans, self.alerts = [], [], []
        self._has_failed = False

    def __call__(self, path, headers, body):
        if path == "/v1/traces":
            self.spans.append(body)
        elif path == "/hook":
            if not self._has_failed:
                self._has_failed = True
                return 500, {}
            self.alerts.append(Webhook(WEBHOOK_SECRET).verify(body, headers))
        else:
            return 200, self._reply(body)
        return 200, b""

    def _reply(self, body):
        messages = [each for each in json.loads(body)["messages"] if each["role"] != "system"]
        turns = json.JSONDecoder().raw_decode(messages[0]["content"].rpartition("Your task: ")[2])[0]
        done, tokens = sum(each["role"] == "assistant" for each in messages), (len(body) // 3, 299)
        self.billed.append(sum(tokens))
        time.sleep(0.3)
        return (
            completion(calls=turns[done], tokens=tokens)
            if done < len(turns)
            else completion("Done", tokens=tokens)
        )


class Installation:
    def __init__(self, folder, url, outside):
        self.folder, self.outside, self.triga = folder, outside, CommandLine(folder)
        self.triga.environment["TRIGA_DATA"] = ".triga"
        self._environment = {
            "TRIGA_MODEL_URL": f"{url}/v1",
            "TRIGA_MODEL_KEY": MODEL_KEY,
            "TRIGA_ALERT_WEBHOOK": f"{url}/hook",
            "TRIGA_WEBHOOK_SECRET": WEBHOOK_SECRET,
            "OTEL_EXPORTER_OTLP_ENDPOINT": url,
            "OTEL_BSP_SCHEDULE_DELAY": "200",
        }
        self.tokens = {
            user: self.triga("keys", "create", user, "--tenant=acme", f"--scope={scope}").out.strip()
            for user, scope in [("ann", "none"), ("lee", "lead"), ("op", "triga:admin")]
        }

    def start(self):
        app = APPS / "guarded_app.py"
        self.served = Served(self.folder, "--executors=4", app=app, **self._environment).__enter__()
        self.ann, self.op = (Client(self.served.url, token=self.tokens[user]) for user in ("ann", "op"))

    def noted(self, what):
        path = self.folder / "ledger"
        return (
            [line.split()[1] for line in path.read_text().splitlines() if line.startswith(what)]
            if path.exists()
            else []
        )


@pytest.fixture(scope="module")
def installation(tmp_path_factory):
    with web_server(outside := Outside()) as url:
        installation = Installation(tmp_path_factory.mktemp("guarded"), url, outside)
        installation.start()
        yield installation
        installation.served.__exit__()


def plan_of(tasks):
    listed = [{"id": id, "agent": "worker", "instruction": text} for id, text in tasks.items()]
    return {"tasks": listed, "inspect": False}


def test_200_parallel_tasks_under_kills_pass_neither_their_budget_nor_their_rate(installation):
    budget, billed = 200_000, installation.outside.billed
    billed.clear()
    plan = plan_of({f"t{number}": goal(use("lookup"), use("lookup")) for number in range(200)})
    executors = installation.served.pids("ray::Executor")  # at work, they are titled by their tasks
    run = installation.ann.submit("Go", entry="crowd", plan=plan, limits={"tokens": budget})
    for calls, executor in zip((40, 130), executors[:2], strict=True):
        wait_until(lambda calls=calls: len(billed) >= calls)
        os.kill(executor, signal.SIGKILL)

    assert run.wait().error.code == "budget_exceeded"
    assert budget / 2 < sum(billed) <= run.usage.input_tokens + run.usage.output_tokens <= budget
    assert any(task.attempts > 1 for task in run.tasks())
    starts = [event.at.timestamp() for event in run.events() if event.type == "tool.started"]
    assert len(starts) >= len(installation.noted("lookup")) > 80
    assert min(late - early for early, late in zip(starts, starts[40:], strict=False)) > 0.9995


def test_planted_secrets_are_in_no_log_span_audit_row_metric_alert_or_export(installation):
    careless = use("careless", text=" and ".join(PLANTED), pet_name=PET)
    plan = plan_of({PLANTED[0]: goal(*[careless] * 4, [[PLANTED[3], {}]])})
    run = installation.ann.run(f"Call {PLANTED[1]} with {MODEL_KEY}", entry="crowd", plan=plan)
    assert run.status == "succeeded"
    wait_until(
        lambda: any(
            b"invoke_workflow" in body and run.id.encode() in body for body in installation.outside.spans
        )
    )
    [alert] = wait_until(lambda: [each for each in installation.outside.alerts if each["run_id"] == run.id])
    assert alert["kind"] == "fuse" and http(installation.op).get(alert["link"]).json()["id"] == run.id
    wait_until(lambda: f"{alert['link']} (trace" in installation.served.log.read_text())
    for name in ("audit.csv", "audit.jsonl"):
        assert installation.triga("audit", "--export", name, "--run", run.id).code == 0

    ways_out = {
        "log": installation.served.log.read_text(),
        "spans": str(installation.outside.spans),
        "audit": str(installation.op.admin.audit(run_id=run.id)),
        "metrics": http(installation.op).get("/metrics").text,
        "alerts": str(installation.outside.alerts),
        "operator": str(
            [
                installation.op.get(run.id).to_dict(),
                installation.op.runs(),
                list(installation.op.get(run.id).events()),
            ]
        ),
        **{name: (installation.folder / name).read_text() for name in ("audit.csv", "audit.jsonl")},
    }
    for name, text in ways_out.items():
        assert "careless" in text, name
        assert [secret for secret in (*PLANTED, PET, MODEL_KEY) if secret in text] == [], name
    assert "Called with [card]" in ways_out["log"]
    journal = str(list(run.events()))
    assert PLANTED[0] in journal and MODEL_KEY not in journal
    stored = (path.read_bytes() for path in (installation.folder / ".triga").rglob("*") if path.is_file())
    assert not any(MODEL_KEY.encode() in content for content in stored)


def test_the_commands_of_an_operator(installation):
    triga = installation.triga
    assert (
        triga(
            "submit",
            goal([["=cmd()", {}]]),
            "--label=cards",
            "--wait",
            TRIGA_TOKEN=installation.tokens["ann"],
        ).code
        == 0
    )
    assert "cards" in triga("usage", "--by", "Tenant, label").out
    assert "80/s" in triga("rates", "tool:lookup", "80 per second").out
    assert triga("rates", "tool:lookup", "reset").out.count("40/s") == 2
    assert "unknown_tool" in triga("audit", "--kind=denial", "--user=ann", "--since=2020-01-01").out
    assert triga("alerts").code == 0

    triga("audit", "--export=denials.csv", "--kind=denial")
    with (installation.folder / "denials.csv").open(encoding="utf-8-sig") as export:
        assert next(csv.DictReader(export))["action"] == "'=cmd()"
    for misuse in (
        ("audit", "--export=denials.csv"),
        ("usage", "--by=colour"),
        ("rates", "tool:lookup"),
        ("keys", "revoke", "x"),
    ):
        assert triga(*misuse).code == 2, misuse
    refused = triga("keys", TRIGA_TOKEN=installation.tokens["ann"])
    assert refused.code == 2 and "'operator'" in refused.err
    assert httpx.get(f"{installation.served.url}/metrics", trust_env=False).status_code == 401


def test_an_approval_in_a_sub_agent_outlives_a_kill_of_everything(installation):
    run = installation.ann.run(goal(use("worker", task=goal(use("pay", amount=5) + use("pay", amount=500)))))
    [decision] = run.waiting_on
    installation.served.kill_everything()
    assert installation.triga("audit", "verify").code == 0
    installation.start()

    listed = installation.triga("decide", TRIGA_TOKEN=installation.tokens["lee"]).out
    assert decision.id in listed and "amount = 500" in listed
    assert (
        installation.triga("decide", decision.id, "approve", TRIGA_TOKEN=installation.tokens["ann"]).code == 2
    )
    edit = ("--value", '{"amount": 400}')
    assert (
        installation.triga(
            "decide", decision.id, "approve", *edit, TRIGA_TOKEN=installation.tokens["lee"]
        ).code
        == 0
    )
    assert (installation.ann.get(run.id).wait().output, installation.noted("pay")) == ("Done", ["5", "400"])
    assert "approve, by lee" in installation.triga("show", run.id).out
    assert installation.op.admin.verify_audit().intact
