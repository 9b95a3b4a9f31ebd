"""The goals of `benchmarks/real_model.py` are fair, and its check tells right from wrong. No model runs."""

import runpy

import pytest
from support.paths import BENCHMARKS

SHOP = BENCHMARKS / "shop"
TOOLS = runpy.run_path(str(SHOP / "shop_tools.py"))
with pytest.MonkeyPatch.context() as patch:
    patch.syspath_prepend(SHOP)
    REPORTED = runpy.run_path(str(SHOP / "reported_goals.py"))["REPORTED_GOALS"]
    TUNING = runpy.run_path(str(SHOP / "tuning_goals.py"))["TUNING_GOALS"]
GOALS = {goal.name: goal for goal in (*REPORTED, *TUNING)}


def make(call):
    tool, *arguments = call.split(" ", 1)
    return TOOLS[tool](*arguments)


def test_no_reported_goal_was_tuned_on_and_half_need_two_agents():
    assert len(GOALS) == len(REPORTED) + len(TUNING)
    assert not {str(goal.expected) for goal in REPORTED} & {str(goal.expected) for goal in TUNING}
    assert [goal.needs_two_agents for goal in REPORTED] == [False] * 5 + [True] * 5


def test_no_prompt_names_a_tool_or_a_file_of_the_shop():
    names = [tool.__name__ for tool in TOOLS["TOOLS"]] + [path.name for path in (SHOP / "files").iterdir()]
    sources = [
        *(BENCHMARKS.parent / "collaboration").rglob("*.py"),
        BENCHMARKS.parent / "runtime/models/prompted.py",
    ]
    assert not [(name, path.name) for path in sources for name in names if name in path.read_text()]


@pytest.mark.parametrize("goal", GOALS.values(), ids=list(GOALS))
def test_the_tools_give_what_is_expected_and_the_goal_does_not(goal):
    results = " ".join(map(make, goal.calls))
    if goal.calls[-1].startswith("calculate"):
        assert goal.is_met_by(make(goal.calls[-1]))
    else:
        assert all(str(value) in results for value in goal.expected)
    assert not any(str(value) in goal.text for value in goal.expected)
    assert goal.is_met_by(f"It is {' and '.join(map(str, goal.expected))}.")
    assert not goal.is_met_by(" ".join(path.read_text() for path in (SHOP / "files").iterdir()))


@pytest.mark.parametrize(
    ("name", "answer", "is_right"),
    [
        ("quote", "37 monitors at 217.65 cost €8,053.05.", True),
        ("quote", "8053.050", True),
        ("quote", "About 8053.", False),
        ("quote", "18053.05", False),
        ("quote", "8053.05, 8053.5, 8035.05 or 8000", False),
        ("gate", make("read_file warehouse.txt"), False),
        ("manager", "1. There are 263.\n2. Ingrid Solheim.", True),
        ("manager", "There are 263.", False),
        ("city", "Tom Becker lives in COIMBRA.", True),
        ("city", "Coimbra or Ghent", False),
        ("contact", make("read_file suppliers.txt"), False),
    ],
)
def test_an_answer_must_single_out_what_is_expected(name, answer, is_right):
    assert GOALS[name].is_met_by(answer) == is_right


@pytest.mark.parametrize(
    "call", ["calculate price * 2", "calculate 1 / 0", "read_file ../shop.sql", "get_order 1"]
)
def test_a_tool_answers_a_wrong_argument_in_words(call):
    assert make(call).startswith("There is no") or "cannot be worked out" in make(call)
