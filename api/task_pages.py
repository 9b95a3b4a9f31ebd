"""Builds one page of a run's tasks, reading no more of the journal than that page needs."""

from ..runtime.schema import events as ev
from ..runtime.schema.run_state import RunState
from ..runtime.schema.runs import Page, TaskView
from ..runtime.store.runs.reader import RunReader


async def page_of_tasks(reader: RunReader, run_id: str, after: int, limit: int) -> Page[TaskView]:
    """Returns the tasks created after event `after`. Earlier events cannot concern them, and are not read."""
    run_state, last, has_more = RunState(), after, False
    while batch := await reader.events(run_id, after):
        after += len(batch)
        for event in batch:
            if not isinstance(event, ev.TaskCreated):
                if event.task in run_state.tasks:
                    run_state.apply(event)
                continue
            for task_id in event.data.get("supersedes", ()):
                if task_id in run_state.tasks:
                    run_state.tasks[task_id].superseded = True
            if len(run_state.tasks) < limit:
                task = TaskView(**event.data, created_at=event.at)
                run_state.tasks[task.id] = task
                last = event.seq or last
            else:
                has_more = True
        if has_more and all(map(_is_final, run_state.tasks.values())):
            break
    return Page(items=list(run_state.tasks.values()), next=str(last) if has_more else None)


def _is_final(task: TaskView) -> bool:
    """Returns whether no later event can change the task. A top-level task can always be superseded."""
    has_ended = task.status in ("succeeded", "failed") and all(call.finished_at for call in task.calls)
    return bool(task.parent) and has_ended
