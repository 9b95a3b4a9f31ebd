"""The executions of long workflows that a worker has parked, so that it need not replay them from the start.

They are only a cache. An execution depends on recorded events alone, so it can catch up from any of them.
"""

from ...utils.threads import start_thread
from .execution import Execution

_MOST_KEPT = {False: 500, True: 4}
"""By whether each one holds a process."""
_WORTH_KEEPING = 25  # steps; fewer are quick to replay, which also shows early whether the code is repeatable


class Executions:
    def __init__(self) -> None:
        self._kept: dict[bool, dict[str, Execution]] = {False: {}, True: {}}

    def take(self, item: str) -> Execution | None:
        return self._kept[False].pop(item, None) or self._kept[True].pop(item, None)

    def put(self, item: str, execution: Execution) -> None:
        has_process = execution.kill is not None
        waits_for_person = any(step.open_approval for step in execution.planned.values())
        if execution.steps < _WORTH_KEEPING or execution.has_ended or (has_process and waits_for_person):
            return discard(execution)
        kept = self._kept[has_process]
        kept[item] = execution
        if len(kept) > _MOST_KEPT[has_process]:
            discard(kept.pop(next(iter(kept))))
        return None


def discard(execution: Execution) -> None:
    """Ends the code's tasks. Their `finally` clauses may block, so that is done on a thread."""
    if execution.loop.has_tasks:
        start_thread(execution.loop.close)
