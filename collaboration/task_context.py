"""`TaskContext`: a claimed task with its app's definitions and the store, from which each role starts."""

import copy
from collections.abc import Awaitable, Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from typing import Any, TypeVar

from ..errors import DefinitionError
from ..runtime.agent import Agent, reachable_from
from ..runtime.context.session_history import history_from
from ..runtime.context.task_config import TaskConfig, TaskFiles, TaskModels, TaskPrompt, TaskRules
from ..runtime.context.window import BYTES_PER_TOKEN
from ..runtime.journal.fork_prefix import ForkPrefix
from ..runtime.journal.ledger import Ledger
from ..runtime.limits import Limits, combine
from ..runtime.models.chain import Chain
from ..runtime.models.model import Model
from ..runtime.redaction.logs import current_arguments
from ..runtime.schema import events as ev
from ..runtime.schema.commands import Budgets, ClaimedTask, TaskResult
from ..runtime.schema.messages import Tokens
from ..runtime.schema.run_state import RunState
from ..runtime.schema.runs import TaskSpec, TaskView
from ..runtime.store.ids import created_at
from ..runtime.store.store import Store
from ..tools.context import Context
from ..tools.files import Files, FileStore
from ..tools.identity import own_key
from ..tools.results import to_text
from ..tools.taint import Taint
from ..utils.threads import in_thread
from .definitions import Definitions, Entry
from .plans import name_of
from .prompts.excerpts import Excerpts
from .task_files import can_use_files, files_for, has_file
from .team import Team
from .workflow import Workflow

T = TypeVar("T")

_RESULTS_SHARE = 0.5  # of a window
_REMOTE_WINDOW = 32_000  # tokens, assumed of an agent whose model is not the app's


@dataclass(frozen=True)
class TaskContext:
    definitions: Definitions
    store: Store
    claim: ClaimedTask
    excerpts: Excerpts = field(default_factory=Excerpts)
    """The texts that were truncated for the task's prompt."""
    taint: Taint = field(default_factory=Taint)
    """Any untrusted content that the app's checks or instructions have read, and so may quote."""
    result_files: list[str] = field(default_factory=list)
    """The IDs of the images and PDFs in the results that the task's prompt holds."""

    @property
    def entry(self) -> Entry:
        """The agent, team or workflow that the run was submitted to."""
        return _named("entry", self.definitions.entries, self.claim.submission.entry)

    @property
    def start(self) -> TaskSpec | None:
        """The first task of the workflow's child that this task works for, if it works for one."""
        first = self.claim.start or self.claim.spec
        return first if first.entry else None

    @property
    def team(self) -> Team:
        teams = {team.name: team for team in self.definitions.teams}
        return _named("team", teams, (self.start and self.start.entry) or self.claim.submission.entry)

    @property
    def workflow(self) -> Workflow:
        return _named(
            "workflow", {each.name: each for each in self.definitions.workflows}, self.claim.spec.agent
        )

    @property
    def input(self) -> Any:
        return (self.start or self.claim.submission).input

    @property
    def given_goal(self) -> str:
        return self.start.instruction if self.start else self.claim.submission.goal

    async def goal(self) -> str:
        """Returns the goal. A team's tasks get with it the messages that its Planner has read."""
        texts = await self.messages() if self.claim.spec.steering in ("replans", "skips") else []
        return "\n".join([self.given_goal, *(f"The user has since added: {text}" for text in texts)])

    async def messages(self) -> list[str]:
        """Returns the messages that the team's Planner has read, here or before the point of a fork."""
        claim, fork = self.claim, self.claim.submission.fork
        inherited = (await self.store.fork_prefixes.of(claim.run_id, fork)).messages() if fork else []
        return [*inherited, *(sent.data["text"] for sent in claim.sent[: claim.read])]

    def agent_named(self, name: str) -> Agent:
        return _named("agent", self.definitions.agents, name)

    def chain_of(self, agent: Agent) -> Chain:
        return self._fork_model() or self.definitions.model_of(agent)

    def uses_short_plans(self) -> bool:
        """Returns the team's choice, or else whether the Planner's model lacks native tool calls."""
        if self.team.short_plans is not None:
            return self.team.short_plans
        model = self.chain_of(self.team.planner).models[0]
        return isinstance(model, Model) and model.is_prompted

    def window_of(self, agent: Agent) -> int:
        """Returns the smallest context window, in tokens, among the agent's models."""
        windows = (agent.context.window_of(model.window) for model in self.chain_of(agent).models)
        return min(windows, default=_REMOTE_WINDOW)

    def room_of(self, agent: Agent) -> int:
        """Returns the bytes of other tasks' work that the agent's prompt may hold."""
        return round(self.window_of(agent) * BYTES_PER_TOKEN * _RESULTS_SHARE)

    def limits(self, agent: Agent | None = None) -> Limits:
        """Returns the limits of the run or the child, or those of this task under `agent`."""
        submission, timeout = self.claim.submission, self.claim.spec.timeout
        asked = dict(submission.limits)
        if timeout:
            asked["timeout"] = min(timeout, asked.get("timeout", timeout))
        child = self.start and self.definitions.runnables.get(self.start.entry or "")
        layers = self.definitions.limits, self.entry.limits, child and child.limits, agent and agent.limits
        return combine(*layers, asked=asked)

    def config(
        self,
        agent: Agent,
        opening: Iterable[str],
        *,
        role_prompt: str = "",
        reply_schema: dict[str, Any] | None = None,
        judge: Callable[[str], Awaitable[TaskResult]] | None = None,
    ) -> TaskConfig:
        """Builds the loop's config. `opening` holds the paragraphs of the task's first message."""
        submission, spec = self.claim.submission, self.claim.spec
        # A planned or delegated task has an instruction that must be clear by itself.
        is_instructed = spec.role == "execute" and (spec.instruction or spec.tool or spec.depth)
        sees_history = not (is_instructed or spec.scope)
        session = submission.fork.session if submission.fork else submission.session
        summariser = None if self._fork_model() else self.definitions.summariser_of(agent)
        prompt = TaskPrompt(
            instructions=paragraphs([role_prompt, self.today(), agent.instructions]),
            opening=paragraphs(opening),
            sources=self.excerpts.whole,
            session=own_key(submission, session) if sees_history and session else None,
            history=history_from(submission.history if sees_history else (), submission.files),
            reply_schema=reply_schema,
            judge=judge,
            files=self._files_for(agent),
        )
        return TaskConfig(agent, TaskModels(self.chain_of(agent), summariser), prompt, self._rules(agent))

    def workflow_config(self) -> TaskConfig:
        """Builds the config of a workflow or an undo, whose calls meet the same rules as a model's."""
        agent = self.definitions.agents.get(self.claim.spec.agent) or Agent(self.claim.spec.agent)
        prompt = TaskPrompt("", "", {}, None, history_from(()), None, None)
        return TaskConfig(agent, TaskModels(Chain(())), prompt, self._rules(None))

    def _files_for(self, agent: Agent) -> TaskFiles:
        """Returns the first message's files. Only the task that takes the goal itself can fail for one."""
        spec = self.claim.spec
        files = files_for(spec, self.start, self.claim.submission, self.result_files)
        if not (files.given and agent.context.files) or spec.scope or spec.continues:
            return files
        if spec.role == "plan":
            team = self.team
            others = [*team.agents.values(), team.inspector]
            is_for_code = team.checks or has_file(team.output.reply_schema)
        elif spec.role == "execute" and not (spec.instruction or spec.parent or spec.depth):
            others, is_for_code = [], False
        else:
            return files
        helpers = {each for first in (agent, *others) for each in reachable_from(first)} - {agent}
        is_left_to_others = any(
            not each.context.files or model.sight != "text"
            for each in helpers
            for model in self.chain_of(each).models
        )
        # Masking blinds every model alike.
        is_left_to_others &= not self.definitions.policies.redaction.towards_model
        is_used = is_for_code or is_left_to_others or can_use_files([agent, *others])
        return replace(files, must_be_seen=not is_used)

    def _rules(self, agent: Agent | None) -> TaskRules:
        app = self.definitions
        return TaskRules(self.claim.submission, self.limits(agent), self._budgets(), app.policies, app.agents)

    def today(self) -> str:
        """States the day of the goal, so that "last week" means the same however late a task runs."""
        fork = self.claim.submission.fork
        day = datetime.fromtimestamp(created_at(fork.run_id if fork else self.claim.run_id), UTC)
        return f"Today is {day:%A, %Y-%m-%d} (UTC)."

    def _fork_model(self) -> Chain | None:
        fork = self.claim.submission.fork
        if not (fork and fork.model):
            return None
        model = self.definitions.model_named(fork.model)
        is_unpriced = model.cost_of(Tokens(input=1, output=1)) is None
        if is_unpriced and any("cost" in budget for budget in self._budgets().values()):
            raise DefinitionError(f"This run has a cost limit, and {model.name} has no price.")
        return Chain((model,))

    def _budgets(self) -> Budgets:
        app, submission = self.definitions, self.claim.submission
        limits = combine(app.limits, self.entry.limits, asked=submission.limits)
        quota = app.policies.quota_of(submission.tenant)
        given = {
            "run": {"tokens": limits.tokens, "cost": limits.cost_usd},
            "tenant": {"tokens": quota.daily_tokens, "cost": quota.daily_cost_usd},
        }
        budgets: Budgets = {}
        for owner, amounts in given.items():
            if budget := {unit: amount for unit, amount in amounts.items() if amount is not None}:
                budgets[owner] = budget
        return budgets

    @property
    def files(self) -> FileStore:
        return self.store.files.of(self.claim.submission, self.taint).in_run(self.claim.run_id)

    async def for_user_code(self, *, deps: Any = None, tasks: tuple[TaskView, ...] = ()) -> Context:
        """Returns the context that a check or an instructions function receives.

        From here on, the task's log hides the input's sensitive values, which such code may repeat.
        """
        claim, submission = self.claim, self.claim.submission
        current_arguments.set(self.input)
        return Context(
            run_id=claim.run_id,
            trace_id=claim.trace_id,
            idempotency_key=claim.item,
            files=Files(self.files, [file["id"] for file in submission.files]),
            user=submission.user,
            tenant=submission.tenant,
            scopes=submission.scopes,
            usage=(await self.store.reader.run(claim.run_id)).usage,
            deps=deps,
            input=copy.deepcopy(self.input),  # the run's other tasks share the submission
            tasks=tasks,
            _taint=self.taint,
        )

    def attachments(self, limit: int | None = None) -> list[str]:
        """Returns the run's input and files for a prompt, each in at most `limit` bytes if that is given."""
        submission = self.claim.submission
        files = "\n".join(
            f"- {file['name']} (id {file['id']}){', from an earlier message' if file.get('earlier') else ''}"
            for file in submission.files
        )
        input = submission.input_text if not self.start else "" if self.input is None else to_text(self.input)
        parts = [("input", "Input: ", input), ("files", "Files:\n", files)]
        return [
            title + (self.excerpts.show(name, text, limit) if limit else text)
            for name, title, text in parts
            if text
        ]

    @property
    def has_begun(self) -> bool:
        """Whether the task's opening message has been recorded, and so will not be written again."""
        return any(isinstance(event, ev.MessageAdded) for event in self.claim.conversation)

    async def ledger(self) -> Ledger:
        return await self.store.ledgers.of(self.claim).read()

    async def results_of_needs(self) -> dict[str, Any]:
        """Returns the outputs of the task's needs, by their names in the plan. A failed one has None."""
        results = await self.store.work.read_task_results(self.claim.run_id, self.claim.spec.needs)
        return {name_of(event.task or ""): event.data.get("output") for event in results}

    async def run_state(self) -> RunState:
        """Folds the tasks of the run, or of the scope. A fork's also has the subtasks that it inherited."""
        claim, run_state = self.claim, RunState()
        async for event in self.store.reader.each_event(claim.run_id, claim.before_scope):
            is_new = isinstance(event, ev.TaskCreated) and event.data.get("scope") == claim.spec.scope
            if is_new or event.task in run_state.tasks:
                run_state.apply(event)
        if fork := claim.submission.fork:
            prefix = await self.store.fork_prefixes.of(claim.run_id, fork)
            await in_thread(_inherit, run_state, prefix, claim.spec.scope)
        return run_state

    async def written_answers(self, stored: Any) -> list[Any]:
        """Returns the raw answer of each task whose output was `stored`, as the team's output reads it."""
        events = self.store.reader.each_event(self.claim.run_id, self.claim.before_scope)
        kept = [e async for e in events if isinstance(e, ev.TaskCreated | ev.ModelReplied | ev.TaskFinished)]
        return await in_thread(self.team.output.written_in, kept, stored)


def _inherit(run_state: RunState, fork_prefix: ForkPrefix, scope: str | None) -> None:
    for id, task in fork_prefix.subtasks().items():
        if task.scope == scope:
            run_state.tasks.setdefault(id, task)
    for task in run_state.tasks.values():
        if not task.items:
            ended = fork_prefix.finished_task(task)
            task.items = ended.items if ended and ended.items else None


def _named(kind: str, things: Mapping[str, T], name: str) -> T:
    if name not in things:
        message = f"The run needs the {kind} {name!r}, which the version that it was moved to does not have."
        raise DefinitionError(message, code="version_mismatch")
    return things[name]


def planned_tasks(run_state: RunState) -> dict[str, TaskView]:
    return {id: task for id, task in run_state.tasks.items() if task.role == "execute" and not task.parent}


def paragraphs(parts: Iterable[str]) -> str:
    return "\n\n".join(filter(None, parts))
