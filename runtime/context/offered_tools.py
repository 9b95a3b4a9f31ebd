"""Decides which of an agent's tools a request shows to its model.

What a searching agent has found follows from its conversation alone, so a resumed or forked task is shown
the same tools. Found tools are added at the end, so that a request's tools begin with those of the last.
"""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import islice

from ...tools.identity import Identity
from ..agent import Agent, tool_specs
from ..journal.conversation import Entry, Turn
from ..large_results import READ_RESULT
from ..schema.messages import ToolSpec
from ..tool_index import names_in
from ..tool_search import FIND_TOOLS, MOST_FOUND, findable_names, found_by, is_search, overview_of, searches

_MOST_NAMED = 10  # tools that one message brings in by naming them
_BY_POLICY = ("denied", "policy_failed", "approval_denied")
_KEPT = MOST_FOUND // 2  # tools that survive a trim, so that trims are rare


class OfferedTools:
    def __init__(self, agent: Agent, caller: Identity) -> None:
        self._searches = searches(agent, caller)
        hidden = set(findable_names(agent, caller)) if self._searches else set()
        self._always: list[ToolSpec] = []
        self._findable: dict[str, ToolSpec] = {}
        for spec in tool_specs(agent, caller):
            if spec.name in hidden:
                self._findable[spec.name] = spec
            elif not is_search(agent.tools[spec.name]):
                self._always.append(spec)
            elif self._searches:
                overview = overview_of(agent, caller)
                self._always.append(replace(spec, description=f"{spec.description}\n{overview}"))
        self._last_needed: dict[str, int] = {}
        """The found tools in the order of their offer, each with the last entry that found or called it."""
        self._entries_read = 0
        self._is_denied = False
        if self._searches:
            self._add(self._named_in(agent.instructions))

    def specs(self, entries: Iterable[Entry], built_in: Iterable[ToolSpec] = ()) -> list[ToolSpec]:
        """Returns the tools to offer after these entries, with any that the loop answers itself.

        The entries must begin with those of the last call, since each is read only once.
        """
        if not self._searches:
            return [*self._always, *built_in]
        for entry in islice(entries, self._entries_read, None):
            if self._is_denied:  # every tool is on offer, and their order must not change again
                break
            self._entries_read += 1
            self._add(self._needed_by(entry) if isinstance(entry, Turn) else self._named_in(entry.text))
        # An app's policy may deny every tool that it does not know. Its agent must not be left with none.
        names = self._last_needed | self._findable if self._is_denied else self._last_needed
        # `read_result` is there from the start, since adding it later would move the found tools.
        others = [spec for spec in built_in if spec != READ_RESULT]
        return [*self._always, READ_RESULT, *(self._findable[name] for name in names), *others]

    def _named_in(self, text: str) -> list[str]:
        return list(dict.fromkeys(name for name in names_in(text) if name in self._findable))[:_MOST_NAMED]

    def _needed_by(self, turn: Turn) -> Iterator[str]:
        """Yields the tools that the turn has called or found, and notes a search that was denied."""
        for call in turn.reply.calls:
            yield call.name
            if call.name == FIND_TOOLS and (outcome := turn.finished.get(call.id)):
                self._is_denied |= "error" in outcome and outcome["error"]["code"] in _BY_POLICY
                yield from found_by(outcome.get("result")) or ()

    def _add(self, names: Iterable[str]) -> None:
        """Offers those of the tools that the caller may use. Too many push out the longest unused."""
        new = dict.fromkeys((name for name in names if name in self._findable), self._entries_read)
        needed = self._last_needed = self._last_needed | new
        if len(needed) > MOST_FOUND:
            newest = sorted(needed, key=lambda name: -needed[name])[: min(max(_KEPT, len(new)), MOST_FOUND)]
            self._last_needed = {name: entry for name, entry in needed.items() if name in newest}
