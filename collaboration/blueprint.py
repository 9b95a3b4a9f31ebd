"""`Blueprint`: an app's definitions, checked as a whole. It is all that a worker knows of the app."""

import contextlib
import functools
from collections.abc import Iterator, Sequence
from typing import Any

from ..errors import DefinitionError
from ..runtime.agent import Agent, check_types, with_sub_agents
from ..runtime.limits import Limits, combine
from ..runtime.models.chain import Chain
from ..runtime.models.messages import ModelSource, Tokens, rate_names
from ..runtime.models.model import Model
from ..runtime.policy.argument_rule import ArgumentRule
from ..runtime.policy.policies import ANY_TENANT, Policies
from ..runtime.questions import ask_user
from ..tools.definition import Tool
from ..tools.pool import DEFAULT_POOL, Pool
from ..tools.rate import Rate
from ..tools.remote import RemoteTools
from .catalogue import Catalogue, EntryCard
from .imports import sources_reached_from
from .sources import Sources
from .team import Team
from .triggers import GoalStream, Schedule, Trigger, check_triggers
from .versioning import Entry, code_digest_of, digest_of, modules_of, wording_of


class Blueprint:
    def __init__(
        self,
        entries: Sequence[Entry],
        model: Chain | None,
        pools: Sequence[Pool],
        limits: Limits | None,
        policies: Policies,
        auth: Sequence[Any],
        triggers: Sequence[Trigger] = (),
        modules: Sequence[str] = (),
    ) -> None:
        """`modules` are those that define the app, beginning with the one that called `App`."""
        if not entries or not all(isinstance(entry, Entry) for entry in entries):
            raise DefinitionError("App takes one Agent or Team or more, each as an argument of its own.")
        check_types("App", pools=(pools, list | tuple), limits=(limits, Limits | None))
        if not all(isinstance(pool, Pool) for pool in pools):
            raise DefinitionError("App: pools must be a list of Pool.")
        self.entries: dict[str, Entry] = _by_name("entries", entries)
        self.agents: dict[str, Agent] = _by_name("agents", list(self._agents_at_work()))
        self.model = model
        self.override: Chain | None = None
        """A model that stands in for every other."""
        self.limits = limits
        self.pools = self._pools_in_use({DEFAULT_POOL.name: DEFAULT_POOL} | _by_name("pools", pools))
        self.policies = policies
        self.auth = auth
        """The ways in which the API tells who calls. With none, everyone is the local user."""
        check_triggers(triggers, {name: entry.requires for name, entry in self.entries.items()})
        self.triggers = triggers
        self._check_policies()
        self.modules = list(modules)
        self.code_digest = code_digest_of(entries)

    @functools.cached_property
    def sources(self) -> Sources:
        """The app's own Python files, as they were when this was first read."""
        modules = {*self.modules, *modules_of(list(self.entries.values()))}
        return sources_reached_from(modules, self.modules[0].partition(".")[0] if self.modules else "")

    @functools.cached_property
    def version(self) -> str:
        """Changes with the app's Python files, its agents and their words, and never with Triga."""
        return digest_of(self.code_digest, wording_of(list(self.entries.values())), self.sources.contents)

    @property
    def teams(self) -> list[Team]:
        return [entry for entry in self.entries.values() if isinstance(entry, Team)]

    def catalogue(self) -> Catalogue:
        rates = self.rates()
        for model in self.models():
            if isinstance(model, Model) and not model.local:  # the others have no key
                rates |= zip(rate_names(model), model.rates, strict=True)
        entries = [
            EntryCard(
                name=name,
                requires=entry.requires,
                rate=entry.rate,
                limits=combine(self.limits, entry.limits),
                team=entry.card if isinstance(entry, Team) else None,
                description=entry.description,
                answers_in_text=entry.output.kind is str,
            )
            for name, entry in self.entries.items()
        ]
        quotas = {tenant: self.policies.quota_of(tenant) for tenant in (ANY_TENANT, *self.policies.quotas)}
        return Catalogue(
            version=self.version,
            entries=entries,
            quotas=quotas,
            rates=rates,
            unpriced=self.unpriced(),
            schedules=[each for each in self.triggers if isinstance(each, Schedule)],
            streams=[each for each in self.triggers if isinstance(each, GoalStream)],
        )

    def remote_sources(self) -> list[RemoteTools]:
        return list(dict.fromkeys(tool.source for tool in self._tools() if tool.source))

    def argument_schemas(self) -> dict[str, dict[str, Any]]:
        """The schema of each tool's arguments, by agent and tool."""
        return {
            agent.name: {name: t.signature.schema for name, t in agent.tools.items() if isinstance(t, Tool)}
            for agent in self.agents.values()
        }

    def model_of(self, agent: Agent) -> Chain:
        if model := self.override or agent.model or self.model:
            return model
        raise DefinitionError(
            f'{agent.name!r} has no model. Give the App one, such as model="openai:gpt-5", or pass --model.'
        )

    def summariser_of(self, agent: Agent) -> Chain | None:
        return agent.context.model and (self.override or agent.context.model)

    def models(self) -> list[ModelSource]:
        return list(dict.fromkeys(model for chain in self._chains() for model in chain.models))

    def model_named(self, name: str) -> ModelSource:
        """One of the app's own, with its settings, or else a new one. Each worker has one client for it."""
        return next((model for model in self.models() if model.name == name), None) or _other_model(name)

    def guarded_models(self) -> list[ModelSource]:
        """Those that have a breaker, since something can take their place."""
        return [model for chain in self._chains() if chain.has_fallback for model in chain.models]

    def check_models(self) -> None:
        for model in self.models():
            model.check()
        budgets = [
            limits.cost_usd for limits in (self.limits, *(e.limits for e in self.entries.values())) if limits
        ]
        budgets += [quota.daily_cost_usd for quota in self.policies.quotas.values()]
        if any(cost is not None for cost in budgets) and (fault := self.unpriced()):
            raise DefinitionError(fault)

    def hold_keys(self) -> None:
        """Every process reads the models' keys, so that it knows them if a tool or a user should give one."""
        for model in self.models():
            if isinstance(model, Model) and not model.local:
                with contextlib.suppress(DefinitionError):  # a node that only runs tools needs none
                    model.check()

    def unpriced(self) -> str | None:
        """Why a limit on cost could not be kept, if it could not."""
        for model in self.models():
            if model.cost_of(Tokens(input=1, output=1)) is None:
                return (
                    f"A cost limit needs the price of every model, and {model.name} has none. "
                    "Pass Model(..., input_price=, output_price=), or limit tokens."
                )
        return None

    def rates(self) -> dict[str, Rate | None]:
        """All that can be given a rate, with what the app declares."""
        rates = {f"entry:{name}": entry.rate for name, entry in self.entries.items()}
        for tool in self._tools():
            if rates.setdefault(f"tool:{tool.name}", tool.rate) != tool.rate:
                raise DefinitionError(f"Two tools named {tool.name!r} have different rates. Rename one.")
        return rates

    def _check_policies(self) -> None:
        self.rates()
        for rule in self.policies.interceptors:
            if isinstance(rule, ArgumentRule):
                rule.check(self._tools())
        for name, agent in self.agents.items():
            has_budget = agent.limits and (agent.limits.tokens or agent.limits.cost_usd)
            if (has_budget or agent.rate) and self.entries.get(name) is not agent:
                raise DefinitionError(
                    f"Agent {name!r} is no entry, and a budget or a rate holds for a whole run. "
                    "Set it on the App or on the entry."
                )

    def _chains(self) -> Iterator[Chain]:
        leaders = [agent for team in self.teams for agent in (team.planner, team.inspector)]
        for agent in (*self.agents.values(), *leaders):
            yield from filter(None, (self.model_of(agent), self.summariser_of(agent)))

    def _agents_at_work(self) -> Iterator[Agent]:
        for entry in self.entries.values():
            if isinstance(entry, Agent):
                yield from with_sub_agents(entry)
                continue
            leaders = [agent for agent in (entry.planner, entry.inspector) if agent.tools]
            for agent in (*entry.agents.values(), *leaders):
                yield from with_sub_agents(agent)

    def _tools(self) -> Iterator[Tool]:
        return (
            tool
            for agent in self.agents.values()
            for tool in agent.tools.values()
            if isinstance(tool, Tool) and tool.function is not ask_user
        )

    def _pools_in_use(self, known: dict[str, Pool]) -> dict[str, Pool]:
        for tool in self._tools():
            if tool.options.pool not in known:
                raise DefinitionError(
                    f"Tool {tool.name!r} ({tool.place}) names the pool {tool.options.pool!r}, "
                    f"but the App has only: {', '.join(known)}. Add it with App(pools=[Pool(...)])."
                )
        return {tool.options.pool: known[tool.options.pool] for tool in self._tools()}


@functools.cache
def _other_model(name: str) -> Model:
    if (model := Model(name)).local:
        raise DefinitionError(f"{name} is not hosted here. A local model must be one that the app names.")
    model.check()
    return model


def _by_name(kind: str, things: Sequence[Any]) -> dict[str, Any]:
    named: dict[str, Any] = {}
    for thing in things:
        if named.setdefault(thing.name, thing) is not thing:
            raise DefinitionError(f"The App has two {kind} named {thing.name!r}. Rename one.")
    return named
