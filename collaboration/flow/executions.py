"""The executions of long workflows that a worker has parked, so that it need not replay them from the start.

They are only a cache. An execution depends on recorded events alone, so it can catch up from any of them.
"""

from ...utils.threads import start_thread
from .execution import Execution

_MOST_KEPT = 500
_WORTH_KEEPING = 25  # steps; fewer are quick to replay, which also shows early whether the code is repeatable


class Executions:
    def __init__(self) -> None:
        self._kept: dict[str, Execution] = {}

    def take(self, item: str) -> Execution | None:
        return self._kept.pop(item, None)

    def put(self, item: str, execution: Execution) -> None:
        has_process = execution.kill is not None  # which nothing would end if its run were cancelled
        if execution.steps < _WORTH_KEEPING or execution.has_ended or has_process:
            return discard(execution)
        self._kept[item] = execution
        if len(self._kept) > _MOST_KEPT:
            discard(self._kept.pop(next(iter(self._kept))))
        return None


def discard(execution: Execution) -> None:
    """Ends the code's tasks. Their `finally` clauses may block, so that is done on a thread."""
    if execution.loop.has_tasks:
        start_thread(execution.loop.close)
