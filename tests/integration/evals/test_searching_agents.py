"""Golden cases of an agent that searches for its tools. The model is scripted."""

from triga import Agent, App, call
from triga.evals import add_case, replay, score
from triga.testing import ScriptedModel, TestApp


def desk(names=("orders", "gifts"), **options):
    names = [*names, *(f"helper{n}" for n in range(50))]
    return App(Agent("desk", tools=list(map(Agent, names)), **options), model=ScriptedModel("Done"))


def test_a_case_holds_when_search_begins_and_still_notices_a_lost_tool(tmp_path):
    with TestApp(app := desk(tool_search=False)) as client:
        add_case(app, client.run("Go"), tmp_path)
    [kept], [lost] = (
        replay(desk(), tmp_path),
        replay(desk(["gifts"]), tmp_path),
    )
    assert (kept.difference, kept.prompt_changes) == (None, ["desk is now also offered find_tools."])
    assert lost.difference.text == "desk is no longer offered orders."

    def answer(prompt):
        return "Done" if prompt.results[0]["found_tools"] == ["gifts"] else "Lost"

    live = ScriptedModel(call("find_tools", query="gift"), answer)
    [card] = score(desk(), tmp_path, model=live)
    assert card.trials[0].scores == {"answer": 1, "path": 1}
