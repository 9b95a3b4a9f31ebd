"""Plans as graphs: seeded random ones against a plain oracle, and very large ones."""

import random

import pytest
from support.scripted_runs import Recorder, task

from triga import Agent, Limits, Team
from triga.testing import ScriptedModel

TEAM = Team("team", [Agent("worker", limits=Limits(turns=1))])


def random_graph(dice):
    """Tasks, each after its needs, and the status that each must end in. One named bad fails."""
    tasks, expected, blocking = [], {}, set()
    for n in range(dice.randint(1, 14)):
        id = f"bad{n}" if dice.random() < 0.2 else f"good{n}"
        needs = dice.choices(list(expected), k=dice.randint(0, min(n, 3)))
        tasks.append(task(id, *needs, optional=dice.random() < 0.3))
        expected[id] = "skipped" if blocking & set(needs) else "failed" if "bad" in id else "succeeded"
        if expected[id] != "succeeded" and not tasks[-1]["optional"]:
            blocking.add(id)
    return tasks, expected, "failed" if blocking else "succeeded"


def test_random_graphs_run_in_order_and_end_as_the_oracle_says(start):
    dice = random.Random(2)
    client = start(TEAM, model=ScriptedModel(lambda prompt: "" if "bad" in prompt.task else "Done"))
    for _ in range(40):
        tasks, expected, status = random_graph(dice)
        run = client.run("Go", plan={"tasks": dice.sample(tasks, len(tasks)), "inspect": False})
        assert ({found.id: found.status for found in run.tasks()}, run.status) == (expected, status), tasks
        when = {(event.type, event.task): event.seq for event in run.events()}
        for each in tasks:
            if started := when.get(("task.started", each["id"])):
                assert all(when["task.finished", need] < started for need in each["needs"])


SHAPES = {
    "chain": lambda n, size: [f"t{n - 1:03}"] if n else [],
    "fan-in": lambda n, size: [f"t{m:03}" for m in range(n)] if n == size - 1 else [],
}


@pytest.mark.parametrize("shape", SHAPES)
def test_a_thousand_tasks_store_and_send_ten_times_what_a_hundred_do(start, shape):
    model = Recorder("Done", inspector={"answer": "All done"})
    client = start(TEAM, model=model)

    def cost(size):
        model.requests.clear()
        run = client.run(
            "Go", plan={"tasks": [task(f"t{n:03}", *SHAPES[shape](n, size)) for n in range(size)]}
        )
        assert (run.output, run.usage.model_calls) == ("All done", size + 1)
        stored = sum(len(event.model_dump_json()) for event in run.events())
        return stored, sum(len(request.messages[0].text) for request in model.requests)

    for small, large in zip(cost(100), cost(1000), strict=True):
        assert large < 11 * small
