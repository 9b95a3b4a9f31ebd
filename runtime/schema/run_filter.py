"""Which runs a list is to hold."""

import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from .runs import RunSummary


@dataclass(frozen=True)
class RunFilter:
    status: str | None = None
    owner: str | None = None
    """Without one, everyone's."""
    fields: Mapping[str, str] = field(default_factory=dict)
    """What fields of the summary must be."""
    text: str = ""
    """What the title, the ID or the trace ID must hold, in either case."""
    shown: Callable[[RunSummary], RunSummary] = lambda run: run
    """The run as its reader sees it, so that a search cannot spell out what is redacted."""

    def keeps(self, run: RunSummary) -> bool:
        if self.status not in (None, run.status) or any(getattr(run, n) != v for n, v in self.fields.items()):
            return False
        return not self.text or any(
            self.text.lower() in each.lower() for each in (run.id, run.trace_id, self.shown(run).title)
        )

    def fragments(self) -> list[str]:
        """Text that the JSON of every kept run holds. Databases agree on the case of ASCII alone."""
        wanted = [f'"{name}":{json.dumps(value, ensure_ascii=False)}' for name, value in self.fields.items()]
        wanted.append(json.dumps(self.text, ensure_ascii=False)[1:-1])
        return [each for each in wanted if each and each.isascii()]
