"""`Approval`: when a call must wait for a person, and for whom."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from ..errors import DefinitionError
from .checks import is_positive, takes_one_argument
from .identity import check_scope


@dataclass(frozen=True, kw_only=True)
class Approval:
    when: Callable[[Any], Any] | None = None
    """A function of the `Call`, sync or async. Without one, every call waits."""
    approver: str | None = None
    """The scope that an approver, of the run's tenant, must have. Without one, the run's user approves."""
    self_approval: bool | None = None
    """Whether the run's user may approve, given that scope. By default only the local user may."""
    expiry: float | None = None
    """Seconds after which it counts as denied. By default, `TRIGA_DECISION_EXPIRY`."""

    def __post_init__(self) -> None:
        check_scope("Approval", "approver", self.approver)
        if self.when is not None and not takes_one_argument(self.when):
            raise DefinitionError("Approval: when must be a function of one argument, the Call.")
        if self.self_approval is False and self.approver is None:
            raise DefinitionError("Approval: with self_approval=False, name a scope as approver=...")
        if self.expiry is not None and not (is_positive(self.expiry) and self.expiry <= 366 * 86400):
            raise DefinitionError(f"Approval: expiry must be seconds, up to a year; not {self.expiry!r}.")


class Confirmation(Approval):
    """What Triga asks of the run's user where the app asks for no approval. It takes no edit."""


def confirmation_of(own: Approval | None) -> Approval:
    """Returns the terms of a question of Triga's, for a tool with this approval: its approver answers it."""
    return own if own and own.approver else Confirmation(expiry=own and own.expiry)
