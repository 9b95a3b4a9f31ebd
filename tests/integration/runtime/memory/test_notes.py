"""The notes that a run's agents share."""

import json

import pytest
from support.memory_client import goal, obey, start_memory_app

from triga import Agent, App, Limits, Notes, Team, ask_user, call
from triga.runtime.store.redis.keys import key
from triga.testing import ScriptedModel

LIST = "list_notes", {}


def write(name, text):
    return "write_note", {"name": name, "text": text}


def read(name):
    return "read_note", {"name": name}


@pytest.fixture(scope="module")
def memory_app(tmp_path_factory):
    crew = Team("crew", [Agent("scout", tools=[Notes()]), Agent("writer", tools=[Notes()])])
    model = ScriptedModel(
        obey,
        scout=[call("write_note", name="code", text="ZX-81"), "Done"],
        writer=[call("read_note", name="code"), lambda prompt: prompt.last],
    )
    app = App(Agent("clerk", tools=[Notes()], limits=Limits(tool_calls=1000)), crew, model=model)
    with start_memory_app(app, tmp_path_factory.mktemp("notes")) as memory_app:
        yield memory_app


def test_a_note_comes_back_exactly(memory_app):
    exact = [' [] {"a": 1.10} \r\n\t\0é🙂\\u0041 ', "007", "null", "x" * 10_000]
    names = ["run", 'a/b:"c" é', "1", "notes"]
    run = memory_app.submit([*map(write, names, exact)], [*map(read, names)], LIST).wait()
    assert [call.result for call in run.tasks()[0].calls][4:] == [*exact, sorted(names)]


def test_the_agents_of_a_run_share_notes_and_another_run_has_none(memory_app):
    tasks = [
        {"id": "find", "agent": "scout", "instruction": "Find it."},
        {"id": "tell", "agent": "writer", "instruction": "Tell it.", "needs": ["find"]},
    ]
    run = memory_app.client.run("Go", entry="crew", plan={"tasks": tasks, "inspect": False})
    assert run.tasks()[1].output == "ZX-81"
    assert memory_app.do(LIST, read("code")) == [[], "There is no note 'code'. This run has: none."]


def test_notes_are_replaced_and_deleted(memory_app):
    results = memory_app.do(write("a", "x"), write("a", "y"), read("a"), write("a", ""), LIST, read("a"))
    assert results[2:5] == ["y", "Deleted.", []] and "no note 'a'" in results[5]


def test_limits(memory_app):
    faults = memory_app.do(write("a", "x" * 10_001), write(" ", "x"), write("a\nb", "x"), read("n" * 101))
    assert "10,001" in faults[0] and all("1 to 100 characters" in fault for fault in faults[1:])
    crowd = [write(f"n{number}", "x") for number in range(200)]
    results = memory_app.do(crowd, write("more", "x"), write("n0", "y"), write("n1", ""), write("more", "x"))
    assert "is the limit" in results[200] and results[201:] == ["Noted.", "Deleted.", "Noted."]


def test_a_late_attempt_undoes_nothing_and_notes_leave_with_the_run(tmp_path):
    app = App(Agent("clerk", tools=[Notes(), ask_user]), model=ScriptedModel(obey))
    with start_memory_app(app, tmp_path) as memory_app:
        run = memory_app.client.run(
            goal(write("a", "old"), write("a", "new"), ("ask_user", {"question": "?"}), read("a"))
        )
        first, notes = f"{run.id}/clerk/{run.tasks()[0].calls[0].id}", memory_app.store.notes
        assert memory_app.call(notes.write(first, "a", "old", None, most=9)) == "done"
        run = memory_app.client.decide(run.waiting_on[0], "reply", "Go on").wait()
        assert json.loads(run.output)["results"][-1] == "new"

        async def traces():
            await memory_app.store.archiver.archive_settled(0)
            late = await notes.write(first, "a", "old", None, most=9)
            return late, await memory_app.store._connection.send("KEYS", key("run", run.id))

        assert memory_app.call(traces()) == ("gone", [])
