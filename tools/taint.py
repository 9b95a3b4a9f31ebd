"""Whether one call has touched anything untrusted."""

from dataclasses import dataclass


@dataclass
class Taint:
    source: str | None = None
    """The first such thing, in words for an approver."""

    def add(self, source: str | None) -> None:
        self.source = self.source or source
