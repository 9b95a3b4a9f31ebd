"""`local:NAME`: a model that the installation hosts itself."""

import hashlib
from dataclasses import dataclass

from ...schema.messages import ModelClient
from . import weights

PREFIX = "local:"


@dataclass(frozen=True, kw_only=True)
class LocalModel:
    """What a `Model` stands for when it is named `local:...`. The options are that class's."""

    name: str
    max_tokens: int | None = None
    temperature: float | None = None
    timeout: float = 600
    idle_timeout: float = 180
    retries: int = 3
    context_window: int | None = None

    @property
    def reference(self) -> str:
        """The hub ID or the folder."""
        return self.name.removeprefix(PREFIX).strip()

    @property
    def key(self) -> str:
        """Names its host's queue and socket. Models that differ only in their options share one host."""
        return hashlib.sha256(self.reference.encode(errors="replace")).hexdigest()[:8]

    @property
    def address(self) -> str:
        return self.name

    @property
    def window(self) -> int:
        return weights.window_of(self.reference, self.context_window)

    def check(self) -> None:
        weights.check(self.reference)

    def connect(self) -> ModelClient:
        from ..prompted import PromptedClient
        from .client import LocalClient

        return PromptedClient(LocalClient(self))
