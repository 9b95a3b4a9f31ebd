"""Gives a client the outputs of runs as instances of the types that their entries declare."""

import contextlib
import weakref
from collections.abc import Awaitable, Callable, Mapping
from typing import Any

from ..errors import TrigaError
from ..runtime.output import Output, UnusableReply
from ..runtime.schema.events import AnyEvent
from ..runtime.schema.runs import RunView
from ..tools.files import FileStore


class TypedOutputs:
    def __init__(
        self,
        outputs: Mapping[str, Output],
        files: FileStore,
        read_journal: Callable[[str], Awaitable[list[AnyEvent]]],
    ) -> None:
        self._outputs = {entry: output for entry, output in outputs.items() if output.kind is not str}
        self._files = files
        self._read_journal = read_journal
        self._written: dict[int, list[Any]] = {}  # by the `id` of a view, for as long as that lives

    async def prepare(self, run: Any) -> None:
        """Reads what `load` will need, since a run's output may be asked for after its stack has stopped."""
        if not isinstance(run, RunView) or run.status != "succeeded" or run.entry not in self._outputs:
            return
        with contextlib.suppress(TrigaError):
            events = await self._read_journal(run.id)
            self._written[id(run)] = self._outputs[run.entry].written_in(events, run.output)
            weakref.finalize(run, self._written.pop, id(run))

    def load(self, run: RunView) -> Any:
        # An uninspected plan gives its tasks' outputs, which need not have the team's type.
        with contextlib.suppress(UnusableReply):
            if run.entry in self._outputs and not run.undoes:
                written = self._written.get(id(run), [])
                return self._outputs[run.entry].restore(run.output, written, self._files)
        return run.output
