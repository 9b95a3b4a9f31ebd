"""`@tool`, and the tools that a function, a method or a class stands for."""

import functools
import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal, TypeVar, get_args, overload

from pydantic.alias_generators import to_snake

from ..errors import DefinitionError
from .approval import Approval
from .arguments.signature import Signature
from .checks import check_tool_name, is_positive, place_of
from .identity import check_scope
from .outcome import Outcome
from .pool import DEFAULT_POOL
from .rate import Rate

if TYPE_CHECKING:
    from .remote.schema_signature import SchemaSignature
    from .remote.source import RemoteTools

Effect = Literal["read", "idempotent", "write"]
Reconcile = Callable[..., Outcome | Any | None]
F = TypeVar("F", bound=Callable[..., Any])

_MARK = "__triga_tool__"
_KEEPS_MARKS = "__triga_keeps_marks__"


@dataclass(frozen=True)
class Options:
    name: str | None = None
    effect: Effect = "write"
    pool: str = DEFAULT_POOL.name
    timeout: float | None = None
    reconcile: Reconcile | None = None
    requires: str | None = None
    approval: Approval | None = None
    rate: str | None = None
    core: bool = False
    polls: bool = False
    untrusted: bool = False


@dataclass(frozen=True)
class Tool:
    name: str
    function: Callable[..., Any]
    options: Options
    signature: "Signature | SchemaSignature" = field(compare=False)
    rate: Rate | None = None
    source: "RemoteTools | None" = None

    @property
    def place(self) -> str:
        """Where it comes from, for a message to the app's author."""
        return repr(self.source) if self.source else place_of(self.function)

    @property
    def requires(self) -> str | None:
        return self.options.requires

    @property
    def untrusted_source(self) -> str | None:
        return f"a result of {self.name}" if self.options.untrusted else None

    @property
    def keeps_taints(self) -> bool:
        return hasattr(self.function, _KEEPS_MARKS)


def keeps_taints(function: F) -> F:
    """For a write of Triga's own that stores untrusted text with its mark, and so needs no approval."""
    setattr(function, _KEEPS_MARKS, True)
    return function


@overload
def tool(function: F, /) -> F: ...
@overload
def tool(
    *,
    name: str | None = None,
    effect: Effect = "write",
    pool: str = DEFAULT_POOL.name,
    timeout: float | None = None,
    reconcile: Reconcile | None = None,
    requires: str | None = None,
    approval: Approval | None = None,
    rate: str | None = None,
    core: bool = False,
    polls: bool = False,
    untrusted: bool = False,
) -> Callable[[F], F]: ...
def tool(function: Any = None, /, **options: Any) -> Any:
    """Marks a function, a method or a callable class as a tool. It stays directly callable.

    Args:
        name: What the model calls it; by default, its own name.
        effect: Whether it may run again after a crash: "read" and "idempotent" may, "write" may not.
        pool: The name of the `Pool` that runs it.
        timeout: Seconds after which a call is stopped; by default, what is left of the task's.
        reconcile: Finds out whether an interrupted write happened. It takes `ctx` and any of the
            tool's parameters, and returns an `Outcome`, or None to ask a person.
        requires: The scope that the run's user must have.
        approval: When a call waits for a person.
        rate: How often it may be called across the cluster, such as "10/s".
        core: Its calls go ahead of others in its pool's queue.
        polls: The same call may give the same result any number of times.
        untrusted: Its results may hold a stranger's words, so writes that follow them need approval.
    """
    if function is None:
        return functools.partial(tool, **options)
    if isinstance(function, staticmethod | classmethod):
        return type(function)(tool(function.__func__, **options))
    _refuse_partial(function)
    if not callable(function):
        raise DefinitionError(f"@tool takes its options by name: @tool(effect=...), not @tool({function!r}).")
    marked = function if inspect.isclass(function) else _stand_in(function)
    setattr(marked, _MARK, checked_options(options, place_of(function)))
    return marked


def _stand_in(function: Callable[..., Any]) -> Callable[..., Any]:
    """A function of its own to carry the mark, since one function may be made into several tools."""

    def call(*args: Any, **kwargs: Any) -> Any:
        return function(*args, **kwargs)

    async def await_call(*args: Any, **kwargs: Any) -> Any:
        return await function(*args, **kwargs)

    kind = type(function)
    wrapped = function if inspect.isroutine(function) else function.__call__
    stand_in = functools.wraps(wrapped)(await_call if inspect.iscoroutinefunction(wrapped) else call)
    if wrapped is not function:
        stand_in.__name__ = to_snake(kind.__name__)
        stand_in.__doc__ = wrapped.__doc__ or kind.__doc__
    return stand_in


def _refuse_partial(source: Any) -> None:
    """A model would be offered the arguments that it fixes, and could override them."""
    if isinstance(source, functools.partial):
        raise DefinitionError(
            f"A partial ({place_of(source)}) cannot be a tool. Write a typed function that calls it."
        )


def checked_options(given: dict[str, Any], place: str) -> Options:
    known = list(Options.__annotations__)
    if unknown := given.keys() - known:
        raise DefinitionError(f"@tool ({place}) has no option {min(unknown)!r}. It has: {', '.join(known)}.")
    options = Options(**given)
    check_scope(f"@tool ({place})", "requires", options.requires)
    Rate.of(options.rate, f"@tool ({place})")
    if options.effect not in get_args(Effect):
        fault = f"effect must be 'read', 'idempotent' or 'write', not {options.effect!r}"
    elif options.timeout is not None and not is_positive(options.timeout):
        fault = f"timeout must be a number of seconds above 0, not {options.timeout!r}"
    elif not isinstance(options.pool, str):
        fault = "pool must be a pool's name; the Pool itself goes in App(pools=[...])"
    elif options.reconcile is not None and (options.effect != "write" or not callable(options.reconcile)):
        fault = "reconcile must be a function, and only a write has one"
    elif not isinstance(options.approval, Approval | None):
        fault = f"approval must be an Approval(...), not {options.approval!r:.80}"
    else:
        return options
    raise DefinitionError(f"@tool ({place}): {fault}.")


def tools_in(source: Any) -> list[Tool]:
    """A function or a callable object is one tool. Any other object offers its `@tool` methods."""
    _refuse_partial(source)
    if inspect.isroutine(source):
        return [_define(source.__name__, source, getattr(source, _MARK, Options()))]
    instance = _instantiate(source) if inspect.isclass(source) else source
    kind = type(instance)
    methods = [name for name, member in inspect.getmembers(kind, inspect.isroutine) if hasattr(member, _MARK)]
    call = inspect.getattr_static(kind, "__call__", None)
    tools = [found for name in methods if name != "__call__" for found in tools_in(getattr(instance, name))]
    options = getattr(call, _MARK, None) or getattr(kind, _MARK, None)
    if inspect.isfunction(call) and (options or not tools):
        tools.append(_define(to_snake(kind.__name__), instance.__call__, options or Options(), kind.__doc__))
    elif options:
        raise DefinitionError(
            f"The class {kind.__name__} has @tool but no __call__. Put @tool(...) on each method instead."
        )
    if tools:
        return tools
    raise DefinitionError(
        f"{source!r:.80} is not a tool. Pass a typed function, an Agent, or an object with @tool methods."
    )


def _instantiate(kind: type) -> Any:
    try:
        inspect.signature(kind).bind()
    except (TypeError, ValueError):
        raise DefinitionError(
            f"The class {kind.__name__} takes arguments, so pass an instance of it."
        ) from None
    return kind()


def _define(name: str, function: Callable[..., Any], options: Options, class_doc: str | None = None) -> Tool:
    name = options.name or name
    place = place_of(function)
    if name == "<lambda>":
        raise DefinitionError(f"A lambda ({place}) has no name or types for a model. Write it with def.")
    check_tool_name(place, name)
    if inspect.isgeneratorfunction(inspect.unwrap(function)) or inspect.isasyncgenfunction(
        inspect.unwrap(function)
    ):
        raise DefinitionError(
            f"Tool {name!r} ({place}) yields. Return a list or a generator, and report with ctx.progress()."
        )
    signature = Signature(name, function, inspect.cleandoc(function.__doc__ or class_doc or ""))
    check_reconcile(f"Tool {name!r} ({place})", options, signature.names)
    return Tool(name, function, options, signature, Rate.of(options.rate, place))


def check_reconcile(owner: str, options: Options, parameters: Sequence[str]) -> None:
    if options.reconcile:
        offered = {"ctx", *parameters}
        if strangers := inspect.signature(options.reconcile).parameters.keys() - offered:
            raise DefinitionError(
                f"{owner}: its reconcile hook takes {min(strangers)!r}, "
                f"but may take only {', '.join(sorted(offered))}."
            )
