"""The `find_tools` tool, with which an agent that has many tools finds the few that it needs."""

import functools
import threading
from collections import Counter
from collections.abc import Sequence
from typing import Any

from ..errors import DefinitionError
from ..tools.arguments.signature import Signature
from ..tools.context import Context
from ..tools.definition import Options, Tool
from ..tools.identity import LOCAL, Identity
from ..tools.pool import DEFAULT_POOL
from .agent import Agent, is_built_in, tool_specs
from .tool_index import ToolIndex, stem_of, topics_in

FIND_TOOLS = "find_tools"
MOST_WITHOUT_SEARCH = 50
MOST_FOUND = 40
"""How many found tools a request may hold."""
RESULTS = 5

_TOPICS = 40
_DESCRIPTION = (
    "Find more tools. Only a few of yours are listed, so search before you say that you cannot do something. "
    f"The best {RESULTS} matches are added to your tools. Search once for each kind of action."
)
_QUERY = "What the tool should do, in a few words and in the language of the tools; or its name"
_FOUND = "You can call these now. If none fits, search again with other words."
_NOT_FOUND = "No tool matches. Search again with other words."
_building = threading.Lock()


class ToolSearch:
    """Searches one agent's tools. Each process builds the index at its first search."""

    def __init__(self, agent: Agent) -> None:
        self._agent = agent
        self._index: ToolIndex | None = None

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_index": None}

    def find_tools(self, ctx: Context, query: str) -> dict[str, Any]:
        """Runs in a pool's thread. Finding nothing is no failure, or a fuse would cut the search off."""
        names = self.best(query, Identity.model_construct(user=ctx.user, scopes=ctx.scopes), RESULTS)
        return {"found_tools": names, "note": _FOUND if names else _NOT_FOUND}

    def best(self, query: str, caller: Identity, count: int) -> list[str]:
        """Returns the best matches that the caller may use. It blocks, so call it in a thread."""
        agent = self._agent
        with _building:
            if not self._index:
                specs = [spec for spec in tool_specs(agent) if _is_findable(agent.tools[spec.name])]
                self._index = ToolIndex(specs)
        return [name for name in self._index.search(query) if caller.has(agent.tools[name].requires)][:count]


def offer_search(agent: Agent) -> None:
    """Gives the agent `find_tools`, if it asks for that or has many tools. The App does this."""
    if agent.tool_search is False or search_of(agent) or not _needs_search(agent, LOCAL):
        return
    if FIND_TOOLS in agent.tools:
        if agent.tool_search:
            raise DefinitionError(
                f"Agent {agent.name!r}: tool_search=True needs the name {FIND_TOOLS!r}, which one of its "
                "tools has. Rename that tool."
            )
        return
    function = ToolSearch(agent).find_tools
    signature = Signature(FIND_TOOLS, function, _DESCRIPTION)
    signature.schema["properties"]["query"]["description"] = _QUERY
    # It takes a pool that the agent has anyway, since a stored release starts no worker for any other.
    own = (each for each in agent.tools.values() if isinstance(each, Tool) and _is_findable(each))
    pools = [each.options.pool for each in own]
    pool = pools[0] if pools and DEFAULT_POOL.name not in pools else DEFAULT_POOL.name
    agent.tools[FIND_TOOLS] = Tool(FIND_TOOLS, function, Options(effect="read", pool=pool), signature)


def is_search(callee: Tool | Agent | None) -> bool:
    """Returns whether a callee is Triga's `find_tools`, and not an app's own tool of that name."""
    return isinstance(callee, Tool) and isinstance(getattr(callee.function, "__self__", None), ToolSearch)


def search_of(agent: Agent) -> ToolSearch | None:
    callee: Any = agent.tools.get(FIND_TOOLS)
    return callee.function.__self__ if is_search(callee) else None


def searches(agent: Agent, caller: Identity = LOCAL) -> bool:
    """Returns whether the agent's model is shown `find_tools` in place of most of this caller's tools."""
    return search_of(agent) is not None and _needs_search(agent, caller)


def findable_names(agent: Agent, caller: Identity = LOCAL) -> list[str]:
    """Returns the names of the tools that a search can find for the caller."""
    return [name for name, each in agent.tools.items() if _is_findable(each) and caller.has(each.requires)]


def overview_of(agent: Agent, caller: Identity = LOCAL) -> str:
    """Returns a sentence on what there is to find, made only from the tools that the caller may use."""
    names = findable_names(agent, caller)
    callees = (agent.tools[name] for name in names)
    sources = dict.fromkeys(each.source.name for each in callees if isinstance(each, Tool) and each.source)
    origin = f" (from {', '.join(sources)})" if sources else ""
    return f"Tools to find: {len(names)}{origin}. Their names mention: {_common_topics(tuple(names))}."


def found_by(result: Any) -> Sequence[str] | None:
    """Returns the names in a recorded result of `find_tools`, or None if it is some other result."""
    names = result.get("found_tools") if isinstance(result, dict) else None
    return list(map(str, names)) if isinstance(names, list) else None


def _needs_search(agent: Agent, caller: Identity) -> bool:
    return len(findable_names(agent, caller)) > (0 if agent.tool_search else MOST_WITHOUT_SEARCH)


def _is_findable(callee: Tool | Agent) -> bool:
    """Triga's own tools are always on offer, since a model would not think of searching for them."""
    return isinstance(callee, Agent) or not is_built_in(callee)


@functools.lru_cache(maxsize=64)
def _common_topics(names: tuple[str, ...]) -> str:
    words = [word for name in names for word in topics_in(name) if not word.isdigit()]
    spelling = {stem_of(word): word for word in reversed(words)}
    return ", ".join(spelling[stem] for stem, _ in Counter(map(stem_of, words)).most_common(_TOPICS))
