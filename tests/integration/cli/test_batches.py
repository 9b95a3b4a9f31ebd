"""`triga submit --batch`. The model is scripted."""

import csv
import json
import signal
import threading

import pytest
from support.command_line import CommandLine
from support.waiting import wait_until

from triga import Agent, App
from triga.testing import ScriptedModel, TestApp


@pytest.mark.parametrize("sent", [signal.SIGINT, signal.SIGKILL])
def test_a_batch_that_is_stopped_goes_on_and_runs_each_row_once(tmp_path, sent):
    asked, may_go = [], threading.Event()

    def reply(prompt):
        asked.append(prompt.text)
        if len(asked) > 10:
            may_go.wait(60)
        return f"={prompt.text}"

    (tmp_path / "goals.csv").write_text(
        "goal\n" + "\n".join(goals := [f"g{number % 29}" for number in range(30)])
    )
    triga = CommandLine(tmp_path)
    with TestApp(App(Agent("a"), model=ScriptedModel(reply))) as client:
        words = ["submit", "--batch=goals.csv", "--results=out.csv", "--parallel=4", f"--url={client.url}"]
        with triga.start(*words) as first:
            wait_until(lambda: len(asked) == 14)
            assert triga(*words).code == 2
            first.process.send_signal(sent)
            first.finish()
        may_go.set()
        done = triga(*words)
        assert (done.code, done.out) == (0, "30 succeeded. Results: out.csv\n") and "30 of 30" in done.err
        assert (triga(*words).code, triga(*words, "--label=other").code) == (0, 2)

        (tmp_path / "more.jsonl").write_text('{"goal": "one", "week": 12}')
        assert triga("submit", "--batch=more.jsonl", f"--url={client.url}").code == 0
        assert triga("submit", "--batch=more.jsonl", "--results=goals.csv", f"--url={client.url}").code == 2

    assert sorted(asked[:-1]) == sorted(goals)
    with (tmp_path / "out.csv").open(encoding="utf-8-sig") as results:
        assert [row["output"] for row in csv.DictReader(results)] == [f"'={goal}" for goal in goals]
    assert '"week": 12' in json.loads((tmp_path / "more.results.jsonl").read_text())["output"]
