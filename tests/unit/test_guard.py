"""The guard that keeps Redis and Ray out of this tier."""

import pytest

from triga import Agent, App
from triga.testing import ScriptedModel


@pytest.mark.parametrize(("inline", "refused"), [(True, "Redis"), (False, "Ray")])
def test_a_unit_test_cannot_start_a_stack(tmp_path, inline, refused):
    app = App(Agent("a"), model=ScriptedModel())
    refusal = pytest.raises(pytest.fail.Exception, match=f"without {refused}")
    with refusal, app.start(data=tmp_path, inline=inline):
        pass
