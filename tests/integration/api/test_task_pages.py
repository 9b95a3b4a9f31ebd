"""A run's tasks, a page at a time. The model is scripted."""

import httpx
import pytest

from triga import Agent, App, Team, tool
from triga.client import connection
from triga.runtime.schema.events import typed
from triga.runtime.schema.run_state import RunState
from triga.testing import ScriptedModel, TestApp


@tool(effect="read")
def numbers() -> list[int]:
    """List the numbers."""
    return list(range(30))


@pytest.fixture(scope="module")
def run():
    listing = {"id": "list", "agent": "worker", "tool": "numbers"}
    mapping = {"id": "map", "agent": "worker", "instruction": "Double it", "each": "list", "needs": ["list"]}
    again = {"id": "again", "agent": "worker", "instruction": "Do better", "supersedes": ["list"]}

    def inspect(prompt):
        return {"answer": "Done"} if "Do better" in prompt.text else {"gaps": ["More"]}

    def plan(prompt):
        return {"tasks": [again] if "More" in prompt.text else [listing, mapping]}

    model = ScriptedModel("Doubled", planner=[plan], inspector=[inspect])
    with TestApp(App(Team("team", [Agent("worker", tools=[numbers])]), model=model)) as client:
        yield client.run("Go")


@pytest.mark.parametrize("limit", [1, 7, 1000])
def test_the_pages_hold_each_task_once_as_it_stands_at_the_end(run, limit):
    whole = [task.model_dump(mode="json") for task in RunState(map(typed, run.events())).tasks.values()]
    assert len(whole) > 30 and any(task["superseded"] for task in whole)

    tasks, query = [], {"limit": limit}
    with httpx.Client(base_url=run._client.url, trust_env=False) as web:
        while query.get("after", 0) is not None:
            page = web.get(f"/v1/runs/{run.id}/tasks", params=query).json()
            assert 0 < len(page["items"]) <= limit
            tasks += page["items"]
            query["after"] = page["next"]
    assert tasks == whole


def test_a_client_fetches_every_page(run, monkeypatch):
    monkeypatch.setattr(connection, "_LARGEST_PAGE", 4)
    assert run.tasks() == list(RunState(map(typed, run.events())).tasks.values())
