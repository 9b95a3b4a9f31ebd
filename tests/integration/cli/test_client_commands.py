"""The commands that call a running service."""

import json
import signal

from support.waiting import wait_until

from triga import Client
from triga.stack.data_folder import url_of_running_stack


def url_of(served):
    return url_of_running_stack(served.folder / "data")


def test_a_repeated_key_gives_the_same_run(served):
    first = served("submit", "Add", "--idempotency-key", "once", "--wait", "--json")
    by_url = ("--url", url_of(served), "--data", "elsewhere")
    again = served("submit", "Add", "--idempotency-key", "once", *by_url, TRIGA_TOKEN=served.token)
    run = json.loads(first.out)
    assert (run["output"], again.out) == ("It is 3", run["id"] + "\n")
    assert "model is scripted" in first.err


def test_a_plan_from_a_file_skips_the_planner(served):
    plan = {"tasks": [{"id": "only", "agent": "calculator", "instruction": "Add."}], "inspect": False}
    (served.folder / "plan.json").write_text(json.dumps(plan), encoding="utf-8-sig")
    ran = served("submit", "Add", "--entry", "doomed", "--plan", "plan.json", "--wait")
    assert (ran.code, ran.out) == (0, "It is 3\n")
    assert "only: succeeded" in ran.err and "planning" not in ran.err


def test_a_plan_that_cannot_run_is_refused(served):
    plan = {"tasks": [{"id": "a", "agent": "calculator", "instruction": "Add.", "needs": ["a"]}]}
    (served.folder / "cycle.json").write_text(json.dumps(plan))
    served("submit", "Add", "--entry", "doomed", "--plan", "cycle.json").assert_refused(2, "cycle")


def test_a_live_run_is_shown_paused_resumed_and_cancelled(served):
    with Client(url_of(served), token=served.token) as client:
        run = client.submit("Wait", entry="waiter")
        wait_until(lambda: any(call.progress for task in run.tasks() for call in task.calls))
        [task] = json.loads(served("show", run.id, "--json").out)["tasks"]
        assert task["calls"][0]["progress"] == "at the gate"

        assert f"triga decide {run.id}.1 resume" in served("pause", run.id).err
        assert [each["id"] for each in json.loads(served("runs", "--status", "waiting", "--json").out)] == [
            run.id
        ]
        assert served("resume", run.id).out == f"{run.id} is running.\n"
        with served.start("watch", run.id) as watch:
            watch.wait_for("decided: resume")
            assert served("cancel", run.id).code == 0
            watched = watch.finish()
    assert watched.code == 1 and "was cancelled" in watched.err


def test_leaving_a_watch_leaves_the_run_alone(served):
    with Client(url_of(served), token=served.token) as client:
        run = client.submit("Wait", entry="waiter")
        with served.start("watch", run.id) as watch:
            watch.wait_for("at the gate")
            watch.process.send_signal(signal.SIGINT)
            assert watch.finish().code == 130
        assert run.wait(0).status == "running"
        run.cancel()


def test_a_wrong_run_or_answer_is_refused(served):
    served("show", "run_nope").assert_refused(2, "no run 'run_nope'")
    with Client(url_of(served), token=served.token) as client:
        [decision] = client.run("Pay", entry="payer").waiting_on
    served("decide", decision.id, "maybe").assert_refused(2, "happened", "retry")


def test_an_option_before_a_subcommand_is_refused_and_not_ignored(served):
    ran = served("keys", "--data", "elsewhere", "create", "ann")
    ran.assert_refused(2, "Put --data after `create`")


def test_a_forks_changes_need_a_step(served):
    served("fork", "run_any", "--result", "7").assert_refused(2, "--at")


def test_runs_are_listed_by_each_filter(served):
    with Client(url_of(served), token=served.token) as client:
        run = client.run("Add for Oslo", session="filtered", label="north")
        [summary] = client.runs(session="filtered")
        fitting = {name: getattr(summary, name) for name in ("entry", "user", "tenant", "session", "label")}
        fitting["text"] = "oslo"
        assert all(client.runs(**fitting | {name: "other"}) == [] for name in fitting)
    words = [f"--{name}={value}" for name, value in fitting.items()]
    assert [each["id"] for each in json.loads(served("runs", *words, "--json").out)] == [run.id]
    assert served("runs", "--label", "south").err == "There are no such runs.\n"


def test_a_webhook_is_passed_on_for_one_goal_and_for_a_batch(served):
    (served.folder / "goals.csv").write_text("goal\nAdd\n")
    for what in (["Add"], ["--batch", "goals.csv"]):
        ran = served("submit", *what, "--webhook", "http://127.0.0.1:9/told")
        ran.assert_refused(2, "no webhook to http://127.0.0.1:9")
