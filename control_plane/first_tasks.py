"""The tasks that a run begins with, once its request is known to suit its entry."""

from ..collaboration.plans import Plan, planner_task, tasks_of
from ..collaboration.workflow import bind_input
from ..errors import RequestError, ToolError
from ..runtime.output import UnusableReply
from ..runtime.schema.commands import NewTask, Submission
from ..runtime.schema.runs import TaskSpec
from ..tools.files import FileStore
from ..tools.remote.listings import RemoteToolSpec
from ..tools.remote.schema_signature import SchemaSignature
from ..utils.threads import in_thread
from .catalogue import EntryInfo


async def first_tasks(
    entry: EntryInfo, submission: Submission, plan: Plan | None, files: FileStore
) -> list[NewTask]:
    """Raises `RequestError` if the goal, the input or the plan is not what the entry takes."""
    only = TaskSpec(id=entry.name, agent=entry.name, answers="whole")
    if undoing := submission.undoing:
        return [
            NewTask(
                only.model_copy(update={"id": "undo", "is_workflow": True, "undoes": undoing.run_id}),
                vital=True,
            )
        ]
    if plan and not entry.team:
        kind = "a lone agent" if entry.parameters is None else "a workflow"
        raise RequestError(f"{entry.name!r} is {kind}, and only a team takes a plan.", code="bad_plan")
    if entry.parameters is not None:
        await in_thread(check_input, entry, submission.input, files)
        return [NewTask(only.model_copy(update={"is_workflow": True, "scope": entry.name}), vital=True)]
    check_goal(entry, submission.goal)
    if not entry.team:
        return [NewTask(only, vital=True)]
    try:
        return tasks_of(plan, entry.team, 1, {}) if plan else [planner_task(entry.team, 1)]
    except UnusableReply as error:
        raise RequestError(f"The plan cannot run. {error}", code="bad_plan") from None


def check_goal(entry: EntryInfo, goal: str) -> None:
    if entry.parameters is None and not goal.strip():
        missing = "" if goal else f"Field required, since {entry.name} is no workflow. "
        raise RequestError(f"goal: {missing}Say what is to be done; it is empty.")


def check_input(entry: EntryInfo, input: object, files: FileStore) -> None:
    """Checks a workflow's input against its schema. Its types' own validators are met when it starts."""
    schema = {"properties": {}} | (entry.parameters or {})
    signature = SchemaSignature(RemoteToolSpec(name=entry.name, shown=schema), lambda _: None)
    try:
        bind_input(entry.name, signature, input, files)
    except ToolError as error:
        raise RequestError(error.message, code="bad_input") from None
