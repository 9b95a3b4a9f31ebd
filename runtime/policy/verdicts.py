"""What an interceptor is shown, and what it may answer."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from ...errors import DefinitionError
from ...tools.approval import Approval
from ...tools.results import to_json_value

DataScope = dict[str, list[Any]]


@dataclass(frozen=True, kw_only=True)
class Call:
    """A call that a model has asked for, and that has not yet been made."""

    tool: str
    args: dict[str, Any]
    """The arguments as the tool would get them: validated, in their own types, and with defaults."""
    effect: str
    """The tool's effect, or "delegate" for a sub-agent or a program."""
    agent: str
    user: str
    tenant: str
    scopes: tuple[str, ...]
    goal: str
    run_id: str
    trace_id: str
    untrusted: str | None
    """The source of any untrusted content that the model had seen when it asked."""


@dataclass(frozen=True)
class Verdict:
    """An interceptor's answer about a call. Make one with `allow`, `deny`, `ask` or `rewrite`."""

    denial: str | None = None
    question: tuple[str, Approval] | None = None
    changes: dict[str, Any] = field(default_factory=dict)
    data_scope: DataScope = field(default_factory=dict)
    despite_untrusted: bool = False

    @classmethod
    def allow(
        cls, *, data_scope: Mapping[str, Any] | None = None, despite_untrusted: bool = False
    ) -> "Verdict":
        """Allows the call, unless another policy objects.

        Args:
            data_scope: For each name, the values that the call may touch. The tool gets `ctx.data_scope`.
            despite_untrusted: The write needs no approval for coming from a tainted context.
        """
        scope = {name: to_json_value(values) for name, values in (data_scope or {}).items()}
        if invalid := [name for name, values in scope.items() if not isinstance(values, list)]:
            raise DefinitionError(
                f"data_scope[{invalid[0]!r}] must be a list of the values that are allowed."
            )
        return cls(data_scope=scope, despite_untrusted=despite_untrusted)

    @classmethod
    def deny(cls, reason: str) -> "Verdict":
        """Refuses the call. The model is told the reason."""
        return cls(denial=str(reason))

    @classmethod
    def ask(
        cls,
        reason: str,
        *,
        approver: str | None = None,
        self_approval: bool | None = None,
        expiry: float | None = None,
    ) -> "Verdict":
        """Requires a person's approval for the call. The options are those of `Approval`."""
        approval = Approval(approver=approver, self_approval=self_approval, expiry=expiry)
        return cls(question=(str(reason), approval))

    @classmethod
    def rewrite(cls, /, **changes: Any) -> "Verdict":
        """Replaces these arguments, and keeps the rest. Only the tool and the policies see the values."""
        return cls(changes=to_json_value(changes))


Interceptor = Callable[[Call], Any]
"""A policy function, sync or async, that returns a `Verdict` or None. It may be called repeatedly."""


def narrowed(scope: DataScope, by: DataScope) -> DataScope:
    """Returns the intersection of two data scopes. A name that only one of them limits keeps its limit."""
    return scope | {
        name: [value for value in values if value in scope[name]] if name in scope else values
        for name, values in by.items()
    }
