"""Binds a copy of a user's agent to Triga, and reads from it what an entry must declare."""

import copy
import functools
import inspect
import operator
import typing
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from pydantic_ai import Agent, DeferredToolRequests, NativeOutput, PromptedOutput, TextOutput, ToolOutput
from pydantic_ai.capabilities import CombinedCapability
from pydantic_ai.durable_exec import BaseDurabilityCapability
from pydantic_ai.exceptions import UserError

from ...errors import DefinitionError
from ...runtime.typed_results import return_type_of
from ...tools.arguments.signature import Signature
from ...tools.context import Context
from .durability import TrigaDurability
from .pickling import pickled_agent, unpickled_agent


class Binding:
    def __init__(self, agent: Agent[Any, Any], name: str | None, deps: Any) -> None:
        if not isinstance(agent, Agent):
            raise DefinitionError(f"PydanticAgent takes a pydantic_ai.Agent, not {agent!r:.80}.")
        self.name = name or agent.name or "agent"
        self.description = agent.description or ""
        self.output_type = functools.reduce(operator.or_, map(_as_member, _types_in(agent.output_type)))
        self.make_deps = _deps_function(deps, agent.deps_type)
        if inspect.iscoroutinefunction(self.make_deps):
            raise DefinitionError(f"{self}: deps must be a plain function, since each resume calls it again.")
        self.signature = Signature(self.name, self.make_deps, "", kind="The deps function of")
        self._given = agent

    def __repr__(self) -> str:
        return f"PydanticAgent({self.name!r})"

    @functools.cached_property
    def agent(self) -> Agent[Any, Any]:
        """The agent with Triga's capability. Pydantic AI can add one only as it builds an agent."""
        engine = BaseDurabilityCapability.from_agent(self._given)
        if isinstance(engine, TrigaDurability):
            return self._given
        if engine:
            raise DefinitionError(f"{self}: it runs on {engine.engine_name}. Take that capability out.")
        agent = copy.copy(self._given)
        # Toolsets that `@agent.toolset` has added by now are bound like those that it was built with.
        agent._constructor_dynamic_toolset_count = len(agent._dynamic_toolsets)
        try:
            added = TrigaDurability(name=self.name).for_agent(agent)
        except UserError as error:
            raise DefinitionError(f"{self}: {error}") from None
        agent._root_capability = CombinedCapability([*agent.root_capability.capabilities, added])
        return agent

    @functools.cached_property
    def durability(self) -> TrigaDurability:
        found = TrigaDurability.from_agent(self.agent)
        assert found
        return found

    def deps_from(self, arguments: dict[str, Any], context: Context) -> Any:
        return self.make_deps(**self.signature.keywords(arguments, arguments, context))

    def wording(self) -> str:
        """Returns the model's name and the fixed instructions, on which the app's version depends."""
        model = getattr(self._given.model, "model_id", self._given.model)
        return "\n".join(each for each in (model, *self._prompts()) if isinstance(each, str))

    def prompt_functions(self) -> list[Callable[..., Any]]:
        return list(filter(inspect.isroutine, self._prompts()))

    def _prompts(self) -> Iterator[Any]:
        yield from (each.instruction for each in self._given._instructions)
        yield from self._given._system_prompts
        yield from (each.function for each in self._given._system_prompt_functions)

    def __getstate__(self) -> dict[str, Any]:
        kept = {name: value for name, value in vars(self).items() if name not in ("agent", "durability")}
        return kept | {"_given": pickled_agent(self._given)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _given=unpickled_agent(state["_given"]))


def _deps_function(given: Any, deps_type: Any) -> Callable[..., Any]:
    if inspect.isroutine(given) or inspect.isclass(given):
        return given
    if given is not None or deps_type in (object, Any, None, type(None)):
        return lambda: given

    def take(deps: Any) -> Any:
        return deps

    take.__annotations__ = {"deps": deps_type}
    return take


def _types_in(output: Any) -> Iterator[Any]:
    """Yields the types that an agent's `output_type` may give. A run cannot end with deferred calls."""
    match output:
        case ToolOutput():
            yield from _types_in(output.output)
        case NativeOutput() | PromptedOutput():
            yield from _types_in(output.outputs)
        case TextOutput():
            yield from _types_in(output.output_function)
        case _ if isinstance(output, Sequence):
            for each in output:
                yield from _types_in(each)
        case _ if inspect.isroutine(output):
            yield return_type_of(output)
        case _ if DeferredToolRequests in typing.get_args(output):
            yield from _types_in(typing.get_args(output))
        case _ if output is not DeferredToolRequests:
            yield output


def _as_member(kind: Any) -> Any:
    """Returns a type in a form that `|` takes."""
    return type(None) if kind is None else kind
