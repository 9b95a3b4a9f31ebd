"""Tool pools, which set the concurrency, isolation and resources of tool calls."""

from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, dataclass, field
from typing import Any

from ..errors import DefinitionError
from .checks import check_name, is_positive

ROLE_NAMES = {"execute": "executors", "plan": "planners", "inspect": "inspectors"}
"""The names by which the three roles' workers are scaled. A tool pool is scaled by its own name."""


@dataclass(frozen=True)
class Pool:
    """A group of actors that runs tools. A tool selects its pool with `@tool(pool=name)`."""

    name: str
    _: KW_ONLY
    concurrency: int = 8
    """The most calls that run at once, across the whole cluster. `start_calls.lua` enforces it."""
    isolated: bool = False
    """Each call has a process to itself, so that stopping it harms no other."""
    lifespan: Callable[[], Any] | None = None
    """A generator or context manager, sync or async. Each actor enters it once, for `ctx.deps`."""
    resources: Mapping[str, float] = field(default_factory=dict)
    """The Ray resources that each actor needs, such as `{"GPU": 1}`."""

    def __post_init__(self) -> None:
        check_name("a pool", self.name)
        if self.name in ROLE_NAMES.values():
            raise DefinitionError(
                f"Triga keeps the name {self.name!r} for workers of its own. Rename the pool."
            )
        if not isinstance(self.concurrency, int) or not is_positive(self.concurrency):
            raise DefinitionError(
                f"Pool {self.name!r}: concurrency must be a whole number from 1 up, not {self.concurrency!r}."
            )
        if self.lifespan is not None and not callable(self.lifespan):
            raise DefinitionError(f"Pool {self.name!r}: pass the lifespan function itself, not its result.")
        if not isinstance(self.resources, Mapping) or not all(map(is_positive, self.resources.values())):
            raise DefinitionError(
                f'Pool {self.name!r}: resources must be amounts by name, such as {{"GPU": 1}}, '
                f"not {self.resources!r:.80}."
            )


DEFAULT_POOL = Pool("default", concurrency=256)
