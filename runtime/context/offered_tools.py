"""Decides which of an agent's tools a request shows to its model."""

from collections.abc import Iterable

from ...tools.identity import Identity
from ..agent import Agent, tool_specs
from ..journal.conversation import Entry
from ..schema.messages import ToolSpec


class OfferedTools:
    def __init__(self, agent: Agent, caller: Identity) -> None:
        self._specs = tool_specs(agent, caller)

    def specs(self, entries: Iterable[Entry], built_in: Iterable[ToolSpec] = ()) -> list[ToolSpec]:
        """Returns the tools to offer after these entries, with any that the loop answers itself."""
        return [*self._specs, *built_in]
