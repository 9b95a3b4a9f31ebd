"""The return value of a `reconcile` hook, which says whether an interrupted write took effect."""

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Outcome:
    took_effect: bool
    result: Any = None

    @classmethod
    def happened(cls, result: Any = None) -> "Outcome":
        """Reports that the write took effect. The model gets `result`, as if the tool had returned it."""
        return cls(True, result)

    @classmethod
    def not_happened(cls) -> "Outcome":
        """Reports that the write did not take effect and never will, so running it again is safe."""
        return cls(False)
