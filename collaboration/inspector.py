"""The Inspector role: gives the run's answer, or names the gaps and starts a replan."""

import asyncio
import inspect
import logging
import re
from typing import Any

from ..errors import DefinitionError, ToolError
from ..runtime.context.task_config import TaskConfig
from ..runtime.loop.outages import is_unfixable_by_replan
from ..runtime.output import Output, UnusableReply, object_schema, read_object
from ..runtime.schema.commands import TaskResult
from ..runtime.schema.run_state import RunState
from ..runtime.schema.runs import Failure, TaskView
from ..secrecy.masking import without_secrets
from ..tools.checks import place_of
from ..tools.context import Context
from ..tools.files import visual_files_in
from ..tools.results import to_text
from ..utils.threads import in_thread
from . import step_verdicts
from .evidence import record_of
from .plans import name_of, planner_task
from .task_context import TaskContext, planned_tasks
from .team import Check

log = logging.getLogger(__name__)

_INSTRUCTIONS = """\
You are the Inspector. Judge whether the tasks have met the goal.
What a task reports is a claim. Its recorded tool calls are the facts: it did nothing else. A claim to \
have done or looked up something that no recorded call shows is a gap.
{verdict}
If no further work can close the gaps, add a "ruling": "declined" if a person or a rule forbade it, and \
otherwise "impossible". That ends the run."""
_WRITES_ANSWER = """\
If the goal is met, write the final answer for the user in "answer", from the results, and leave "gaps" empty.
To pass a task's result on unchanged, make the answer "{{<its id>}}".
If not, say in "gaps" what is missing or wrong, and set "answer" to null."""
_JUDGES_ANSWER = """\
The user will be given the result of task {}, as it is. If that meets the goal, leave "gaps" empty.
If not, say in "gaps" what is missing or wrong."""
_SHOWN = "Tasks are shown images and PDFs directly, so reading one needs no tool call."
_STEERED = (
    "The user has sent a message, which may change the goal. The tasks that had not started were skipped. "
    "Plan again those that are still wanted, and whatever else the message asks for."
)
_RULINGS = ("declined", "impossible")


async def inspect_run(context: TaskContext) -> TaskConfig | TaskResult:
    """Configures an inspection task, or returns its result at once where that needs no model."""
    team, claim = context.team, context.claim
    if claim.spec.only_checks:
        return await _check_output(context)
    if claim.read < len(claim.sent):
        return _replan(context, [_STEERED])
    if gaps := await _inherited_gaps(context):
        return _replan(context, gaps)
    run_state = await context.run_state()
    tasks = [task for task in planned_tasks(run_state).values() if task.round == claim.spec.round]
    if failed := [task for task in tasks if task.error and not task.optional]:
        return await _judge_failures(context, run_state, failed)
    author = next((task for task in tasks if task.answers), None)
    is_short = any(task.is_step for task in tasks)

    async def judge(text: str) -> TaskResult:
        verdict = read_object(text)
        if gaps := _gaps_in(verdict) or (is_short and not author and step_verdicts.gaps_in(verdict)):
            if verdict.get("ruling") in _RULINGS:
                return _give_up(Failure(code=verdict["ruling"], message=" ".join(gaps)), gaps)
            is_stuck = step_verdicts.is_stuck(context, run_state)
            return await _replan_or_give_up(context, gaps, is_stuck=is_stuck)
        if author and "gaps" not in verdict:
            raise UnusableReply('It has no "gaps".')
        source = author or _task_named_in(verdict, run_state)
        answer, output = await (_result_of(source, context) if source else _answer_in(verdict, context))
        is_own = is_short and not source
        if is_own and (gaps := await step_verdicts.gaps_in_numbers(context, run_state, output)):
            return _replan(context, gaps)
        if gaps := await _run_checks(context, run_state, answer):
            return await _replan_or_give_up(context, gaps)
        return TaskResult(output=output, answers="whole")

    record = await record_of(context, team.inspector, run_state)
    context.result_files.extend(visual_files_in([task.output for task in tasks]))
    has_images = any(visual_files_in(claim.submission.files))
    goal, rest = (
        f"Goal: {await context.goal()}",
        [*context.attachments(), _SHOWN if has_images else "", record],
    )
    opening = [*rest, goal] if is_short else [goal, *rest]  # a small model attends to what it has read last
    if author:
        role_prompt = _INSTRUCTIONS.format(verdict=_JUDGES_ANSWER.format(name_of(author.id)))
        schema = _verdict_schema(None)
    elif is_short:
        role_prompt, schema = step_verdicts.INSTRUCTIONS, step_verdicts.schema(team.output)
    else:
        role_prompt, schema = _INSTRUCTIONS.format(verdict=_WRITES_ANSWER), _verdict_schema(team.output)
    return context.config(team.inspector, opening, role_prompt=role_prompt, reply_schema=schema, judge=judge)


async def _check_output(context: TaskContext) -> TaskResult:
    """Runs the team's checks on a plan that skips inspection. It has no replan, so a gap fails the run."""
    run_state, output = await context.run_state(), context.team.output
    answering = [task for task in planned_tasks(run_state).values() if task.answers and not task.error]
    parts = {task.id: task.output for task in answering}
    value = answering[0].output if answering and answering[0].answers == "whole" else parts
    try:
        if output.kind is str or not context.team.checks:
            answer = to_text(value)
        else:
            written = await context.written_answers(value)
            answer = await in_thread(output.restore, value, written, context.files)
    except UnusableReply as fault:
        gaps = [f"The team's checks need an output of its type. {fault}"]
    else:
        gaps = await _run_checks(context, run_state, answer)
    return _give_up(Failure(code="check_failed", message=" ".join(gaps)), gaps) if gaps else TaskResult()


async def _judge_failures(context: TaskContext, run_state: RunState, failed: list[TaskView]) -> TaskResult:
    """Replans after failed tasks without asking a model, or gives up if no replan could help."""
    gaps = [f"Task {name_of(task.id)} did not succeed. {task.error.message}" for task in failed if task.error]
    ids = {task.id for task in failed}
    causes = {
        (task.agent, task.error.code): task.error
        for task in run_state.tasks.values()
        if task.error and (task.id in ids or (task.is_item and task.parent in ids))
    }
    for (agent, code), error in causes.items():
        if agent not in context.definitions.agents:  # the run was moved to a version without it
            continue
        chain = context.chain_of(context.agent_named(agent))
        if await is_unfixable_by_replan(code, chain, context.store.breakers):
            return _give_up(error, gaps)
    return await _replan_or_give_up(context, gaps)


def _task_named_in(verdict: dict[str, Any], run_state: RunState) -> TaskView | None:
    """Returns the task whose result is to be passed on, if the answer is `{{ID}}`."""
    found = re.fullmatch(r"\s*\{\{([^{}]*)\}\}\s*", str(verdict.get("answer")))
    if not found:
        return None
    for task in planned_tasks(run_state).values():
        if name_of(task.id) == found[1].strip() and not (task.superseded or task.error):
            return task
    raise UnusableReply("Its answer names no task that has a result.")


async def _answer_in(verdict: dict[str, Any], context: TaskContext) -> tuple[Any, Any]:
    """Returns the answer as checks see it, and as it is stored."""
    output = context.team.output
    if verdict.get("answer") in (None, ""):
        raise UnusableReply('It has neither an "answer" nor "gaps".')
    answer = await in_thread(output.load, verdict["answer"], context.files)
    return answer, output.dump(answer)


async def _result_of(task: TaskView, context: TaskContext) -> tuple[Any, Any]:
    """Returns a task's result as checks see it, and as it is stored, without validating it twice."""
    output = context.team.output
    if output.kind is str:
        return to_text(task.output), to_text(task.output)
    written = await context.written_answers(task.output)
    return await in_thread(output.restore, task.output, written, context.files), task.output


async def _inherited_gaps(context: TaskContext) -> list[str]:
    """In a fork that takes over the original run's next plan, returns the gaps which led to that plan.

    They are not judged again, since that plan's writes have changed what a check would find.
    """
    claim = context.claim
    if not claim.submission.fork:
        return []
    fork_prefix = await context.store.fork_prefixes.of(claim.run_id, claim.submission.fork)
    replan = planner_task(context.team.info, claim.spec.round + 1, scope=claim.spec.scope).spec
    ended = fork_prefix.has_task(replan.id) and fork_prefix.finished_task(claim.spec)
    return ended.output["gaps"] if ended else []


async def _replans_before_retry(context: TaskContext) -> int:
    """Returns how many replans a retry has inherited. They do not count against its limit."""
    claim, fork = context.claim, context.claim.submission.fork
    if not (fork and fork.is_retry):
        return 0
    prefix = await context.store.fork_prefixes.of(claim.run_id, fork)
    replans = (
        planner_task(context.team.info, n + 1, scope=claim.spec.scope) for n in range(1, claim.spec.round)
    )
    return sum(prefix.has_task(replan.spec.id) for replan in replans)


def _verdict_schema(output: Output | None) -> dict[str, Any]:
    """Returns the schema of a verdict. Without an `output`, the Inspector writes no answer."""
    fields: dict[str, Any] = {}
    if output:
        shape = dict(output.schema)
        if output.kind is str:
            shape["description"] = "Plain sentences for the user"
        definitions = {"$defs": shape.pop("$defs")} if "$defs" in shape else {}
        fields["answer"] = {"anyOf": [shape, {"type": "null"}]} | definitions
    schema = object_schema(**fields, gaps={"type": "array", "items": {"type": "string"}})
    schema["properties"]["ruling"] = {"anyOf": [{"type": "string", "enum": list(_RULINGS)}, {"type": "null"}]}
    return schema


def _gaps_in(verdict: dict[str, Any]) -> list[str]:
    gaps = verdict.get("gaps") or []
    return [str(gap) for gap in (gaps if isinstance(gaps, list) else [gaps]) if str(gap).strip()]


async def _replan_or_give_up(context: TaskContext, gaps: list[str], *, is_stuck: bool = False) -> TaskResult:
    """Starts a replan, unless the last found nothing, `Limits.replans` is used up or approvals are denied."""
    spec, replans, ledger = context.claim.spec, context.limits().replans, await context.ledger()
    # Each message may have cost a plan.
    is_last = spec.round > replans + len(await context.messages()) + await _replans_before_retry(context)
    denials = [denial for denial in ledger.denials if denial.task.scope == spec.scope]
    # After a denial, one replan may find a way that needs no approval. A denial in a later round ends that.
    denied_in = ledger.denied_in[spec.scope]
    if denials and (is_last or is_stuck or (spec.round in denied_in and min(denied_in) < spec.round)):
        denial = denials[-1]
        message = f"The goal was not met, and {denial.tool} was not allowed. {denial.reason} {' '.join(gaps)}"
        return _give_up(Failure(code="declined", message=message), gaps)
    if is_last:
        message = f"Gaps remain, and Limits(replans={replans}) allows no further plan. {' '.join(gaps)}"
        return _give_up(Failure(code="replans_exhausted", message=message), gaps)
    if is_stuck:
        message = f"Gaps remain, and a replan found nothing new. {' '.join(gaps)}"
        return _give_up(Failure(code="impossible", message=message), gaps)
    return _replan(context, gaps)


def _replan(context: TaskContext, gaps: list[str]) -> TaskResult:
    spec, listed = context.claim.spec, "\n".join(f"- {gap}" for gap in gaps)
    replan = planner_task(context.team.info, spec.round + 1, listed, spec.scope)
    return TaskResult(output={"gaps": gaps}, tasks=[replan], untrusted=context.taint.source)


def _give_up(why: Failure, gaps: list[str]) -> TaskResult:
    return TaskResult(output={"gaps": gaps}, run_error=why)


async def _run_checks(context: TaskContext, run_state: RunState, answer: Any) -> list[str]:
    if not context.team.checks:
        return []
    tasks = tuple(task for task in run_state.tasks.values() if task.role == "execute")
    ctx = await context.for_user_code(tasks=tasks)
    gaps = [await in_thread(_run_check, check, ctx, answer) for check in context.team.checks]
    return [without_secrets(gap) for gap in gaps if gap]


def _run_check(check: Check, context: Context, answer: Any) -> str | None:
    """Runs one check on this thread, and returns its gap. A check that raises has not passed."""
    try:
        gap = check(context, answer)
        gap = asyncio.run(gap) if inspect.iscoroutine(gap) else gap
    except ToolError as error:
        return error.message
    except Exception as error:
        log.warning("The check at %s raised (trace %s)", place_of(check), context.trace_id, exc_info=True)
        return f"The check {getattr(check, '__name__', '')} raised {type(error).__name__}: {error}"
    if isinstance(gap, str | None):
        return gap
    raise DefinitionError(
        f"The check at {place_of(check)} must return the gap as a string, or None; not {gap!r:.80}."
    )
