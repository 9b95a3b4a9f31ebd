import contextlib

import pytest
from support.goal_scripts import obey

from triga import App
from triga.testing import ScriptedModel, TestApp


@pytest.fixture
def start():
    """Starts an app for the length of the test. By default, its model does what the goal lists."""
    with contextlib.ExitStack() as exits:

        def start(*entries, **options):
            options.setdefault("model", ScriptedModel(obey))
            return exits.enter_context(TestApp(App(*entries, **options)))

        yield start
