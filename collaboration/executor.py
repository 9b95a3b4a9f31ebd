"""The Executor role: does one task with its agent's tools."""

import copy
from dataclasses import replace
from functools import partial

from ..runtime.agent import Agent
from ..runtime.context.task_config import TaskConfig
from ..runtime.context.window import fair_share
from ..runtime.output import UnusableReply
from ..runtime.schema.commands import TaskResult
from ..runtime.schema.messages import ToolCall
from ..runtime.schema.runs import Failure
from ..tools.files import visual_files_in
from ..tools.results import to_text
from ..utils.threads import in_thread
from .map_reduce import condensed, map_or_reduce
from .plans import name_of
from .prompts.earlier_work import earlier_work
from .prompts.excerpts import size_of
from .references import fill_in
from .remote_agent import RemoteAgent
from .remote_tasks import remote_call
from .steps import as_step
from .task_context import TaskContext

_ITEM_EXCERPT = 2000  # bytes of the goal and of the input, which may hold every item
_SHORTEST_RESULT = 300
_ONE_STEP = (
    "You do one step of a plan, and others do the rest. Only your reply is passed on, to later steps and "
    "to an Inspector, so put in it every fact that you found."
)
_LAST_STEP = "You do the last step of a plan. Your reply goes to the user as it is."


async def execute(context: TaskContext) -> TaskConfig | TaskResult:
    """Configures a task for its agent. A map or a reduce asks no model, and fans out instead."""
    spec = context.claim.spec
    if spec.is_workflow:
        return context.workflow_config()
    agent = context.agent_named(spec.agent)
    if not context.claim.submission.has(agent.requires):
        message = f"{agent.name} needs the scope {agent.requires!r}, which the user lacks."
        return TaskResult(error=Failure(code="forbidden", message=message))
    if spec.each or spec.reduce:
        return await map_or_reduce(context)
    if spec.tool:
        return await _planned_call(context, agent, spec.tool)
    if isinstance(agent, RemoteAgent):
        return await remote_call(context, agent)
    if spec.condenses:
        return context.config(_without_tools(agent), [spec.instruction])

    def read(text: str) -> TaskResult:
        answer = agent.output.read(text, context.files)
        return TaskResult(output=agent.output.dump(answer), answers=spec.answers)

    judge = None if agent.output.kind is str else partial(in_thread, read)
    opening = await _opening(context, agent)
    config = context.config(agent, opening, reply_schema=agent.output.reply_schema, judge=judge)
    return await as_step(context, config) if spec.is_step and not (spec.answers or judge) else config


async def _planned_call(context: TaskContext, agent: Agent, tool: str) -> TaskConfig | TaskResult:
    spec = context.claim.spec
    try:
        args = spec.args if spec.is_item else fill_in(spec.args, await context.results_of_needs())
    except UnusableReply as fault:
        return TaskResult(error=Failure(code="bad_arguments", message=str(fault)))
    return replace(context.config(agent, []), call=ToolCall(name=tool, arguments=args))


def _without_tools(agent: Agent) -> Agent:
    bare = copy.copy(agent)
    bare.tools, bare.instructions, bare.instructions_function = {}, "", None
    return bare


async def _opening(context: TaskContext, agent: Agent) -> list[str]:
    """Returns the paragraphs of the first message: for an item, a lone or sub-agent, a step, or a task."""
    spec, goal, room = context.claim.spec, await context.goal(), context.room_of(agent)
    if spec.is_item:
        return [
            f"{_ONE_STEP} The plan's goal: {context.excerpts.show('goal', goal, _ITEM_EXCERPT)}",
            *context.attachments(_ITEM_EXCERPT),
            *await _results_of_needs(context, agent, room // 2),
            await _earlier_work(context, _ITEM_EXCERPT),
            spec.instruction,
        ]
    if spec.parent or not spec.instruction:
        return [spec.instruction or goal, *context.attachments(), await _earlier_work(context, room // 4)]
    if spec.is_step and not spec.answers:  # a small model attends to what it has read last
        return [
            *context.attachments(),
            *await _results_of_needs(context, agent, room),
            await _earlier_work(context, room // 4),
            f"Goal: {goal}",
            spec.instruction,
        ]
    return [
        f"{_LAST_STEP if spec.answers == 'whole' else _ONE_STEP} The plan's goal: {goal}",
        *context.attachments(),
        *await _results_of_needs(context, agent, room),
        await _earlier_work(context, room // 4),
        f"Your task: {spec.instruction}",
        f"Your result must hold: {spec.expects}" if spec.expects else "",
    ]


async def _results_of_needs(context: TaskContext, agent: Agent, room: int) -> list[str]:
    """Renders the results that the task needs. Long ones are cut, or for a map condensed by a model.

    An item never has a map condensed, and gets it cut like any other result.
    """
    claim = context.claim
    if not claim.spec.needs:
        return []
    results = await context.store.work.read_task_results(claim.run_id, claim.spec.needs)
    failures = {e.task or "": e.data["error"]["message"] for e in results if "error" in e.data}
    outputs = {e.task or "": e.data.get("output") for e in results}
    if not claim.spec.is_item:
        context.result_files.extend(visual_files_in(outputs))
    texts = {id: to_text(output) for id, output in outputs.items() if id not in failures}
    limit = fair_share([size_of(text) for text in texts.values()], room, least=_SHORTEST_RESULT)
    overlong = [id for id, text in texts.items() if size_of(text) > limit and not claim.spec.is_item]
    overlong = [id for id in overlong if isinstance(outputs[id], list)]  # no other result can be a map's
    tasks = (await context.run_state()).tasks if overlong else {}
    maps = [tasks[id] for id in overlong if tasks[id].each]
    limits = {task.id: _SHORTEST_RESULT for task in maps}
    return [
        *(f"Task {name_of(id)} has no result. {message}" for id, message in failures.items()),
        *(
            f"The result of task {name_of(id)}:\n{context.excerpts.show(id, text, limits.get(id, limit))}"
            for id, text in texts.items()
        ),
        *(
            f"{output.count(None)} items of task {name_of(id)} have no result."
            for id, output in outputs.items()
            if isinstance(output, list) and None in output
        ),
        await condensed(context, agent, maps, limit * len(maps)),
    ]


async def _earlier_work(context: TaskContext, room: int) -> str:
    """Describes the writes and denials of earlier attempts, such as those before a replan."""
    spec = context.claim.spec
    if not spec.follows_others:
        return ""
    calls = (await context.ledger()).earlier_calls(spec)
    return await in_thread(earlier_work, calls, context.excerpts, room) if calls else ""
