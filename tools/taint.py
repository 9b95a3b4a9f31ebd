"""Tracks whether a call has touched anything untrusted."""

from dataclasses import dataclass


@dataclass
class Taint:
    source: str | None = None
    """A description, for approvers, of the first untrusted thing that the call touched."""

    def add(self, source: str | None) -> None:
        self.source = self.source or source
