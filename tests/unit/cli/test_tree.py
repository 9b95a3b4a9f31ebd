"""The live tree of a run's tasks."""

from datetime import UTC, datetime

from rich.console import Console

from triga.cli.render.tree import Remarks, TaskTree
from triga.runtime.schema.events import parse
from triga.runtime.schema.run_state import RunState

NOW = datetime.now(UTC)


def event(type, task, **data):
    return parse({"type": type, "task": task, "at": NOW, "data": data})


def task(id, status, *, output=None, error=None, **spec):
    yield event("task.created", id, id=id, agent="a", **spec)
    if status != "pending":
        yield event("task.started", id, attempt=1)
    if status in ("succeeded", "failed"):
        yield event("task.finished", id, status=status, output=output, error=error)


def render(events, height):
    console = Console(width=70, color_system=None)
    remarks = Remarks()
    for each in events:
        remarks.apply(each)
    with console.capture() as captured:
        console.print(TaskTree(RunState(events), height, remarks=remarks))
    return captured.get().splitlines()


def test_a_crowded_tree_keeps_gaps_failures_and_running_work():
    events = [
        *task("plan.1", "succeeded", role="plan", output={"tasks": [{}] * 501}),
        *(each for number in range(500) for each in task(f"done-{number}", "succeeded")),
        *task("broken", "failed", error={"code": "x", "message": "It broke.\n" * 50}),
        *task("inspect.1", "succeeded", role="inspect", output={"gaps": ["No chart."]}),
        *task("plan.2", "succeeded", role="plan", round=2, output={"tasks": [{}]}),
        *task("chart", "running", round=2),
        event("tool.requested", "chart", call="c", tool="draw", args={}),
        event("tool.started", "chart", call="c"),
        event("tool.progress", "chart", call="c", message="half way"),
    ]
    lines = render(events, 12)
    assert len(lines) == 12 and max(map(len, lines)) <= 70
    for phrase in ("✗ broken", "gap: No chart.", "replanned 1 task", "half way", "496 rows not shown"):
        assert any(phrase in line for line in lines), lines


def test_a_sub_agent_hangs_from_its_parent():
    events = [*task("boss", "succeeded"), *task("one", "succeeded", parent="boss")]
    events += [*task("deep", "pending", parent="one"), *task("two", "pending", parent="boss")]
    starts = [line.split("  agent")[0].removesuffix(" 0 ms") for line in render(events, 10)]
    assert starts == ["✓ boss", "├─ ✓ one", "│  └─ · deep", "└─ · two"]


def test_repeated_failures_and_compactions_take_one_row_each():
    fault = {"code": "model_timeout", "message": "Slow."}
    events = [*task("chat", "running"), event("model.replied", "chat", model="rule:canned", ms=0)]
    events += [event("model.failed", "chat", model="big", error=fault, ms=ms) for ms in (5, 7)]
    events += [event("context.compacted", "chat", strategy="window", summary="", ms=0)] * 3
    events += [event("context.compacted", "chat", strategy="facts", model="m", error=fault, summary="", ms=0)]
    assert [line[3:] for line in render(events, 10)[1:]] == [
        "rule canned replied in the model's place",
        "2 times: model big failed after 7 ms: Slow. (model_timeout)",
        "3 times: context compacted (window)",
        "context compacted (facts) with nothing written for it: Slow. (mode…",
    ]
