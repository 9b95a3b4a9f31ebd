"""The service on Ray, over HTTP, with two Executors and a scripted model."""

import itertools
import json
import shutil
from pathlib import Path

import httpx
import psutil
import pytest
from playwright.sync_api import expect, sync_playwright
from support.waiting import wait_until

CHROMIUM_FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]


def task(id, *turns, needs=()):
    return {"id": id, "agent": "hand", "instruction": json.dumps(turns), "needs": needs}


def team_goal(name):
    return json.dumps({"turns": [["read", {"name": name}]]})


def test_each_role_and_pool_is_an_actor_of_its_own(served):
    counts = {
        kind: len(served.pids(f"ray::{kind}")) for kind in ("Planner", "Executor", "Inspector", "ToolPool")
    }
    assert counts == {"Planner": 1, "Executor": 2, "Inspector": 1, "ToolPool": 3}


def test_workers_are_not_starved_by_the_machines_other_programs(served):
    workers = served.pids("ray::Executor") + served.pids("ray::ToolPool")
    assert {psutil.Process(pid).nice() for pid in workers} == {psutil.Process().nice()}


def test_a_task_starts_as_soon_as_its_own_needs_end(served):
    tasks = [
        task("slow", ["read", {"name": "slow", "gate": "slow"}]),
        task("quick", ["read", {"name": "quick"}]),
        task("next", ["read", {"name": "next"}], needs=["quick"]),
    ]
    run = served.client.submit("{}", entry="team", plan={"tasks": tasks})
    served.first("read", "next")
    assert not served.noted("read", "slow")
    served.open_gate("slow")
    assert run.wait().output == "inspected"


def test_a_pool_of_three_reaches_three_calls_and_never_four(served):
    runs = [served.submit(["read", {"name": "crowd", "gate": "crowd"}]) for _ in range(12)]

    def pool():
        pools = httpx.get(f"{served.url}/v1/pools", trust_env=False).json()["items"]
        return next((p["running"], p["queued"]) for p in pools if p["name"] == "three")

    wait_until(lambda: pool() == (3, 9) and len(served.noted("reading", "crowd")) == 3)
    served.open_gate("crowd")
    assert {run.wait().status for run in runs} == {"succeeded"}
    changes = (1 if what == "reading" else -1 for what, name, *_ in served.ledger() if name == "crowd")
    assert max(itertools.accumulate(changes)) == 3


def test_events_resume_with_no_gap_or_repeat(served):
    run = served.submit(["read", {"name": "sse", "gate": "sse"}])
    seen = []
    while not seen or seen[-1]["type"] != "run.finished":
        headers = {"Last-Event-ID": str(len(seen))}
        with httpx.stream(
            "GET", f"{served.url}/v1/runs/{run.id}/events", headers=headers, trust_env=False
        ) as stream:
            seen.append(
                json.loads(next(line for line in stream.iter_lines() if line.startswith("data:"))[5:])
            )
        if seen[-1]["type"] == "tool.started":
            served.open_gate("sse")
    assert [event["seq"] for event in seen] == list(range(1, len(seen) + 1))
    assert [event["type"] for event in seen] == [event.type for event in run.events()]


def test_a_repeated_key_gives_the_same_run(served):
    first, second = (
        served.submit(["write", {"name": "keyed"}], idempotency_key="k").wait() for _ in range(2)
    )
    assert first.id == second.id
    assert len(served.noted("written", "keyed")) == 1


def test_tools_see_the_real_home(served):
    assert json.loads(served.submit(["home", {}]).wait().output) == [str(Path.home())]


def test_a_run_is_one_connected_trace_across_processes(served, collector):
    trace_id, caller = "ab" * 16, "cd" * 8
    body = {"goal": team_goal("traced"), "entry": "team"}
    headers = {"traceparent": f"00-{trace_id}-{caller}-01"}
    assert (
        httpx.post(f"{served.url}/v1/runs", json=body, headers=headers, trust_env=False).json()["trace_id"]
        == trace_id
    )

    def found():
        return [(pid, span) for pid, span in collector.spans if span.trace_id.hex() == trace_id]

    wait_until(lambda: len(found()) >= 9)
    names = {span.span_id.hex(): span.name for _, span in found()} | {caller: "caller"}
    assert sorted((names[span.parent_span_id.hex()], span.name) for _, span in found()) == [
        ("caller", "invoke_workflow team"),
        ("invoke_agent hand", "chat scripted"),
        ("invoke_agent hand", "chat scripted"),
        ("invoke_agent hand", "execute_tool read"),
        ("invoke_agent inspector", "chat scripted"),
        ("invoke_workflow team", "invoke_agent hand"),
        ("invoke_workflow team", "invoke_agent inspector"),
        ("invoke_workflow team", "plan planner"),
        ("plan planner", "chat scripted"),
    ]
    assert len({pid for pid, _ in found()}) == 5


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium on PATH")
def test_the_ray_dashboard_finds_a_run_by_its_trace_id(served):
    other, run = (served.client.run(team_goal(name), entry="team") for name in ("other", "shown"))
    token = (served.folder / ".triga" / "ray-token").read_text()
    api = f"{served.dashboard.partition('/#')[0]}/api/v0/tasks?limit=10000"
    assert httpx.get(api, trust_env=False).status_code == 401
    headers = {"Authorization": f"Bearer {token}"}
    wait_until(
        lambda: httpx.get(api, headers=headers, trust_env=False, timeout=60).text.count(run.trace_id) >= 4
    )

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=CHROMIUM_FLAGS)
        page = browser.new_page()
        page.set_default_timeout(60_000)
        page.goto(served.dashboard)
        page.get_by_role("dialog").locator("input").fill(token)
        page.get_by_role("button", name="Submit").click()
        page.get_by_text("Task Table").click()
        page.get_by_label("Name", exact=True).first.fill(run.trace_id)
        table = page.get_by_role("table").filter(has_text="Function or class name")
        for name in ("plan plan.1", "execute job", "tool read job", "inspect inspect.1"):
            expect(table.get_by_text(f"{name} {run.trace_id}")).to_be_visible(timeout=60_000)
        expect(table.get_by_text(other.trace_id)).to_have_count(0)
