"""`Team`: agents that work under a Planner and an Inspector."""

import inspect
from collections.abc import Callable, Sequence
from typing import Any

from ..errors import DefinitionError
from ..runtime.agent import Agent, check_types
from ..runtime.limits import Limits
from ..runtime.output import Output
from ..tools.checks import check_name, place_of
from ..tools.identity import check_scope
from ..tools.rate import Rate
from .plans import TeamInfo

Check = Callable[[Any, Any], Any]
"""A function `check(ctx, output)`, sync or async, that returns the gap as a string, or None."""


class Team:
    """A Planner splits the goal among `agents`. An Inspector gives the answer, or asks for a replan.

    Args:
        description: What the team is for, as MCP clients are told.
        planner: An `Agent` whose instructions, model, tools and limits the Planner takes on.
        inspector: An `Agent` that configures the Inspector in the same way.
        short_plans: Whether the Planner only names tools in order, which a small model does far better.
            By default it does so if its model is "prompted", as a local or a small one is.
        answer_from: One of `agents`, or its name. Its result is the answer, which the Inspector only judges.
        output: The type of the answer. With `answer_from`, it is that agent's.
        checks: Functions `(ctx, output)` that return a gap as a string, or None if there is none.
        accepts_plans: Whether any user may send a `plan`, and so call its tools with no model in between.
        requires: The scope that a user must have to give it a goal.
        rate: How often its runs may start, such as "100/min".
    """

    def __init__(
        self,
        name: str,
        agents: Sequence[Agent],
        *,
        description: str = "",
        planner: Agent | None = None,
        inspector: Agent | None = None,
        short_plans: bool | None = None,
        answer_from: Agent | str | None = None,
        output: Any = str,
        checks: Sequence[Check] = (),
        accepts_plans: bool = False,
        limits: Limits | None = None,
        requires: str | None = None,
        rate: str | None = None,
    ) -> None:
        check_name("a team", name)
        owner = f"Team {name!r}"
        check_types(owner, agents=(agents, list | tuple), checks=(checks, list | tuple))
        check_types(owner, planner=(planner, Agent | None), inspector=(inspector, Agent | None))
        check_types(owner, limits=(limits, Limits | None), description=(description, str))
        check_types(owner, short_plans=(short_plans, bool | None), accepts_plans=(accepts_plans, bool))
        if not agents or not all(isinstance(agent, Agent) for agent in agents):
            raise DefinitionError(f"{owner}: agents must be a list of one Agent or more.")
        self.agents = {agent.name: agent for agent in agents}
        if len(self.agents) < len(agents):
            names = [agent.name for agent in agents]
            repeated = max(names, key=names.count)
            raise DefinitionError(f"{owner} has two agents named {repeated!r}. Rename one.")
        if giver := next((a for a in (*agents, planner, inspector) if a and a.handoffs), None):
            raise DefinitionError(
                f"{owner}: {giver.name} has handoffs, but in a team the Planner chooses who does what. "
                "Give the team those agents instead."
            )
        for check in checks:
            _validate_check(owner, check)
        check_scope(owner, "requires", requires)
        self.name = name
        self.description = description
        self.requires = requires
        self.rate = Rate.of(rate, owner)
        self.planner = planner or _PLANNER
        self.inspector = inspector or _INSPECTOR
        self.short_plans = short_plans
        self.answer_from = _answering_agent(owner, answer_from, self.agents, output)
        self.output = self.answer_from.output if self.answer_from else Output(output, owner)
        self.checks = list(checks)
        self.limits = limits
        tools = {agent.name: list(agent.tools) for agent in agents}
        self.info = TeamInfo(
            planner=self.planner.name,
            inspector=self.inspector.name,
            agents=tools,
            answer_from=self.answer_from and self.answer_from.name,
            accepts_plans=accepts_plans,
            has_checks=bool(checks),
        )

    def __repr__(self) -> str:
        return f"Team({self.name!r})"


_PLANNER = Agent("planner")
_INSPECTOR = Agent("inspector")


def _answering_agent(
    owner: str, given: Agent | str | None, agents: dict[str, Agent], output: Any
) -> Agent | None:
    if given is None:
        return None
    author = next((agent for agent in agents.values() if given in (agent, agent.name)), None)
    if author is None:
        names = ", ".join(agents)
        raise DefinitionError(f"{owner}: answer_from must be one of its agents ({names}), not {given!r:.80}.")
    if output not in (str, None, author.output.kind):
        raise DefinitionError(
            f"{owner}: its answer is that of {author.name}. Give that agent the output= instead."
        )
    return author


def _validate_check(owner: str, check: Any) -> None:
    try:
        inspect.signature(check).bind("ctx", "output")
    except (TypeError, ValueError):
        raise DefinitionError(f"{owner}: the check at {place_of(check)} must take (ctx, output).") from None
