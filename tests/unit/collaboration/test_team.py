"""Checks on a team's definition."""

from typing import Annotated

import pytest
from pydantic import AfterValidator, BaseModel
from support.apps.order_team import shop

from triga import Agent, DefinitionError, Team


class Report(BaseModel):
    text: Annotated[str, AfterValidator(lambda text: f"> {text}")]


def test_answer_from_must_name_a_member_and_agree_with_the_output():
    with pytest.raises(DefinitionError, match=r"one of its agents \(a\)"):
        Team("t", [Agent("a")], answer_from="b")
    with pytest.raises(DefinitionError, match="Give that agent the output="):
        Team("t", [Agent("a")], answer_from="a", output=Report)


def test_short_plans_must_be_a_truth_value():
    with pytest.raises(DefinitionError, match="short_plans"):
        shop(short_plans="yes")
