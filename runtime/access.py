"""The access table: which role may take which action, and on whose data. Every way in asks it."""

from enum import IntEnum
from typing import NamedTuple, Protocol

from ..tools.identity import EVERY_SCOPE, Identity

OPERATOR = "operator"
"""The scope of those who look after one tenant."""
ADMIN = "triga:admin"
"""The scope of those who look after the installation. Its prefix keeps an app's own `admin` apart from it."""


class Whose(IntEnum):
    """Whose data an action may touch. Each includes those before it."""

    NOBODY = 0
    OWN = 1
    TENANT = 2
    ALL = 3


class Owned(Protocol):
    @property
    def user(self) -> str: ...
    @property
    def tenant(self) -> str: ...


class Action(NamedTuple):
    """One row of the table. An approver has the scope that the decision at hand names."""

    name: str
    user: Whose
    approver: Whose
    operator: Whose
    admin: Whose

    def reach(self, caller: Identity, approver: str | None = None) -> Whose:
        """Returns the widest reach of the caller's roles. The data folder's owner has no bounds."""
        if caller.has(EVERY_SCOPE):
            return Whose.ALL
        roles = [(self.admin, ADMIN), (self.operator, OPERATOR)]
        if approver:
            roles.append((self.approver, approver))
        return max([self.user, *(whose for whose, scope in roles if caller.has(scope))])

    def allows(self, caller: Identity, thing: Owned, approver: str | None = None) -> bool:
        if thing.tenant != caller.tenant:
            needed = Whose.ALL
        else:
            needed = Whose.OWN if thing.user == caller.user else Whose.TENANT
        return self.reach(caller, approver) >= needed

    @property
    def scope(self) -> str:
        """The lesser of the two scopes that open the action, for a refusal to name."""
        return OPERATOR if self.operator else ADMIN


_NO, _OWN, _TENANT, _ALL = Whose

# fmt: off
#                                                 user  approver  operator  admin
READ_APP        = Action("app.read",              _OWN, _NO,      _OWN,     _OWN)
SUBMIT          = Action("run.submit",            _OWN, _NO,      _OWN,     _OWN)
GIVE_PLAN       = Action("run.plan",              _NO,  _NO,      _OWN,     _OWN)
READ_RUN        = Action("run.read",              _OWN, _NO,      _TENANT,  _ALL)
READ_UNREDACTED = Action("run.read_unredacted",   _OWN, _NO,      _OWN,     _OWN)
CONTROL_RUN           = Action("run.steer",             _OWN, _NO,      _TENANT,  _ALL)
FORK            = Action("run.fork",              _OWN, _NO,      _OWN,     _OWN)
CHOOSE_MODEL    = Action("run.choose_model",      _NO,  _NO,      _OWN,     _OWN)
GIVE_RESULT     = Action("run.give_result",       _NO,  _TENANT,  _TENANT,  _ALL)
ANSWER          = Action("decision.answer",       _OWN, _TENANT,  _OWN,     _OWN)
SETTLE          = Action("decision.settle",       _NO,  _NO,      _TENANT,  _ALL)
USE_DATA        = Action("data.use",              _OWN, _NO,      _OWN,     _OWN)
MANAGE_KEYS     = Action("keys.manage",           _NO,  _NO,      _TENANT,  _ALL)
READ_RECORDS    = Action("records.read",          _NO,  _NO,      _TENANT,  _ALL)
READ_STATUS     = Action("installation.read",     _NO,  _NO,      _NO,      _ALL)
CHANGE_SETUP    = Action("installation.change",   _NO,  _NO,      _NO,      _ALL)
# fmt: on

TABLE = [each for each in list(globals().values()) if isinstance(each, Action)]

# The action that it takes to give each field a value, by whichever way the request comes in.
REQUEST_FIELDS = {
    **dict.fromkeys(["goal", "entry", "input", "label", "untrusted"], SUBMIT),
    **dict.fromkeys(["files", "session"], USE_DATA),
    "history": SUBMIT,  # it cannot outrank the agent's instructions, and brings its untrusted mark along
    "limits": SUBMIT,  # they only lower the app's
    "webhook": SUBMIT,  # only to the hosts that the installation lists
    "plan": GIVE_PLAN,
}
FORK_FIELDS = {"at": FORK, "model": CHOOSE_MODEL, "version": CHOOSE_MODEL, "result": GIVE_RESULT}


def owns(caller: Identity, thing: Owned) -> bool:
    return (caller.tenant, caller.user) == (thing.tenant, thing.user)
