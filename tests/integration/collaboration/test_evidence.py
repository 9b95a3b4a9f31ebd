"""What each role is shown of the others' work, and how the answer is reached. Every model is scripted."""

import re
import threading
from typing import Annotated, Literal

import pytest
from pydantic import AfterValidator, BaseModel
from support.waiting import wait_until

from triga import Agent, App, Approval, Team, ToolError, call, tool
from triga.testing import ScriptedModel, TestApp

MAP = [
    {"id": "list", "agent": "a", "tool": "topics"},
    {"id": "each", "agent": "a", "each": "list", "instruction": "Research it"},
]
REPORT = {"id": "report", "agent": "writer", "instruction": "Report", "needs": ["each"]}
ALL = {f"F{number}F" for number in range(40)}


@tool(effect="read")
def topics() -> list[int]:
    """List the topics."""
    return list(range(40))


def findings_in(text):
    return set(re.findall(r"F\d+F", text))


def researcher(prompt):
    if "Condense them" in prompt.text:
        return " ".join(findings_in(prompt.text))
    return f"{'words ' * 300} F{prompt.text.rpartition(' ')[2]}F"


@pytest.mark.parametrize("window", [128_000, 8000])
@pytest.mark.parametrize("reader", ["report", "inspect.1"])
def test_all_of_a_map_without_a_reduce_reaches_whoever_reads_it(window, reader):
    seen = {}

    def read(prompt):
        seen[prompt.task] = prompt.text
        return researcher(prompt) if ":" in prompt.task else {"answer": "done"}

    model = ScriptedModel(a=researcher, writer=read, inspector=read)
    model.window = window
    with TestApp(App(Team("t", [Agent("a", tools=[topics]), Agent("writer")])), model=model) as client:
        run = client.run("Research", plan={"tasks": MAP + [REPORT] * (reader == "report")})
        assert run.output == "done" and findings_in(seen[reader]) == ALL
        assert len(seen[reader]) < window * 3.5
        assert any(task.condenses for task in run.tasks()) == (window == 8000)


@pytest.mark.parametrize("reader", ["writer", "inspector"])
def test_what_is_cut_says_so_and_can_be_read_in_full(reader):
    @tool(effect="read")
    def fetch() -> str:
        return f"{'words ' * 20_000} The code is 4711."

    def read(prompt):
        if not prompt.results:
            name = re.search(r'Cut at [\d,]+ of 120,0\d\d characters.*? result="(.+?)"', prompt.text)[1]
            return call("read_result", result=name, search="code is")
        return {"answer": re.search(r"code is (\d+)", prompt.results[0])[1]}

    model = ScriptedModel(**{"writer": "Seen", "inspector": {"answer": "{{report}}"}} | {reader: read})
    model.window = 8000
    tasks = [{"id": "each", "agent": "a", "tool": "fetch"}, REPORT]
    with TestApp(App(Team("t", [Agent("a", tools=[fetch]), Agent("writer")])), model=model) as client:
        assert "4711" in client.run("Find the code", plan={"tasks": tasks}).output


def test_items_and_reducers_see_the_goal_and_the_input_and_hear_of_missing_items():
    seen = {}

    def work(prompt):
        seen[prompt.task] = prompt.text
        if prompt.task == "each:2":
            raise RuntimeError
        return "ok"

    tasks = [
        MAP[0],
        MAP[1] | {"tolerate": 1},
        {"id": "sum", "agent": "a", "reduce": "each", "instruction": "Sum"},
    ]
    with TestApp(App(Team("t", [Agent("a", tools=[topics])])), model=ScriptedModel(work)) as client:
        client.run("Study frogs", input={"in": "Peru"}, plan={"tasks": tasks, "inspect": False})
    assert all("Study frogs" in text and "Peru" in text for text in seen.values())
    assert "1 of the list's items have no result" in seen["sum:1-1"]


def test_items_see_their_maps_other_needs_and_its_reader_hears_of_failed_items():
    seen = {}

    def work(prompt):
        seen[prompt.task] = prompt.text
        if prompt.task == "each:2":
            raise RuntimeError
        return "Only on Mondays" if prompt.task == "rule" else "ok"

    tasks = [MAP[0], {"id": "rule", "agent": "a", "instruction": "Find the rule"}]
    tasks += [MAP[1] | {"needs": ["rule"], "tolerate": 1}, REPORT | {"agent": "a"}]
    with TestApp(App(Team("t", [Agent("a", tools=[topics])])), model=ScriptedModel(work)) as client:
        client.run("Study", plan={"tasks": tasks, "inspect": False})
    assert "Only on Mondays" in seen["each:1"] and "39]" not in seen["each:1"]
    assert "1 items of task each have no result" in seen["report"]


@pytest.mark.parametrize("text", ["From the audit [1]:\n- A\n- B", "A and B, says [1]", "- A [1, 2]\n- B"])
def test_a_citation_is_not_taken_for_the_list_to_go_through(text):
    def work(prompt):
        return text if "A JSON list" in prompt.text else "ok"

    tasks = [{"id": "list", "agent": "a", "instruction": "List them"}, MAP[1]]
    with TestApp(App(Team("t", [Agent("a")])), model=ScriptedModel(work)) as client:
        run = client.run("Study", plan={"tasks": tasks, "inspect": False})
        assert run.error.code == "bad_items" and run.tasks()[0].output == text


@pytest.mark.parametrize(
    ("planned", "needs"),
    [([], ["list", "each"]), ([REPORT | {"needs": []}], ["each"])],
    ids=["added", "planned"],
)
def test_the_task_that_answers_is_given_what_would_reach_nobody(planned, needs):
    model = ScriptedModel("ok", inspector={"gaps": []})
    team = Team("t", [Agent("a", tools=[topics]), Agent("writer")], answer_from="writer")
    with TestApp(App(team), model=model) as client:
        tasks = client.run("Study", plan={"tasks": MAP + planned}).tasks()
    assert [task.needs for task in tasks if task.agent == "writer"] == [needs]


class Report(BaseModel):
    text: Annotated[str, AfterValidator(lambda text: f"> {text}")]


@pytest.mark.parametrize("planned", [[REPORT | {"needs": ["list"]}], []], ids=["planned", "left out"])
def test_the_answer_of_answer_from_is_inspected_and_checked_but_not_rewritten(planned):
    checked = []

    def check(ctx, output):
        checked.append((output, [(task.agent, [each.tool for each in task.calls]) for task in ctx.tasks]))

    writer = Agent("writer", output=Report)
    model = ScriptedModel(
        planner={"tasks": [MAP[0], *planned]},
        writer=lambda prompt: {"text": f"See [1]. {'39]' in prompt.text}"},
        inspector={"answer": "Rewritten", "gaps": []},
    )
    team = Team("t", [Agent("a", tools=[topics]), writer], answer_from=writer, checks=[check])
    with TestApp(App(team), model=model) as client:
        assert client.run("Report").output == Report(text="See [1]. True")
    assert checked == [(Report(text="See [1]. True"), [("a", ["topics"]), ("writer", [])])]


def test_a_ruling_without_a_gap_does_not_end_a_run():
    model = ScriptedModel(inspector={"answer": "Done.", "gaps": [], "ruling": "impossible"})
    with TestApp(App(Team("t", [Agent("a", tools=[topics])])), model=model) as client:
        assert client.run("List them", plan={"tasks": MAP[:1]}).output == "Done."


@pytest.mark.parametrize("ruling", ["declined", "impossible"])
def test_the_inspector_can_end_a_run_with_its_reason(ruling):
    model = ScriptedModel(inspector={"answer": None, "gaps": ["There is no such order."], "ruling": ruling})
    with TestApp(App(Team("t", [Agent("a", tools=[topics])])), model=model) as client:
        run = client.run("Refund it", plan={"tasks": MAP[:1]})
    assert (run.status, run.error.code, run.error.message) == ("failed", ruling, "There is no such order.")


def test_each_role_is_told_what_it_needs():
    seen = {}

    @tool(approval=Approval())
    def refund(order: int, how: Literal["cash", "card"] = "card") -> None:
        """Refund an order."""

    def noting(*replies):
        def reply(prompt):
            seen[prompt.role] = f"{prompt.instructions}\n{prompt.text}"
            return replies[prompt.turn - 1]

        return reply

    model = ScriptedModel(
        planner=noting({"tasks": [{"id": "one", "agent": "a", "instruction": "Refund"}]}),
        a=noting(call("refund", order=1), "Done"),
        inspector=noting({"answer": "done"}),
    )
    with TestApp(App(Team("t", [Agent("a", tools=[topics, refund])])), model=model) as client:
        client.decide(client.run("Refund it").waiting_on[0], "approve", {"order": 2}).wait()
    assert all(re.search(r"Today is \w+, \d{4}-\d\d-\d\d", text) for text in seen.values())
    assert 'refund(order: integer, how?: "cash" | "card"), which changes something: Refund an' in seen["plan"]
    assert "topics(), which only reads: List the topics." in seen["plan"]
    assert "one step of a plan" in seen["execute"] and "An approver changed the arguments" in seen["inspect"]


@pytest.mark.parametrize("during", ["tool", "reply"])
def test_the_text_that_a_run_is_resumed_with_reaches_the_model(during):
    held, go_on = threading.Event(), threading.Event()

    def hold(where):
        if where == during and not held.is_set():
            held.set()
            if not go_on.wait(30):
                raise ToolError("Never released.")

    def look() -> None:
        hold("tool")

    def answer(prompt):
        hold("reply")
        return prompt.last

    with TestApp(App(Agent("a", tools=[look])), model=ScriptedModel(call("look"), answer)) as client:
        run = client.submit("Look")
        wait_until(held.is_set)
        client.decide(run.pause().waiting_on[0], "resume", "In French, please.")
        go_on.set()
        assert run.wait().output.endswith("In French, please.")
