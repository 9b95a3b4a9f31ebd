"""One page of a run's tasks, folded from no more of its journal than that takes."""

from ..runtime.schema import events as ev
from ..runtime.schema.run_state import RunState
from ..runtime.schema.runs import Page, TaskView
from ..runtime.store.runs.reader import RunReader


async def page_of_tasks(reader: RunReader, run_id: str, after: int, limit: int) -> Page[TaskView]:
    """The tasks that were created after the event `after`. A task has no event before its creation."""
    run_state, last, has_more = RunState(), after, False
    while batch := await reader.events(run_id, after):
        after += len(batch)
        for event in batch:
            if not isinstance(event, ev.TaskCreated):
                if event.task in run_state.tasks:
                    run_state.apply(event)
                continue
            on_page = [id for id in event.data.get("supersedes", ()) if id in run_state.tasks]
            for id in on_page:
                run_state.tasks[id].superseded = True
            if len(run_state.tasks) < limit:
                _add(run_state, event)
                last = event.seq or last
            else:
                has_more = True
        if has_more and all(map(_is_final, run_state.tasks.values())):
            break
    return Page(items=list(run_state.tasks.values()), next=str(last) if has_more else None)


def _add(run_state: RunState, created: ev.TaskCreated) -> None:
    task = TaskView(**created.data, created_at=created.at)
    run_state.tasks[task.id] = task


def _is_final(task: TaskView) -> bool:
    """No later event changes it. Only a plan's own tasks can be superseded."""
    has_ended = task.status in ("succeeded", "failed") and all(call.finished_at for call in task.calls)
    return bool(task.parent) and has_ended
