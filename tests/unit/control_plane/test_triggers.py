"""Defining schedules and goal streams."""

import pytest
from support.apps.front_desk_app import desk

from triga import DefinitionError, GoalStream, Identity, Schedule


@pytest.mark.parametrize(
    ("triggers", "phrase"),
    [
        (lambda: [Schedule("a", "every day", "Go")], "Wrong number of fields"),
        (lambda: [Schedule("a", "0 25 * * *", "Go")], "Bad hour"),
        (lambda: [Schedule("a", "0 0 30 2 *", "Go")], "names no time"),
        (lambda: [Schedule("a", "@daily", "Go", timezone="Oslo")], "is no time zone"),
        (lambda: [Schedule("a", "@daily", " ")], "goal: Say what"),
        (lambda: [Schedule("a", "@daily", "Go", entry="nobody")], "the App has: clerk"),
        (lambda: [Schedule("a", "@daily", "Go")] * 2, "twice"),
        (lambda: [GoalStream("a", entry="vault", run_as=Identity(user="ann"))], "needs the scope 'vault'"),
        (lambda: [GoalStream("triga:all:audit")], "outside Triga's"),
        (lambda: Schedule("a", "@daily", "Go"), "must be a list"),
    ],
)
def test_a_wrong_trigger_is_refused_at_once(triggers, phrase):
    with pytest.raises(DefinitionError, match=phrase):
        desk(triggers=triggers())
