"""Human approval of tool calls."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from ..errors import DefinitionError
from .checks import is_positive, takes_one_argument
from .identity import check_scope


@dataclass(frozen=True, kw_only=True)
class Approval:
    """Says when a call must wait for a person, and who may approve it."""

    when: Callable[[Any], Any] | None = None
    """A predicate on the `Call`, sync or async. Without one, every call waits."""
    approver: str | None = None
    """The scope that an approver, of the run's tenant, must have. Without one, the run's user approves."""
    self_approval: bool | None = None
    """Whether the run's user may approve, given that scope. By default only the local user may."""
    expiry: float | None = None
    """Seconds after which the call counts as denied. By default, `TRIGA_DECISION_EXPIRY`."""

    def __post_init__(self) -> None:
        check_scope("Approval", "approver", self.approver)
        if self.when is not None and not takes_one_argument(self.when):
            raise DefinitionError("Approval: when must be a function of one argument, the Call.")
        if self.self_approval is False and self.approver is None:
            raise DefinitionError("Approval: with self_approval=False, name a scope as approver=...")
        if self.expiry is not None and not (is_positive(self.expiry) and self.expiry <= 366 * 86400):
            raise DefinitionError(f"Approval: expiry must be seconds, up to a year; not {self.expiry!r}.")


class Confirmation(Approval):
    """An approval that Triga itself, not the app, asks of the run's user. It cannot edit the arguments."""


def confirmation_of(own: Approval | None) -> Approval:
    """Returns the terms on which Triga asks about a call: the tool's own if they name an approver."""
    return own if own and own.approver else Confirmation(expiry=own and own.expiry)
