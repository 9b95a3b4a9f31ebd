"""Defining policies."""

import pytest
from support.goal_scripts import Bank

from triga import (
    Agent,
    App,
    Approval,
    ArgumentRule,
    DefinitionError,
    Limits,
    Quota,
    Verdict,
)


@pytest.mark.parametrize(
    "define",
    [
        lambda: App(
            Agent("a", tools=[Bank().pay()]), interceptors=[ArgumentRule("pay", "too", in_goal=True)]
        ),
        lambda: ArgumentRule("pay", "to"),
        lambda: ArgumentRule("pay", "to", allow="("),
        lambda: App(Agent("a"), interceptors=[lambda: None]),
        lambda: App(Agent("a"), auth="key"),
        lambda: App(Agent("a"), auth=[]),
        lambda: App(Agent("a"), quotas={"acme": 5}),
        lambda: App(Agent("a", tools=[Agent("b", limits=Limits(tokens=5))])),
        lambda: Agent("a", requires="two scopes"),
        lambda: Agent("a", rate="often"),
        lambda: Bank().pay(approval=True),
        lambda: Bank().pay(rate="0/s"),
        lambda: Approval(self_approval=False),
        lambda: Quota(weight=0),
        lambda: Verdict.allow(data_scope={"region": "north"}),
    ],
)
def test_a_wrong_policy_is_refused_where_it_is_written(define):
    with pytest.raises(DefinitionError):
        define()
