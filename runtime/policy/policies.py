"""An app's interceptors, quotas and redaction, validated together."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from ...errors import DefinitionError
from ...tools.checks import takes_one_argument
from ..limits import Quota
from ..redaction.redaction import Redaction
from .verdicts import Interceptor

ANY_TENANT = "*"
_DEFAULT_QUOTA = Quota()


@dataclass(frozen=True, kw_only=True)
class Policies:
    interceptors: Sequence[Interceptor] = ()
    quotas: Mapping[str, Quota] = field(default_factory=dict)
    redaction: Redaction = field(default_factory=Redaction)
    strict: bool = False

    def __post_init__(self) -> None:
        is_list = isinstance(self.interceptors, list | tuple)
        if not is_list or not all(map(takes_one_argument, self.interceptors)):
            raise DefinitionError("App: interceptors must be a list of functions of one argument, the Call.")
        if not isinstance(self.quotas, Mapping) or not all(
            isinstance(tenant, str) and isinstance(quota, Quota) for tenant, quota in self.quotas.items()
        ):
            raise DefinitionError(f"App: quotas must give a Quota for each tenant's name, or {ANY_TENANT!r}.")
        if not isinstance(self.redaction, Redaction):
            raise DefinitionError(f"App: redaction must be a Redaction, not {self.redaction!r:.80}.")

    def quota_of(self, tenant: str) -> Quota:
        """Returns a tenant's quota. Fields that its own does not set come from the "*" quota."""
        general, own = self.quotas.get(ANY_TENANT, _DEFAULT_QUOTA), self.quotas.get(tenant)
        return general.model_copy(update=own.model_dump(exclude_unset=True)) if own else general
