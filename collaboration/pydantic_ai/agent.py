"""`PydanticAgent`, which makes an entry of an agent that was written with Pydantic AI."""

import functools
import importlib.util
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from ...errors import DefinitionError
from ...runtime.agent import Agent
from ...runtime.limits import Limits
from ...runtime.output import Output
from ..workflow import Workflow

if TYPE_CHECKING:
    import pydantic_ai

    from ..flow.flow import Flow

T = TypeVar("T")


class PydanticAgent(Workflow[T], Generic[T]):
    """A Pydantic AI agent whose model calls are recorded steps, and whose tools run in Triga's pools.

    Args:
        agent: The agent. It is not changed, and can still be run without Triga.
        name: The entry's name; by default, the agent's.
        options: The options of `@tool` by pattern, such as `{"get_*": {"effect": "read"}}`.
        deps: The agent's deps, or a function that makes them from the run's input and, if it likes, the
            `Context`. By default, an agent that has a `deps_type` takes them as `input={"deps": ...}`.
        limits: The limits of its run.
        requires: The scope that a user must have to start it.
        rate: How often its runs may start, such as "100/min".
    """

    def __init__(
        self,
        agent: "pydantic_ai.Agent[Any, T]",
        *,
        name: str | None = None,
        options: Mapping[str, Mapping[str, Any]] | None = None,
        deps: Any = None,
        limits: Limits | None = None,
        requires: str | None = None,
        rate: str | None = None,
    ) -> None:
        if importlib.util.find_spec("pydantic_ai") is None:
            raise DefinitionError("PydanticAgent needs Pydantic AI. Run: pip install 'triga[pydantic-ai]'")
        from .binding import Binding

        self._binding = binding = Binding(agent, name, deps)
        self._declare(binding.name, limits, requires, rate)
        self.function, self.signature = binding.make_deps, binding.signature
        self.description = binding.description
        self.output = Output(binding.output_type, repr(self))
        self._options = options

    def __repr__(self) -> str:
        return f"PydanticAgent({self.name!r})"

    @functools.cached_property
    def agent(self) -> Agent:
        """Holds the tools. It is first read by the App, so the agent may be given more of them until then."""
        from .tool_holder import ToolHolder

        return ToolHolder(self._binding, self._options)

    @functools.cached_property
    def children(self) -> list[Any]:
        return []

    @property
    def code(self) -> list[Callable[..., Any]]:
        return [self.function, *self._binding.prompt_functions()]

    async def start(self, flow: "Flow", arguments: dict[str, Any]) -> T:
        from .running import run_agent

        return await run_agent(self._binding, flow, arguments)
