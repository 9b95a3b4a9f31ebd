"""An app's definitions, with everything else that is needed to serve it as a version."""

import functools
from collections.abc import Sequence
from typing import Any

from ...collaboration.definitions import Definitions, Entry
from ...collaboration.team import Team
from ...collaboration.workflow import Workflow
from ...runtime.limits import Limits, combine
from ...runtime.models.chain import Chain
from ...runtime.models.local.model import LocalModel
from ...runtime.models.model import Model
from ...runtime.policy.policies import ANY_TENANT, Policies
from ...runtime.schema.messages import rate_names
from ...runtime.skills import SkillsByAgent
from ...tools.definition import Tool
from ...tools.pool import DEFAULT_POOL, Pool
from ...tools.remote.listings import Listing
from ...tools.remote.source import RemoteTools
from ..catalogue import Catalogue, EntryInfo
from ..triggers import GoalStream, Schedule, Trigger, check_triggers
from .digests import code_digest_of, digest_of, modules_of, wording_of
from .imports import sources_reached_from
from .sources import Sources


class Blueprint(Definitions):
    """Adds an app's authentication, triggers, source files and version to its definitions."""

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
        """`modules` names the modules that define the app, beginning with the one that called `App`."""
        super().__init__(entries, model, pools, limits, policies)
        self.default_pool = next((pool for pool in pools if pool.name == DEFAULT_POOL.name), DEFAULT_POOL)
        """The pool whose `deps` an instructions function gets. It is in `pools` only if a tool uses it."""
        self.auth = auth
        """The API's authentication methods. With none, every caller is the local user."""
        check_triggers(triggers, self.entries)
        self.triggers = triggers
        self.modules = list(modules)
        self.code_digest = code_digest_of(entries)

    @functools.cached_property
    def sources(self) -> Sources:
        """The app's own Python files, as they were when this was first read."""
        modules = {*self.modules, *modules_of(list(self.entries.values()))}
        return sources_reached_from(modules, self.modules[0].partition(".")[0] if self.modules else "")

    @functools.cached_property
    def version(self) -> str:
        """The version ID: a digest of the app's Python files, agents, prompts and skills; not of Triga's."""
        wording = wording_of(list(self.entries.values()))
        skills = [(agent, skill.model_dump()) for agent, own in self.skills().items() for skill in own]
        return digest_of(self.code_digest, wording, self.sources.contents, *skills)

    def catalogue(self) -> Catalogue:
        rates = self.rates()
        for model in self.models():
            if isinstance(model, Model) and not model.local:  # only these have an API key to rate-limit
                rates |= zip(rate_names(model), model.rates, strict=True)
        entries = [
            EntryInfo(
                name=name,
                requires=entry.requires,
                rate=entry.rate,
                limits=combine(self.limits, entry.limits),
                team=entry.info if isinstance(entry, Team) else None,
                description=entry.description,
                answers_in_text=entry.output.kind is str,
                parameters=entry.signature.schema if isinstance(entry, Workflow) else None,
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
        return list(dict.fromkeys(tool.source for tool in self.tools() if tool.source))

    def listings(self) -> dict[str, Listing]:
        return {source.key: source.listing for source in self.remote_sources()}

    def skills(self) -> SkillsByAgent:
        return {agent.name: agent.skills for agent in self.agents.values() if agent.skills}

    def local_models(self) -> dict[str, LocalModel]:
        hosted = (getattr(source, "local", None) for source in self.models())
        return {model.key: model for model in hosted if isinstance(model, LocalModel)}

    def argument_schemas(self) -> dict[str, dict[str, Any]]:
        """Returns the schema of each tool's arguments, by agent and tool."""
        return {
            agent.name: {name: t.signature.schema for name, t in agent.tools.items() if isinstance(t, Tool)}
            for agent in self.agents.values()
        }
