"""`local:NAME`: a model that the installation hosts itself."""

import hashlib
from dataclasses import dataclass

PREFIX = "local:"


@dataclass(frozen=True)
class LocalModel:
    """Identifies the files and the host of a `Model` that is named `local:...`."""

    name: str

    @property
    def reference(self) -> str:
        """The hub ID or the folder."""
        return self.name.removeprefix(PREFIX).strip()

    @property
    def key(self) -> str:
        """The ID of the host's queue and socket. Models that differ only in their options share one host."""
        return hashlib.sha256(self.reference.encode(errors="replace")).hexdigest()[:8]
